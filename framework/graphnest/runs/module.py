"""The run engine's providers."""

from graphnest.checkpoints import CHECKPOINTER
from graphnest.di import Provider, module
from graphnest.runs.census import Census
from graphnest.runs.engine import Engine, open_checkpointer
from graphnest.runs.entry.admission import Admission
from graphnest.runs.entry.idempotency import Idempotency
from graphnest.runs.entry.placement import Placement
from graphnest.runs.entry.pressure import Pressure
from graphnest.runs.erasure import Eraser
from graphnest.runs.execution.parts import Parts
from graphnest.runs.execution.recorder import EventLog
from graphnest.runs.execution.recovery import Recovery
from graphnest.runs.execution.worker import Worker
from graphnest.runs.hooks import Hooks, NoSecrets, SecretsProvider
from graphnest.runs.reading.outcomes import Outcomes
from graphnest.runs.reading.streams import Streams
from graphnest.runs.runs import Runs
from graphnest.runs.saving.access import LogAccess
from graphnest.runs.saving.source import ThreadSource
from graphnest.runs.service import Conversations
from graphnest.runs.settings import RunSettings
from graphnest.runs.state.inputs import Inputs
from graphnest.runs.state.replicas import Replicas
from graphnest.runs.state.store import ThreadStore
from graphnest.runs.threads import Threads

_SHARED = [
    Census,
    Conversations,
    Engine,
    Hooks,
    LogAccess,
    Outcomes,
    Pressure,
    Replicas,
    Runs,
    RunSettings,
    Threads,
    ThreadStore,
    Worker,
]
_PRIVATE = [Admission, Eraser, EventLog, Idempotency, Inputs, Parts, Placement, Recovery, Streams]


@module(
    providers=[
        *_SHARED,
        *_PRIVATE,
        ThreadSource,
        Provider(CHECKPOINTER, use_factory=open_checkpointer),
        Provider(SecretsProvider, use_class=NoSecrets),
    ],
    exports=[*_SHARED, CHECKPOINTER, SecretsProvider],
    is_global=True,
)
class RunsModule: ...
