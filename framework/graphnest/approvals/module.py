"""The providers of approvals."""

from graphnest.approvals.asking import Asking
from graphnest.approvals.calls import CallApprovals
from graphnest.approvals.chores import Chores
from graphnest.approvals.client import ApprovalClient
from graphnest.approvals.decisions import Decisions
from graphnest.approvals.foreign import ForeignApprovals
from graphnest.approvals.gate import ThreadGate
from graphnest.approvals.hook import ApprovalHook
from graphnest.approvals.inbox import Inbox
from graphnest.approvals.settings import ApprovalSettings
from graphnest.approvals.store import ApprovalStore
from graphnest.approvals.waker import Waker
from graphnest.di import module

_SHARED = [ApprovalClient, CallApprovals, Decisions, ForeignApprovals, Inbox]
_PRIVATE = [ApprovalHook, ApprovalSettings, ApprovalStore, Asking, Chores, ThreadGate, Waker]


@module(providers=[*_SHARED, *_PRIVATE], exports=_SHARED, is_global=True)
class ApprovalsModule: ...
