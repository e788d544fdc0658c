// The stored conversation, with each run's and each click's additions in their places.

import { h } from "../dom.js";
import { cost, plural } from "../format.js";
import { link } from "../links.js";
import { jsonView } from "../ui/json.js";
import { badge } from "../ui/parts.js";
import { problem } from "../ui/states.js";
import { approvalCard } from "../views/approval_card.js";
import { buttonPanel } from "./buttons.js";
import { interruptCard } from "./interrupt.js";
import { answer, aside, attachment, mediaOf, note, roleOf, textOf, toolCall, userMessage } from "./messages.js";

export function transcript(conversation, resume) {
  const { messages, panels, outcomes, approvals, interrupts, thread } = conversation;
  const ids = new Set(messages.map((message) => message?.id ?? NaN));
  const placeOf = (id) => (ids.has(id) ? id : null);
  const panelsAt = Map.groupBy(panels, (panel) => placeOf(panel.message_id));
  const repliesAt = Map.groupBy(replied(outcomes), ({ reply }) => placeOf(reply.messages.at(-1)?.id));
  const results = new Map(messages.filter((each) => roleOf(each) === "tool").map((each) => [each.tool_call_id, each]));
  const additions = (id) => {
    const [replies, own] = [repliesAt.get(id) ?? [], panelsAt.get(id) ?? []];
    const buttons = own.map((panel) => [
      id === null && panel.patch?.text && answer(panel.patch.text),
      buttonPanel(panel, conversation),
    ]);
    return [replies.map(extras), buttons, replies.map(footer)];
  };
  const shown = (message) => {
    const patch = panelsAt.get(message?.id ?? NaN)?.findLast((panel) => panel.patch?.text != null)?.patch;
    return [stored(message, patch, results, thread), message?.id && additions(message.id)];
  };
  return [
    messages.map(shown),
    additions(null),
    ending(outcomes.get(conversation.runs[0]?.run_id)),
    approvals
      .filter((each) => each.status === "pending")
      .map((each) => approvalCard(each, () => conversation.refresh())),
    thread?.status === "interrupted" && interrupts.map((each) => interruptCard(each, resume)),
  ];
}

/** Run ids sort by time. */
const replied = (outcomes) =>
  [...outcomes.keys()]
    .sort()
    .map((id) => outcomes.get(id))
    .filter((each) => each.reply);

function stored(message, patch, results, thread) {
  const role = roleOf(message);
  if (!role) return jsonView(message);
  if (role === "tool") return null;
  const text = patch?.text ?? textOf(message.content);
  if (role === "human") return [text && userMessage(text), mediaOf(message.content)];
  if (role !== "ai") return aside(String(role), text);
  const unanswered = thread.status === "busy" ? "running" : "waiting";
  const calls = (message.tool_calls ?? []).map((call) => {
    const result = results.get(call.id);
    return toolCall({ ...call, status: result ? (result.status ?? "success") : unanswered, result: result?.content });
  });
  return [
    text && answer(text),
    message.response_metadata?.partial && badge("partial", "Partial answer"),
    mediaOf(message.content),
    calls,
  ];
}

function extras({ reply, notes }) {
  const hasOutput = reply.output != null && (typeof reply.output !== "object" || Object.keys(reply.output).length > 0);
  const output =
    hasOutput && reply.status === "success" && (reply.text ? aside("output", reply.output) : jsonView(reply.output));
  return [notes.map(note), output, reply.attachments.map(attachment)];
}

function footer({ reply: { usage, version, thread_id, run_id } }) {
  const facts = [
    `v${version}`,
    usage.total_tokens && plural(usage.total_tokens, "token"),
    usage.cost != null && cost(usage.cost),
  ];
  const timeline = h("a", { href: link("threads", { thread: thread_id, run: run_id }) }, "Timeline");
  return h("p.footer", `${facts.filter(Boolean).join(" · ")} · `, timeline);
}

function ending({ error } = {}) {
  return error && (error.code === "cancelled" ? h("p.footer", "Stopped.") : problem(error));
}
