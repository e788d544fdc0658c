// Reading a run, whether it is going or has ended.

import { ApiError, path, unreachable } from "../api.js";
import { events } from "../sse.js";

const REJOINS = 5;

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Passes on the run's events, and gives `{reply}` or `{error}`, with its `notes`. A broken stream is rejoined. */
export async function outcomeOf({ thread_id, run_id }, signal, onevent = () => {}) {
  const notes = [];
  let after;
  for (let failures = 0; failures < REJOINS; await pause(500 * 2 ** failures++)) {
    try {
      for await (const { event, data, id } of events("stream", { query: { thread_id, run_id }, after, signal })) {
        if (event === "final") return { reply: data, notes };
        if (event === "error" && data.code === "draining") break;
        if (event === "error") return { error: new ApiError(data), notes };
        if (event === "note") notes.push(data);
        [after, failures] = [id ?? after, 0];
        onevent(event, data);
      }
    } catch (error) {
      signal.throwIfAborted();
      if (error.status >= 400 && error.status < 500) return { error, notes };
    }
  }
  throw unreachable();
}

/** Tells when each node starts and ends. `/stream` names only the nodes that speak, so this reads LangGraph's `tasks`. */
export async function followTasks({ thread_id, run_id, kwargs }, signal, ontask) {
  if (!kwargs.stream_mode.includes("tasks")) return;
  const stream = events(path`threads/${thread_id}/runs/${run_id}/stream`, { query: { stream_mode: "tasks" }, signal });
  for await (const { event, data } of stream) if (event === "tasks") ontask(data);
}
