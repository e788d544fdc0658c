"""A client that sends a turn until it is acknowledged, through any replica, always with the same key."""

import asyncio
import random
import time
from dataclasses import dataclass

import httpx

from tests.support.graphs import events_of

KINDS = ("waited", "streamed", "background")
PATIENCE_SECONDS = 300
_FIRST_TIMEOUT_SECONDS = 5


class Refused(Exception):
    def __init__(self, status, body):
        super().__init__(f"{status} {body}")
        self.status = status


@dataclass
class Turn:
    thread: str
    text: str
    kind: str
    sent_at: float = 0
    acknowledged_at: float | None = None
    answer: str | None = None
    retries: int = 0
    failure: str = ""


async def take(turn: Turn, client: httpx.AsyncClient, urls: list[str]) -> None:
    dice, send = random.Random(turn.text), {"waited": _wait, "streamed": _stream, "background": _start}[turn.kind]
    turn.sent_at = time.monotonic()
    while time.monotonic() - turn.sent_at < PATIENCE_SECONDS:
        try:
            async with asyncio.timeout(_FIRST_TIMEOUT_SECONDS * (1 + turn.retries / 4)):
                turn.answer = await send(turn, client, dice.choice(urls), {"Idempotency-Key": turn.text})
        except (httpx.TransportError, TimeoutError, Refused) as error:
            turn.failure = repr(error)
            if isinstance(error, Refused) and error.status not in (429, 503):
                return
            turn.retries += 1
            await asyncio.sleep(dice.uniform(0.05, 0.3) * min(turn.retries, 5))
        else:
            turn.acknowledged_at = time.monotonic()
            return


async def _wait(turn, client, url, headers):
    body = {"message": turn.text, "thread_id": turn.thread}
    return _checked(await client.post(f"{url}/generate", json=body, headers=headers))["text"]


async def _start(turn, client, url, headers):
    messages = [{"role": "user", "content": turn.text}]
    body = {"assistant_id": "soak", "input": {"messages": messages}, "if_not_exists": "create"}
    _checked(await client.post(f"{url}/threads/{turn.thread}/runs", json=body, headers=headers))


async def _stream(turn, client, url, headers):
    body = {"message": turn.text, "thread_id": turn.thread}
    async with client.stream("POST", f"{url}/stream", json=body, headers=headers) as response:
        if response.is_error:
            raise Refused(response.status_code, await response.aread())
        last = [(event, data) async for event, data, _ in events_of(response)][-1:]
    if last and last[0][0] == "final":
        return last[0][1]["text"]
    raise Refused(last[0][1].get("status") if last else 0, last)


def _checked(response):
    if response.is_error:
        raise Refused(response.status_code, response.text)
    return response.json()
