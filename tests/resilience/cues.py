"""How a test and the nodes of its replicas signal each other: through files in the test's directory."""

import asyncio
from pathlib import Path

from tests.support.waiting import eventually


def note(name, value="x"):
    with Path(f"{name}.notes").open("a") as file:
        file.write(f"{value}\n")


def notes(name):
    path = Path(f"{name}.notes")
    return path.read_text().splitlines() if path.exists() else []


async def noted(name, times=1):
    await eventually(lambda: len(notes(name)) >= times)
    return notes(name)


def release(name):
    Path(f"{name}.released").touch()


def is_released(name):
    return Path(f"{name}.released").exists()


async def hold(name, value="x"):
    """Note `name` and wait until it is released. A cancellation is noted as `<name>-stopped`."""
    note(name, value)
    try:
        while not is_released(name):
            await asyncio.sleep(0.02)
    except asyncio.CancelledError:
        note(f"{name}-stopped")
        raise
