// `@langchain/langgraph-sdk`. Each export is one test.
import assert from "node:assert/strict";
import { Client } from "@langchain/langgraph-sdk";

const connect = (apiUrl, defaultHeaders) => new Client({ apiUrl, apiKey: null, defaultHeaders });
const say = (content) => ({ messages: [{ type: "human", content }] });
const texts = (values) => values.messages.map((message) => message.content);
const newThread = async (client) => (await client.threads.create()).thread_id;
const tokens = (parts) => parts.filter((part) => part.event.startsWith("messages")).map((part) => part.data[0].content);

async function all(stream) {
  const parts = [];
  for await (const part of stream) parts.push(part);
  return parts;
}

export async function assistants_are_saved_versioned_and_described({ url, backEnd }) {
  const { assistants } = connect(url, backEnd);
  const { assistant_id: id } = await assistants.create({ graphId: "agent", name: "One", metadata: { tier: 1 } });
  assert.equal((await assistants.update(id, { name: "Two" })).version, 2);
  assert.deepEqual((await assistants.getVersions(id)).map((each) => each.name), ["Two", "One"]);
  await assistants.setLatest(id, 1);
  assert.equal((await assistants.get(id)).name, "One");
  assert.equal((await assistants.search({ limit: 1, includePagination: true })).next, "1");
  assert.equal(await assistants.count({ metadata: { tier: 1 } }), 1);
  assert.ok((await assistants.getGraph(id, { xray: true })).nodes.some((node) => node.id === "think"));
  assert.ok((await assistants.getSchemas(id)).state_schema.properties.plan);
  assert.deepEqual(Object.keys(await assistants.getSubgraphs(id, { namespace: "specialist" })), ["specialist"]);
  await assistants.delete(id);
  await assert.rejects(assistants.get(id), { status: 404 });
}

export async function threads_are_found_edited_copied_and_erased({ url, backEnd }) {
  const { threads, runs } = connect(url, backEnd);
  const { thread_id: id } = await threads.create({ threadId: "team/state", graphId: "agent", ttl: 60 });
  await runs.wait(id, "agent", { input: say("hi") });
  await threads.update(id, { metadata: { title: "First" } });
  await threads.patchState(id, { pinned: true });
  const { metadata, ttl } = await threads.get(id, { include: ["ttl"] });
  assert.deepEqual([metadata.title, metadata.pinned, ttl.ttl_minutes], ["First", true, 60]);
  assert.deepEqual(texts((await threads.search({ metadata: { pinned: true } }))[0].values), ["hi", "You said hi"]);

  const { configurable } = await threads.updateState(id, { values: { plan: "edited" } });
  assert.equal((await threads.getState(id, configurable.checkpoint_id)).values.plan, "edited");
  const [earlier] = await threads.getHistory(id, { limit: 1, before: { configurable } });
  assert.notEqual((await threads.getState(id, earlier.checkpoint)).values.plan, "edited");

  const copy = await threads.copy(id);
  assert.equal(await threads.count(), 2);
  assert.deepEqual(await threads.prune([copy.thread_id]), { pruned_count: 1 });
  await threads.delete(id);
  assert.equal(await threads.count(), 0);
}

export async function a_run_streams_pauses_and_resumes({ url, backEnd }) {
  const client = connect(url, backEnd);
  const id = await newThread(client);
  let created;
  const options = { input: say("hi"), streamMode: ["values", "messages-tuple"], onRunCreated: (run) => (created = run) };
  assert.equal(tokens(await all(client.runs.stream(id, "agent", options))).join(""), "You said hi");
  assert.equal((await client.runs.get(id, created.run_id)).status, "success");

  const paused = await client.runs.wait(id, "agent", { input: say("ask") });
  assert.deepEqual(paused.__interrupt__[0].value, { question: "Sure?" });
  assert.equal(texts(await client.runs.wait(id, "agent", { command: { resume: "yes" } })).at(-1), "The result is yes");
  await assert.rejects(client.runs.wait(id, "agent", { input: say("fail") }), /Scripted failure/);
  await client.runs.delete(id, created.run_id);
  const listed = await client.runs.list(id, { select: ["run_id", "status"] });
  assert.deepEqual(listed.map((run) => run.status), ["error", "success", "success"]);
}

export async function a_background_run_is_joined_in_the_modes_that_it_has({ url, backEnd }) {
  const client = connect(url, backEnd);
  const id = await newThread(client);
  const options = { input: say("hi"), streamMode: ["values", "messages"], streamResumable: true };
  const { run_id } = await client.runs.create(id, "agent", options);
  assert.deepEqual(texts(await client.runs.join(id, run_id)), ["hi", "You said hi"]);
  const parts = await all(client.runs.joinStream(id, run_id, { streamMode: ["messages-tuple", "custom"] }));
  assert.equal(tokens(parts).join(""), "You said hi");

  const seen = [];
  for await (const part of client.threads.joinStream(id, { lastEventId: "-", streamMode: "lifecycle" })) {
    if (part.data.status === "run_done") {
      seen.push(part.data.run_id);
      break;
    }
  }
  assert.deepEqual(seen, [run_id]);
}

export async function a_stateless_run_is_joined_by_its_id_alone({ url, backEnd, endUser }) {
  const { runs } = connect(url, backEnd);
  const { run_id } = await runs.create(null, "agent", { input: say("mine"), streamResumable: true });
  await runs.create(null, "agent", { input: say("another") });
  await assert.rejects(all(connect(url, endUser).runs.joinStream(null, run_id)), { status: 404 });
  assert.deepEqual(texts((await all(runs.joinStream(null, run_id))).at(-1).data), ["mine", "You said mine"]);
}

export async function a_stream_is_narrowed_to_namespaces({ url, backEnd }) {
  const client = connect(url, backEnd);
  const id = await newThread(client);
  const options = { input: say("delegate"), streamMode: "updates", streamSubgraphs: true, streamResumable: true };
  const whole = await all(client.runs.stream(id, "agent", options));
  const inner = whole.find((part) => part.event.startsWith("updates|")).event;
  const [runId, namespace] = [whole[0].data.run_id, inner.replace("updates|", "")];
  const joined = await all(client.runs.joinStream(id, runId, { streamNamespaces: [namespace] }));
  assert.deepEqual(joined.map((part) => part.event), ["metadata", inner]);
  // The client drops what it did not ask for, so only the raw stream shows what the server sent.
  const raw = await fetch(`${url}/threads/${id}/runs/${runId}/stream?namespace=${namespace}`, { headers: backEnd });
  assert.deepEqual((await raw.text()).match(/(?<=^event: ).*/gm), ["metadata", inner]);
}

export async function runs_are_batched_and_cancelled({ url, backEnd }) {
  const client = connect(url, backEnd);
  const later = { assistantId: "agent", input: say("hi"), afterSeconds: 600, multitaskStrategy: "reject" };
  const [first, second] = await client.runs.createBatch([later, later]);
  assert.deepEqual([first.status, first.multitask_strategy], ["pending", "reject"]);
  await client.runs.cancel(first.thread_id, first.run_id, true);
  await client.runs.cancelMany({ threadId: second.thread_id, runIds: [second.run_id] });
  await assert.rejects(client.runs.cancelMany({ status: "pending" }), { status: 404 });

  const id = await newThread(client);
  const { run_id } = await client.runs.create(id, "agent", { input: say("hi") });
  await client.runs.join(id, run_id);
  await assert.rejects(client.runs.cancel(id, run_id), { status: 404 });
}

export async function crons_and_the_store_keep_what_they_are_given({ url, backEnd }) {
  const client = connect(url, backEnd);
  const { crons, store } = client;
  const yearly = { schedule: "0 0 1 1 *", input: say("hi") };
  const { cron_id } = await crons.create("agent", yearly);
  await crons.createForThread(await newThread(client), "agent", yearly);
  assert.equal((await crons.update(cron_id, { enabled: false })).enabled, false);
  assert.deepEqual((await crons.search({ enabled: false })).map((cron) => cron.cron_id), [cron_id]);
  await crons.delete(cron_id);
  assert.equal(await crons.count(), 1);

  await store.putItem(["notes", "ann"], "drink", { likes: "tea" });
  assert.deepEqual((await store.getItem(["notes", "ann"], "drink")).value, { likes: "tea" });
  assert.equal((await store.searchItems(["notes"], { filter: { likes: "tea" } })).items.length, 1);
  assert.deepEqual((await store.listNamespaces()).namespaces, [["notes", "ann"]]);
  await store.deleteItem(["notes", "ann"], "drink");
  assert.equal(await store.getItem(["notes", "ann"], "drink"), null);
}

export async function an_end_user_follows_models_and_tools_and_sees_nothing_private({ url, backEnd, endUser, secret }) {
  const streamMode = ["events", "tools", "values", "updates", "messages-tuple", "debug"];
  const stream = (headers) => all(connect(url, headers).runs.stream(null, "agent", { input: say("add"), streamMode }));
  const parts = await stream(endUser);
  const of = (mode) => parts.filter((part) => part.event === mode).map((part) => part.data);
  assert.deepEqual(of("tools").map((each) => [each.event, each.name]), [["on_tool_start", "add"], ["on_tool_end", "add"]]);
  assert.equal(of("events").find((each) => each.event === "on_tool_end").data.output.content, "3");
  assert.equal(of("events").filter((each) => each.event === "on_chat_model_end").length, 2);
  assert.ok(!JSON.stringify(parts).includes(secret));
  assert.ok(JSON.stringify(await stream(backEnd)).includes(secret));
}

export async function a_dropped_connection_is_rejoined_and_no_token_is_lost_or_doubled({ url, backEnd }) {
  const dropping = async (target, init) => {
    const response = await fetch(target, init);
    if (!target.endsWith("/runs/stream")) return response;
    const reader = response.body.getReader();
    let seen = "";
    async function pull(controller) {
      if (seen.includes("event: messages")) return reader.cancel().then(() => controller.error(new TypeError("terminated")));
      const { value } = await reader.read();
      seen += new TextDecoder().decode(value);
      controller.enqueue(value);
    }
    return new Response(new ReadableStream({ pull }, { highWaterMark: 0 }), response);
  };
  const client = new Client({ apiUrl: url, apiKey: null, defaultHeaders: backEnd, callerOptions: { fetch: dropping } });
  const [text, rejoins] = [Array.from({ length: 50 }, (_, number) => number).join(" "), []];
  const options = { streamMode: "messages-tuple", streamResumable: true, reconnectDelayMs: () => 0 };
  const onReconnect = ({ attempt }) => rejoins.push(attempt);
  const parts = await all(client.runs.stream(await newThread(client), "agent", { ...options, input: say(text), onReconnect }));
  assert.deepEqual([tokens(parts).join(""), rejoins], [`You said ${text}`, [1]]);
}
