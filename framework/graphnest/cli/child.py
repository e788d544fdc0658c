"""One service's process under `graphnest dev`."""

import asyncio
import os
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress

from rich.console import Console
from rich.text import Text

from graphnest.cli.targets import Target

HOST = "127.0.0.1"
_STOP_SECONDS = 10
_LINE_BYTES = 2**20


class Child:
    """It has a session of its own, so that Ctrl-C reaches it once, through `stop`, with all that it has started."""

    def __init__(self, console: Console, prefix: Text) -> None:
        self._console, self._prefix = console, prefix
        self._stopping = False

    async def start(self, target: Target, port: int, variables: Mapping[str, str]) -> None:
        graph = [f"--graph={target.graph}"] if target.graph else []
        self._process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-u", "-m", "graphnest", "serve", f"--host={HOST}", f"--port={port}", *graph),
            *("--", target.spec),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            env=variables,
            start_new_session=True,
            limit=_LINE_BYTES,
        )
        self._relay = asyncio.create_task(self._relay_log())

    async def stop(self) -> None:
        self._stopping = True
        with suppress(ProcessLookupError):
            self._process.terminate()
        await asyncio.wait([self._relay], timeout=_STOP_SECONDS)
        if not self._relay.done():
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            await asyncio.wait([self._relay], timeout=_STOP_SECONDS)

    def say(self, line: str) -> None:
        self._console.print(self._prefix + Text.from_ansi(line))

    async def _relay_log(self) -> None:
        while (output := self._process.stdout) and not output.at_eof():
            try:
                line = await output.readline()
            except ValueError:
                line = b"(a line of over 1 MB was cut)"
            if line:
                self.say(line.decode(errors="replace").rstrip())
        status = await self._process.wait()
        if not self._stopping:
            self.say(f"Stopped with status {status}. It starts again when a file changes.")
