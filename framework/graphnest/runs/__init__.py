"""One path for every run, whichever protocol asked."""

from graphnest.runs.engine import Engine
from graphnest.runs.entry.request import UNSET, RunRequest
from graphnest.runs.execution.ticket import Ticket
from graphnest.runs.hooks import Gate, Hooks, RunHook, SecretsProvider
from graphnest.runs.reading.visibility import View
from graphnest.runs.reply import Outcome, Reply
from graphnest.runs.runs import Runs
from graphnest.runs.service import Conversations, StreamEvent
from graphnest.runs.settings import RunSettings
from graphnest.runs.state.run import Run, new_id
from graphnest.runs.state.thread import Key, Pending, Thread
from graphnest.runs.threads import Threads

__all__ = [
    "UNSET",
    "Conversations",
    "Engine",
    "Gate",
    "Hooks",
    "Key",
    "Outcome",
    "Pending",
    "Reply",
    "Run",
    "RunHook",
    "RunRequest",
    "RunSettings",
    "Runs",
    "SecretsProvider",
    "StreamEvent",
    "Thread",
    "Threads",
    "Ticket",
    "View",
    "new_id",
]
