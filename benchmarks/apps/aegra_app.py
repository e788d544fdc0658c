"""Aegra's server, and the graph and auth that its `aegra.json` names."""

from collections.abc import Mapping
from contextlib import AsyncExitStack
from secrets import compare_digest

import uvicorn
from langgraph_sdk import Auth

from benchmarks.apps.graphs import Graph
from benchmarks.apps.setup import Setup
from benchmarks.apps.stock import stock_graph

SETUP = Setup.given()
auth = Auth()
_kept = AsyncExitStack()
"""Aegra has no hook to close what a graph holds, so the MCP session lasts as long as the process."""


@auth.authenticate
async def authenticate(headers: Mapping[str, str]) -> dict[str, str]:
    if not compare_digest(headers.get("x-api-key", ""), SETUP.api_key):
        raise Auth.exceptions.HTTPException(401)
    return {"identity": "backend"}


async def graph() -> Graph:
    """Aegra calls a factory with no parameters once, at start."""
    return await _kept.enter_async_context(stock_graph(SETUP))


if __name__ == "__main__":
    uvicorn.run("aegra_api.main:app", port=SETUP.port, loop="uvloop", access_log=False, timeout_keep_alive=600)
