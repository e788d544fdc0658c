import subprocess
import sys

PROGRAM = """
import asyncio, sys
from langgraph.graph import START, MessagesState, StateGraph
from graphnest import AbstractGraphBuilder, UniversalGraphModule, module
from graphnest.testing import TestApp

class Plain(AbstractGraphBuilder):
    version = "1.0.0"

    async def build_graph(self):
        return StateGraph(MessagesState).add_node("rest", lambda state: None).add_edge(START, "rest")

@module(imports=[UniversalGraphModule.for_root(name="plain", builders=[Plain])])
class Root: ...

async def main():
    async with TestApp(Root) as app:
        print((await app.generate("hi"))["status"], *sys.modules)

asyncio.run(main())
"""


def test_a_plain_run_imports_no_library_of_a_feature_that_it_does_not_use():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.stdout.startswith("success"), done.stderr
    unused = {"aiohttp", "cronsim", "cryptography", "jwt", "opentelemetry.exporter", "standardwebhooks", "yarl"}
    assert unused.isdisjoint(done.stdout.split())
