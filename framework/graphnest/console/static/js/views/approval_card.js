// One approval, with the decisions that the caller can make.

import { path, post } from "../api.js";
import { fill, h } from "../dom.js";
import { session } from "../session.js";
import { jsonView, parseJson, pretty } from "../ui/json.js";
import { badge, disclosure, field, outsideLink, time } from "../ui/parts.js";
import { attempting } from "../ui/states.js";
import { ownerName } from "./acting.js";
import { threadLink } from "./threads.js";

const requesterOf = ({ requested_by, tenant_id }) => ({
  user_id: requested_by === "operator" ? "" : requested_by,
  tenant_id,
});

/** What a person judges, and may edit: a tool call's arguments, or else the whole payload. */
const subjectOf = (approval, payload = approval.payload) => (approval.tool ? (payload?.arguments ?? payload) : payload);

/** The card shows a decision in place, and then calls `ondecided`. */
export function approvalCard(first, ondecided = () => {}) {
  const card = h("article.card.approval", { tabindex: -1 });
  const show = (approval) =>
    fill(card, heading(approval), h("div.body", content(approval), closing(approval, decided)));
  const decided = (approval) => {
    show(approval).focus();
    ondecided();
  };
  return show(first);
}

function heading({ tool, status }) {
  return h(
    "header",
    h("h2", tool ? ["Call ", h("code", tool)] : "Approval request"),
    badge(status, status === "request_changes" ? "Changes requested" : undefined),
  );
}

function content(approval) {
  const { approvers, thread_id, approval_request_url: url, original_payload: original } = approval;
  const requester = requesterOf(approval);
  const isReachable = session.isTrusted || requester.user_id === session.userId;
  const facts = [
    ["Asked by ", h("strong", ownerName(requester)), " ", time(approval.created_at)],
    approvers.length > 0 && `For ${approvers.join(", ")}`,
    approval.status === "pending" && ["Expires ", time(approval.expires_at)],
    thread_id && isReachable && threadLink(thread_id, requester, "Thread"),
    url && outsideLink(url, "Details"),
  ];
  return [
    h(
      "p.facts",
      facts.map((fact) => fact && h("span", fact)),
    ),
    jsonView(subjectOf(approval)),
    original != null &&
      disclosure("details", "As asked, before the edit", () => jsonView(subjectOf(approval, original))),
  ];
}

function closing(approval, decided) {
  const { status, agent_id, decided_by, decided_at, feedback } = approval;
  if (status === "pending") {
    return agent_id
      ? h("p.muted", "The service ", h("strong", agent_id), " owns this approval. Decide it in that service's console.")
      : form(approval, decided);
  }
  return [
    decided_by && h("p.muted", "Closed by ", h("strong", decided_by), " ", time(decided_at)),
    feedback && h("blockquote", feedback),
  ];
}

function form(approval, decided) {
  const requester = requesterOf(approval);
  const isOwn = session.isTrusted ? session.owns(requester) : requester.user_id === session.userId;
  // A requester cannot decide, but whoever acts for one also holds the operator's key.
  const asOperator = isOwn && session.isTrusted && Boolean(session.userId);
  const errors = h("div");
  const feedback = h("textarea", {
    rows: 1,
    maxlength: 20000,
    placeholder: "Optional. The run gets it with your decision.",
  });
  const edit = h("textarea.mono", { rows: 6, spellcheck: "false" }, pretty(subjectOf(approval)));
  const editor = h("div", { hidden: true }, field(approval.tool ? "Edited arguments" : "Edited payload", edit));
  const edited = () =>
    editor.hidden ? {} : { [approval.tool ? "arguments" : "payload"]: parseJson(edit.value, "The edit") };
  const send = (decision, more) =>
    post(
      path`approvals/${approval.id}/decision`,
      { decision, feedback: feedback.value || null, ...more },
      { asOperator },
    );
  const action = (selector, label, work) =>
    h(selector, { type: "button", onclick: attempting(errors, async () => decided(await work())) }, label);
  const approve = action("button.primary", "Approve", () => send("approved", edited()));
  const toggleEdit = ({ currentTarget }) => {
    editor.hidden = !editor.hidden;
    [approve.textContent, currentTarget.textContent] = editor.hidden
      ? ["Approve", "Edit"]
      : ["Approve with edits", "Discard edits"];
    edit.focus();
  };
  const withdraw = isOwn && action("button.quiet", "Withdraw", () => post(path`approvals/${approval.id}/withdraw`));
  if (isOwn && !session.isTrusted)
    return h("form", h("div.row", h("p.muted", "An approver has to decide this."), withdraw), errors);
  const others = [
    h("button", { type: "button", onclick: toggleEdit }, "Edit"),
    action("button", "Request changes", () => send("request_changes")),
    action("button.danger", "Reject", () => send("rejected")),
  ];
  const remark = asOperator && h("small", "A requester cannot decide, so a decision here is made as the operator.");
  return h("form", editor, field("Feedback", feedback), h("div.row", approve, others, withdraw), remark, errors);
}
