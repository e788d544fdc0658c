"""`/info` and `/ok`."""

from importlib.metadata import version

from graphnest.di import controller, get
from graphnest.http.langgraph.shapes import Info, Ok

TAGS = ["Operations"]


@controller()
class InfoController:
    @get("/info", tags=TAGS)
    async def info(self) -> Info:
        """What this server is and can do. LangGraph's chat UIs call it to check their address and key."""
        return Info(
            version=version("graphnest"),
            langgraph_py_version=version("langgraph"),
            flags={
                "assistants": True,
                "crons": True,
                "langsmith": False,
                "strict_resume": True,
                "stream_namespaces": True,
            },
            host={"kind": "self-hosted"},
        )

    @get("/ok", tags=TAGS, public=True)
    async def ok(self) -> Ok:
        """The process is alive. `/ready` also checks what it depends on."""
        return Ok(ok=True)
