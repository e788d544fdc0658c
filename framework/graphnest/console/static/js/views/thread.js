// One thread: its runs, the chosen run's timeline, and its state.

import { get, path } from "../api.js";
import { h } from "../dom.js";
import { link } from "../links.js";
import { icon } from "../ui/icons.js";
import { jsonView } from "../ui/json.js";
import { badge, card, disclosure, page, time } from "../ui/parts.js";
import { attempting, empty, load } from "../ui/states.js";
import { ownerName } from "./acting.js";
import { runView } from "./run.js";
import { threadBadge } from "./threads.js";

const PAGE_SIZE = 50;

export async function threadView({ params, signal }) {
  const runsFrom = (offset) => get(path`threads/${params.thread}/runs`, { limit: PAGE_SIZE, offset }, { signal });
  const [thread, runs] = await Promise.all([get(path`threads/${params.thread}`, {}, { signal }), runsFrom(0)]);
  const chosen = params.run ?? runs[0]?.run_id;
  const about = [
    threadBadge(thread.status),
    ` ${ownerName(thread.owner)} · version ${thread.version ?? "not chosen"} · `,
    h("span.mono", thread.thread_id),
  ];
  const actions = h("a.button", { href: link("chat", { thread: thread.thread_id }) }, icon("chat"), "Open in chat");
  const detail = chosen && load(h("div.stack"), () => runView(thread, chosen, signal));
  return page(
    { title: String(thread.metadata.title ?? thread.thread_id), about, actions },
    chosen
      ? h("div.split", card("Runs", runList(runs, chosen, runsFrom)), detail)
      : h("div.card", empty("threads", "No runs yet", "Send it a message in the chat.")),
    disclosure("details.card", "Latest state", () => h("div.body", jsonView(thread.values))),
  );
}

function runList(first, chosen, runsFrom) {
  const [list, errors] = [h("nav.runs", { "aria-label": "Runs" }), h("div")];
  const more = h(
    "button.quiet",
    { onclick: attempting(errors, async () => add(await runsFrom(list.children.length))) },
    "Older runs",
  );
  const add = (runs) => {
    list.append(...runs.map((run) => runLink(run, chosen)));
    more.hidden = runs.length < PAGE_SIZE;
  };
  add(first);
  return [list, more, errors];
}

function runLink({ thread_id, run_id, status, created_at }, chosen) {
  const attributes = {
    href: link("threads", { thread: thread_id, run: run_id }),
    "aria-current": String(run_id === chosen),
  };
  // The list's `success` includes a run that paused, which only its trace tells apart.
  const outcome = badge(status, status === "success" ? "Done" : undefined);
  return h("a", attributes, h("span", h("span.mono", run_id.slice(-8)), h("small", time(created_at))), outcome);
}
