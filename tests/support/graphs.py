"""Small services for tests, made from a graph or from node functions."""

import json

from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph

from graphnest import AbstractGraphBuilder, ModelInitializer, UniversalGraphModule, module


def chain(*nodes, state=MessagesState, **schemas):
    """A graph that runs the nodes in order."""
    graph = StateGraph(state, **schemas).add_sequence(nodes)
    return graph.add_edge(START, nodes[0].__name__)


def builder_of(graph, version="1.0.0", **members):
    async def build_graph(self):
        return graph

    name = "Builder" + version.replace(".", "_")
    return type(name, (AbstractGraphBuilder,), {"version": version, "build_graph": build_graph, **members})


def service(*graphs_or_builders, name="test", default=None, imports=(), **declarations):
    """A root module. A plain graph becomes version 1.0.0."""
    builders = [each if isinstance(each, type) else builder_of(each) for each in graphs_or_builders]
    root = UniversalGraphModule.for_root(name=name, builders=builders, default=default)
    return module(imports=[root, *imports], **declarations)(type("ServiceModule", (), {}))


async def echo(state):
    return {"messages": [AIMessage(f"echo: {state['messages'][-1].content}")]}


class Chat(AbstractGraphBuilder):
    """One node that asks the catalog's default model."""

    version = "1.0.0"

    def __init__(self, models: ModelInitializer):
        self.models = models

    async def build_graph(self):
        async def generate(state):
            model = await self.models.initialize_chat_model()
            return {"messages": [await model.ainvoke(state["messages"])]}

        return chain(generate)


async def events_of(response):
    """The `(event, data, id)` of a streamed httpx response, as they arrive."""
    fields = {}
    async for line in response.aiter_lines():
        if line and not line.startswith(":"):
            name, _, value = line.partition(": ")
            fields[name] = value
        elif not line and fields:
            yield fields["event"], json.loads(fields["data"]), fields.get("id")
            fields = {}


async def streamed(client, path="/stream", **body):
    """All `(event, data)` of one streamed request."""
    async with client.stream("POST", path, json=body) as response:
        assert response.status_code == 200, await response.aread()
        return [(event, data) async for event, data, _ in events_of(response)]
