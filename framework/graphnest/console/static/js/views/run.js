// One run: its totals and its timeline.

import { get, path, post } from "../api.js";
import { h } from "../dom.js";
import { cost, count, duration } from "../format.js";
import { jsonView } from "../ui/json.js";
import { badge, stats } from "../ui/parts.js";
import { empty, problem } from "../ui/states.js";
import { timeline } from "./timeline.js";

export async function runView(thread, runId, signal) {
  const trace = await get(path`threads/${thread.thread_id}/runs/${runId}/trace`, {}, { signal });
  const { usage, parent } = trace;
  const totals = stats({
    Status: badge(trace.status),
    Latency: duration(trace.duration_ms),
    "Tokens in / out": `${count(usage.input_tokens)} / ${count(usage.output_tokens)}`,
    Cost: cost(usage.cost),
    Attempts: count(trace.attempts),
  });
  const sources = { stateAt: (step) => stateAt(trace, step, signal), messages: thread.values?.messages };
  return [
    h("div.card", totals),
    trace.error && problem(new Error([trace.error.type, trace.error.detail].filter(Boolean).join(": "))),
    parent && h("p.muted", "Called by ", h("strong", parent.service), ", in its run ", h("code", parent.run_id), "."),
    h(
      "section.card",
      h(
        "header",
        h("h2", "Timeline"),
        h("small", trace.steps_truncated ? "The earliest steps are left out" : "Open a step to see its state"),
      ),
      trace.timeline.length
        ? timeline(trace, sources)
        : empty("step", "Nothing is recorded", "Steps appear here once the run has stored them."),
    ),
  ];
}

/** A step that did not finish left no checkpoint, so it shows the state that it started from. */
async function stateAt({ thread_id, run_id }, { step, status }, signal) {
  const isFinished = status === "success";
  const metadata = isFinished ? { run_id, step } : { step: step - 1 };
  const [state] = await post(path`threads/${thread_id}/history`, { metadata, limit: 1 }, { signal });
  if (!state) return h("p.muted", "This step's checkpoint is no longer kept.");
  return [h("h4", `State ${isFinished ? "after" : "before"} step ${step}`), jsonView(state.values)];
}
