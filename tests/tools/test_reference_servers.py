"""Against the MCP project's TypeScript reference server, today's and one from the first protocol version."""

import os
import socket
import subprocess
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.utils.function_calling import convert_to_openai_tool

from graphnest.tools import ToolsNode
from tests.support.ports import free_port
from tests.support.waiting import wait_until
from tests.tools.harness import ScriptedModel, answers, asking, client_for, injector_for, run_with

HERE = Path(__file__).parent


def script(package):
    path = HERE / "node_modules" / package / "dist" / "index.js"
    assert path.exists(), f"Run `npm install` in {HERE}."
    return str(path)


@contextmanager
def listening(port):
    def accepts():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = ["node", "--require", str(HERE / "loopback.cjs"), script("everything"), "streamableHttp"]
    env = {"PATH": os.environ["PATH"], "PORT": str(port)}
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(accepts, timeout=60)
            yield
        finally:
            process.kill()


@pytest.fixture(params=["stdio", "http"])
def everything(request):
    if request.param == "stdio":
        yield {"command": "node", "args": [script("everything"), "stdio"], "connect_timeout": 60}
        return
    with listening(port := free_port()):
        yield {"url": f"http://127.0.0.1:{port}/mcp", "connect_timeout": 60}


async def test_text_structure_images_and_an_agent(everything):
    async with client_for(servers={"everything": everything}) as client:
        tools = await client.get_tools()
        assert len(tools) > 10
        assert all(convert_to_openai_tool(each)["function"]["parameters"]["type"] == "object" for each in tools)
        turns = [asking(("get-sum", {"a": 2, "b": 3}), ("echo", {"message": "héllo\n"})), AIMessage("Done.")]
        agent = create_agent(ScriptedModel(messages=iter(turns)), tools)
        with run_with("*"):
            _, _, total, echo, _ = (await agent.ainvoke({"messages": ["Go"]}))["messages"]
            weather = await client.execute_tool("get-structured-content", {"location": "Chicago"})
            image = await client.execute_tool("get-tiny-image")
            long = await client.execute_tool("trigger-long-running-operation", {"duration": 0.1, "steps": 2})
            wrong = await client.execute_tool("get-structured-content", {"location": "Atlantis"})
    assert (total.content, echo.content) == ("The sum of 2 and 3 is 5.", "Echo: héllo\n")
    assert weather.data.keys() == {"temperature", "conditions", "humidity"}
    assert [block["type"] for block in image.data] == ["text", "image", "text"]
    assert "[image: image/png]" in image.content
    assert "completed" in long.data
    assert wrong.error.startswith("Bad arguments. `location`")


async def test_a_restarted_server_gets_a_new_session():
    port = free_port()
    async with AsyncExitStack() as stack:
        with listening(port):
            config = {"url": f"http://127.0.0.1:{port}/mcp", "connect_timeout": 60}
            client = await stack.enter_async_context(client_for(servers={"everything": config}))
        with listening(port), run_with("*"):
            assert (await client.execute_tool("echo", {"message": "again"})).data == "Echo: again"


async def test_a_server_on_the_first_protocol_version():
    config = {"command": "node", "args": [script("everything-2024")], "connect_timeout": 60}
    async with injector_for(servers={"old": config}) as injector:
        with run_with("*"):
            calls = asking(("add", {"a": 2, "b": 3}), ("sampleLLM", {"prompt": "Hi"}))
            total, sampled = await answers(injector.get(ToolsNode), calls)
    assert total.content == "The sum of 2 and 3 is 5."
    assert sampled.status == "error"
