"""`graphnest dev`."""

import asyncio
import os
import signal
import socket
from collections.abc import Sequence
from importlib.util import cache_from_source
from itertools import cycle
from pathlib import Path

from rich.text import Text
from watchfiles import Change, DefaultFilter, awatch

from graphnest.cli.child import HOST, Child
from graphnest.cli.targets import Target, find_targets
from graphnest.cli.terminal import terminal
from graphnest.config import Environment
from graphnest.errors import StartupError

_DEFAULTS = {"GRAPHNEST_OFFLINE_MODEL": "true", "GRAPHNEST_DRAIN_SECONDS": "1", "GRAPHNEST_LOG_FORMAT": "text"}
_COLOURS = ("cyan", "magenta", "green", "yellow", "blue")
_LAST_PORT = 65535


class Sources(DefaultFilter):
    """Code, config and `.env`, but nothing that a service writes as it runs."""

    def __init__(self, root: Path) -> None:
        super().__init__(ignore_dirs=[*DefaultFilter.ignore_dirs, ".graphnest", "site-packages"])
        self._root = root

    def __call__(self, change: Change, path: str) -> bool:
        file = Path(os.path.relpath(path, self._root))
        named = file.name in ("pyproject.toml", "langgraph.json") or ".env" in (file.suffix, file.name, file.stem)
        wanted = (named or file.suffix in (".py", ".yaml", ".yml")) and file.parts[0] != "tests"
        return wanted and super().__call__(change, str(file))


class Dev:
    """Runs each service as a `graphnest serve` of its own, and starts them all again at every change."""

    def __init__(self, given: Sequence[str], graph: str | None, port: int) -> None:
        self._given, self._graph, self._port = given, graph, port
        self._console = terminal()
        self._targets: list[Target] = []
        self._children: list[Child] = []

    async def run(self) -> None:
        stopping = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        root = Path.cwd()
        try:
            await self._start()
            watch = awatch(root, watch_filter=Sources(root), stop_event=stopping, ignore_permission_denied=True)
            async for changes in watch:
                await self._reload(sorted({os.path.relpath(path, root) for _, path in changes}))
        finally:
            await self._stop()

    async def _start(self) -> None:
        targets, environment = find_targets(self._given, self._graph), Environment()
        variables = os.environ | {name: environment.get(name) or value for name, value in _DEFAULTS.items()}
        ports = [_free(self._port + offset) for offset in range(len(targets))]
        width = max(len(target.name) for target in targets)
        for target, port, colour in zip(targets, ports, cycle(_COLOURS)):
            child = Child(self._console, Text(f"{target.name:<{width}} | ", style=colour))
            if targets != self._targets:
                url = f"http://{HOST}:{port}"
                child.say(f"{url}   console: {url}/console   API: {url}/docs")
            await child.start(target, port, variables)
            self._children.append(child)
        self._targets = targets

    async def _reload(self, paths: list[str]) -> None:
        more = f" and {len(paths) - 1} more" if paths[1:] else ""
        self._console.print(f"Reloading: {paths[0]}{more} changed.", style="bold")
        await self._stop()
        for path in paths:
            if path.endswith(".py"):
                # Python would trust the cached bytecode after an edit of the same size within the same second.
                Path(cache_from_source(path)).unlink(missing_ok=True)
        try:
            await self._start()
        except StartupError as error:
            self._console.print(f"{error}\nWaiting for a change.", style="red")

    async def _stop(self) -> None:
        await asyncio.gather(*(child.stop() for child in self._children))
        self._children = []


def _free(port: int) -> int:
    """Checked first, so that no URL is printed at which some other program answers."""
    if port > _LAST_PORT:
        raise StartupError(f"The services need ports beyond {_LAST_PORT}. Choose a lower `--port`.")
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise StartupError(f"Cannot listen on {HOST}:{port}: {reason}. Choose another `--port`.") from None
    return port
