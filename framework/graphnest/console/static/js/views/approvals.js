// The inbox: what the caller asked for, or may decide.

import { get } from "../api.js";
import { h } from "../dom.js";
import { filters, page } from "../ui/parts.js";
import { attempting, empty } from "../ui/states.js";
import { approvalCard } from "./approval_card.js";

const STATUSES = {
  pending: "Pending",
  approved: "Approved",
  rejected: "Rejected",
  request_changes: "Changes requested",
  expired: "Expired",
  withdrawn: "Withdrawn",
  all: "All",
};

export async function approvalsView({ params: { status = "pending" }, signal }) {
  const [list, errors] = [h("div.stack"), h("div")];
  const more = h("button", { onclick: attempting(errors, addPage) }, "Older approvals");
  let cursor = null;

  async function addPage() {
    const found = await get("approvals", { status: status === "all" ? null : status, cursor }, { signal });
    list.append(...found.approvals.map((approval) => approvalCard(approval)));
    cursor = found.next_cursor;
    more.hidden = !cursor;
  }

  await addPage();
  const title = status === "pending" ? "Nothing waits for a decision" : "No approvals here";
  const nothing = h(
    "div.card",
    empty("approvals", title, "A gated tool call, or a node that asks a person, appears in this inbox."),
  );
  return page(
    { title: "Approvals", about: "Runs that wait for a person. A run goes on by itself once you decide." },
    filters("approvals", STATUSES, status),
    list.hasChildNodes() || cursor ? list : nothing,
    h("div.row", more, errors),
  );
}
