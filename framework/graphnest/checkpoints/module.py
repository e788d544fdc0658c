from graphnest.checkpoints.logs import Logs
from graphnest.checkpoints.serializer import Serializer
from graphnest.checkpoints.settings import CheckpointSettings
from graphnest.di import module


@module(
    providers=[CheckpointSettings, Serializer, Logs], exports=[CheckpointSettings, Serializer, Logs], is_global=True
)
class CheckpointsModule:
    """The run engine binds `CHECKPOINTER`, as only it can commit."""
