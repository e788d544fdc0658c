"""The command line as a real process, and a small user's module for it to serve."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx

SERVICE = """
from graphnest import AbstractGraphBuilder, GraphSettings, ModelInitializer, UniversalGraphModule, module
from langgraph.graph import START, MessagesState, StateGraph

class Greeter:
    def __init__(self, models: ModelInitializer):
        self.models = models

    async def greet(self, state):
        answer = await (await self.models.initialize_chat_model()).ainvoke("hi") if ASKS else ("ai", "first")
        return {"messages": [answer]}

class One(AbstractGraphBuilder):
    version = "1.0.0"

    def __init__(self, greeter: Greeter):
        self.greeter = greeter

    async def build_graph(self):
        return StateGraph(MessagesState).add_node("greet", self.greeter.greet).add_edge(START, "greet")

class Polite(GraphSettings):
    greeting: str = "Hello"

class Two(One, AbstractGraphBuilder[Polite]):
    version = "2.0.0"

ASKS = False

@module(imports=[UniversalGraphModule.for_root(name="shop", builders=[One, Two], default="1")], providers=[Greeter])
class ShopModule: ...
"""


@contextmanager
def started(*arguments, python=sys.executable):
    """The process, whose `log()` is all that it has printed."""
    path = Path("command.log")
    with path.open("w") as log:
        process = subprocess.Popen([python, "-u", "-m", "graphnest", *map(str, arguments)], stdout=log, stderr=log)
    process.log = path.read_text
    try:
        yield process
    finally:
        process.terminate()
        process.wait(60)
        print(process.log())


def answer(port):
    """The service's reply to a message, or "" while it is down."""
    try:
        reply = httpx.post(f"http://127.0.0.1:{port}/generate", json={"message": "hi"}, verify=False, trust_env=False)
    except httpx.TransportError:
        return ""
    return reply.json()["text"] if reply.is_success else ""
