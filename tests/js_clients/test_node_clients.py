"""The JavaScript SDK and CopilotKit's adapter, in Node. The assertions are in the `.mjs` files."""

import asyncio
import json
import os
import re
from pathlib import Path

import pytest
import pytest_asyncio

from tests.js_clients.callers import callers
from tests.js_clients.service import PRIVATE, chat_service

pytestmark = pytest.mark.asyncio(loop_scope="module")
HERE = Path(__file__).parent
QUIET = {"COPILOTKIT_TELEMETRY_DISABLED": "true", "DO_NOT_TRACK": "1", "LANGSMITH_TRACING": "false"}


def scenarios(file):
    return re.findall(r"^export async function (\w+)", (HERE / file).read_text(), re.MULTILINE)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def play():
    """Node gets none of the developer's variables, so no key of theirs can switch tracing on."""
    pipe, variables = asyncio.subprocess.PIPE, {"PATH": os.environ["PATH"], **QUIET}
    node = await asyncio.create_subprocess_exec("node", HERE / "runner.mjs", stdin=pipe, stdout=pipe, env=variables)

    async def play(file, name, caller="backEnd"):
        known = callers()
        order = {"file": file, "name": name, "url": live.url, "secret": PRIVATE, "headers": known[caller], **known}
        node.stdin.write(json.dumps(order).encode() + b"\n")
        if failure := json.loads(await node.stdout.readline() or '"Node has exited."'):
            pytest.fail(failure, pytrace=False)

    try:
        async with chat_service() as live:
            yield play
    finally:
        node.stdin.close()
        if node.returncode is None:
            node.kill()
        await node.wait()


@pytest.mark.parametrize("name", scenarios("sdk.mjs"))
async def test_sdk(play, name):
    await play("sdk.mjs", name)


@pytest.mark.parametrize("caller", ["backEnd", "endUser"])
@pytest.mark.parametrize("name", scenarios("copilotkit.mjs"))
async def test_copilotkit(play, name, caller):
    await play("copilotkit.mjs", name, caller)
