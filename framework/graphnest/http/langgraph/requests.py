"""A run's body becomes a request, with the allowances that stock clients need."""

from graphnest.config import ServiceInfo
from graphnest.graphs import Versions
from graphnest.http.langgraph.bodies.runs import RunBody
from graphnest.runs import RunRequest

_TOOLS = "tools"


class RunRequests:
    def __init__(self, versions: Versions, service: ServiceInfo) -> None:
        self._versions, self._service = versions, service.name

    def of(self, body: RunBody, thread_id: str | None, idempotency_key: str | None) -> RunRequest:
        request = body.request(self._service, thread_id)
        request.idempotency_key = idempotency_key
        # CopilotKit puts the page's tools into every input. A graph that has no such key would not see them anyway.
        if isinstance(request.input, dict) and _TOOLS in request.input and not self._may_read_tools():
            request.input = {key: value for key, value in request.input.items() if key != _TOOLS}
        # It also reads a step's checkpoint as soon as the events enter or leave a subgraph.
        if "events" in body.stream_mode and "durability" not in body.model_fields_set:
            request.commit_every_step = True
        return request

    def _may_read_tools(self) -> bool:
        for version in self._versions:
            if version.prepares_input or version.is_shaped or not version.graph.has_state:
                return True
            if not version.graph.pregel.channels.keys().isdisjoint((_TOOLS, "__root__")):
                return True
        return False
