"""Approvals: a pause, plus a record that only an approver can change."""

from graphnest.approvals.calls import CallApprovals, GatedCall
from graphnest.approvals.client import ApprovalClient
from graphnest.approvals.decisions import Decisions
from graphnest.approvals.foreign import ApprovalOwners, ForeignApprovals
from graphnest.approvals.inbox import Filter, Inbox, Page
from graphnest.approvals.question import Question
from graphnest.approvals.record import Approval, Status
from graphnest.approvals.remote import RemoteApprovalClient
from graphnest.approvals.verdict import Verdict
from graphnest.approvals.waits import ApprovalPending

__all__ = [
    "Approval",
    "ApprovalClient",
    "ApprovalOwners",
    "ApprovalPending",
    "CallApprovals",
    "Decisions",
    "Filter",
    "ForeignApprovals",
    "GatedCall",
    "Inbox",
    "Page",
    "Question",
    "RemoteApprovalClient",
    "Status",
    "Verdict",
]
