// CopilotKit's adapter. `runAgent` itself rejects a sequence of events that breaks the AG-UI protocol.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { Client } from "@langchain/langgraph-sdk";
import { LangGraphAgent } from "@ag-ui/langgraph";

const connect = ({ url, headers }) => new LangGraphAgent({ deploymentUrl: url, graphId: "agent", propertyHeaders: headers });
const only = (events, type) => events.filter((event) => event.type === type);
const joined = (events, type) => only(events, type).map((event) => event.delta).join("");

async function run(agent, content, parameters = {}) {
  const events = [];
  if (content) agent.addMessage({ id: randomUUID(), role: "user", content });
  await agent.runAgent(parameters, { onEvent: ({ event }) => void events.push(event) });
  assert.equal(events.at(-1).type, "RUN_FINISHED", events.at(-1).message);
  return events;
}

export async function text_is_streamed_turn_after_turn(options) {
  const agent = connect(options);
  await run(agent, "hi");
  const events = await run(agent, "and again");
  assert.equal(joined(events, "TEXT_MESSAGE_CONTENT"), "You said and again");
  assert.deepEqual(agent.messages.map((each) => each.content), ["hi", "You said hi", "and again", "You said and again"]);
  assert.equal(only(events, "TEXT_MESSAGE_START")[0].messageId, agent.messages.at(-1).id);
}

export async function a_tool_call_is_shown_with_its_arguments_and_result(options) {
  const agent = connect(options);
  const events = await run(agent, "add");
  assert.deepEqual(only(events, "TOOL_CALL_START").map((event) => event.toolCallName), ["add"]);
  assert.deepEqual(JSON.parse(joined(events, "TOOL_CALL_ARGS")), { a: 1, b: 2 });
  assert.deepEqual(only(events, "TOOL_CALL_RESULT").map((event) => event.content), ["3"]);
  assert.deepEqual(agent.messages.map((each) => each.role), ["user", "assistant", "tool", "assistant"]);
  assert.equal(joined(await run(agent, "thanks"), "TEXT_MESSAGE_CONTENT"), "You said thanks");
}

export async function an_interrupt_is_answered(options) {
  const agent = connect(options);
  const asked = only(await run(agent, "ask"), "CUSTOM").find((event) => event.name === "on_interrupt");
  assert.deepEqual(JSON.parse(asked.value), { question: "Sure?" });
  const events = await run(agent, null, { forwardedProps: { command: { resume: "yes" } } });
  assert.equal(joined(events, "TEXT_MESSAGE_CONTENT"), "The result is yes");
}

export async function a_subgraph_is_followed(options) {
  assert.equal(joined(await run(connect(options), "delegate"), "TEXT_MESSAGE_CONTENT"), "You said delegate");
}

export async function a_saved_assistant_does_not_take_the_place_of_the_default(options) {
  const { assistants } = new Client({ apiUrl: options.url, apiKey: null, defaultHeaders: options.backEnd });
  await assistants.create({ graphId: "agent", name: "An experiment" });
  assert.equal((await connect(options).getAssistant()).assistant_id, (await assistants.get("agent")).assistant_id);
}
