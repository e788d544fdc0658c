from graphnest.di import module
from graphnest.http.agents.reasoners import ReasonersController


@module(controllers=[ReasonersController])
class AgentsApiModule:
    """`/reasoners` and `/discovery`."""
