"""A server as a process of its own, for the scripts beside this."""

import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile

import httpx

from tests.support.waiting import wait_until

START_SECONDS = 600


@contextmanager
def serving(
    command: Sequence[str], port: int, env: Mapping[str, str], directory: str | Path, ready_path: str = "/health"
) -> Iterator[str]:
    """The URL of a server, once it answers. It is then killed with SIGKILL, as in a crash."""
    url = f"http://127.0.0.1:{port}"
    with (
        TemporaryFile("w+") as log,
        subprocess.Popen(command, env=env, cwd=directory, stdout=log, stderr=log) as server,
    ):
        try:
            wait_until(lambda: server.poll() is not None or _answers(url + ready_path), START_SECONDS, interval=0.3)
            if server.returncode is not None:
                log.seek(0)
                sys.exit(f"`{' '.join(command)}` did not start:\n{log.read()[-4000:]}")
            yield url
        finally:
            server.kill()


def _answers(url: str) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False).is_success
    return False
