// One thread's data, and all that a user can do to it. It draws nothing: it calls its `observer`.

import { get, path, post } from "../api.js";
import { shorten } from "../format.js";
import { followTasks, outcomeOf, pause } from "./following.js";

/** Attachments and usage belong to a run's reply, not to the state. They are fetched for this many recent runs. */
const RECENT_RUNS = 10;
const POLL_MILLISECONDS = 2000;

const isGoing = (run) => run.status === "pending" || run.status === "running";

export class Conversation {
  thread = null;
  runs = [];
  panels = [];
  approvals = [];
  /** By run id. */
  outcomes = new Map();
  /** The latest click's result, by the id of the buttons' panel. */
  clicks = new Map();
  /** The run that is being followed. */
  run = null;
  #work = Promise.resolve();

  /** `observer` has `changed()`, `started()`, `event(name, data)`, `task(data)` and `failed(error)`. */
  constructor(serviceName, threadId, observer, signal) {
    Object.assign(this, { serviceName, threadId, observer, signal });
  }

  get messages() {
    const messages = this.thread?.values?.messages;
    return Array.isArray(messages) ? messages : [];
  }

  /** An approval is an interrupt too, but only a decision answers it. */
  get interrupts() {
    const guarded = new Set(this.approvals.map((each) => each.id));
    return Object.values(this.thread?.interrupts ?? {})
      .flat()
      .filter((each) => !guarded.has(each.id));
  }

  async open() {
    if (this.threadId) await this.#load();
    this.#then(() => this.#catchUp());
    this.#watch();
  }

  /** Starts a run, and returns once it is accepted. `body` has `input` or `command`. */
  async start(body, { title, version, settings } = {}) {
    this.threadId ??= (await post("threads", { metadata: { title: shorten(title, 80) } })).thread_id;
    const run = await post(path`threads/${this.threadId}/runs`, {
      ...body,
      assistant_id: this.thread?.metadata.assistant_id ?? this.serviceName,
      config: { configurable: { graph_version: version, graph_settings: settings } },
      stream_mode: ["tasks", "messages-tuple"],
      stream_subgraphs: true,
      stream_resumable: true,
    });
    this.#then(async () => {
      if (!this.outcomes.has(run.run_id)) await this.#follow(run);
      await this.#catchUp();
    });
  }

  async stop() {
    if (this.run) await post(path`threads/${this.threadId}/runs/${this.run.run_id}/cancel`);
  }

  async click(panel, button) {
    const result = await post("callback", { token: button.token, platform: "console" }).catch((error) => ({
      error: error.message,
    }));
    this.clicks.set(panel.id, result);
    await this.refresh();
  }

  refresh() {
    return this.#then(async () => {
      await this.#load();
      await this.#catchUp();
    });
  }

  /** One piece of work at a time, so that no run is followed twice. */
  #then(work) {
    this.#work = this.#work.then(work).catch((error) => {
      this.run = null;
      if (!this.signal.aborted) this.observer.failed(error);
    });
    return this.#work;
  }

  async #load() {
    const [thread_id, options] = [this.threadId, { signal: this.signal }];
    const runs = await get(path`threads/${thread_id}/runs`, { limit: RECENT_RUNS }, options);
    const [thread, buttons, inbox] = await Promise.all([
      get(path`threads/${thread_id}`, {}, options),
      get("buttons", { thread_id, limit: 100 }, options),
      get("approvals", { thread_id, limit: 100 }, options),
      ...runs.filter((run) => !isGoing(run) && !this.outcomes.has(run.run_id)).map((run) => this.#recall(run)),
    ]);
    Object.assign(this, {
      thread,
      runs,
      panels: buttons.messages.toReversed(),
      approvals: inbox.approvals.toReversed(),
    });
  }

  async #recall(run) {
    this.outcomes.set(run.run_id, await outcomeOf(run, this.signal));
  }

  async #catchUp() {
    this.observer.changed();
    const next = this.runs.findLast((run) => isGoing(run) && !this.outcomes.has(run.run_id));
    if (!next) return;
    await this.#follow(next);
    await this.#catchUp();
  }

  async #follow(run) {
    this.run = run;
    this.observer.started();
    // The lights are a nicety: if their stream breaks, the answer still comes.
    const tasks = followTasks(run, this.signal, this.observer.task).catch(() => {});
    this.outcomes.set(run.run_id, await outcomeOf(run, this.signal, this.observer.event));
    await Promise.all([tasks, this.#load()]);
    this.run = null;
  }

  /** A decision, or another client, may start a run on the thread. */
  async #watch() {
    for (; !this.signal.aborted; await pause(POLL_MILLISECONDS)) {
      if (this.run || document.hidden || !this.thread) continue;
      const newest = await get(path`threads/${this.threadId}/runs`, { limit: 1 }).catch(() => []);
      if (newest.length && newest[0].run_id !== this.runs[0]?.run_id) await this.refresh();
    }
  }
}
