from graphnest.di import module
from graphnest.http.agents.capabilities import CapabilitiesController
from graphnest.http.agents.reasoners import ReasonersController


@module(controllers=[ReasonersController, CapabilitiesController])
class AgentsApiModule:
    """`/reasoners` and `/discovery`."""
