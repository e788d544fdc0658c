"""Limits on the parts of a request that cost far more than their bytes."""

from collections.abc import Mapping, Sequence
from typing import Any

from graphnest.errors import Invalid, TooLarge
from graphnest.runs.entry.request import RunRequest

MAX_MESSAGES = 10_000
MAX_UPDATES = 10_000
MAX_SECRETS = 100
MAX_SECRETS_LENGTH = 256 << 10
MAX_CHECKPOINT_ID = 256


def check_volume(request: RunRequest) -> None:
    check_updates((request.input, request.update))
    if secrets := request.secrets:
        length = sum(len(name) + len(value) for name, value in secrets.items())
        if len(secrets) > MAX_SECRETS or length > MAX_SECRETS_LENGTH:
            raise TooLarge(f"`secrets` may have {MAX_SECRETS} names and {MAX_SECRETS_LENGTH >> 10} KB.")
    if len(request.checkpoint_id or "") > MAX_CHECKPOINT_ID:
        raise Invalid(f"A `checkpoint_id` has at most {MAX_CHECKPOINT_ID} characters.")


def check_updates(updates: Sequence[Any]) -> None:
    """Each message of four bytes becomes an object of a thousand, on the event loop."""
    if len(updates) > MAX_UPDATES:
        raise TooLarge(f"One request may make {MAX_UPDATES:,} updates.")
    if sum(map(_messages_in, updates)) > MAX_MESSAGES:
        raise TooLarge(f"One request may add {MAX_MESSAGES:,} messages.")


def _messages_in(update: Any) -> int:
    """An update is a mapping, or a list of pairs."""
    pairs = update.items() if isinstance(update, Mapping) else update if isinstance(update, list) else ()
    given = (pair[1] for pair in pairs if isinstance(pair, tuple) and len(pair) == 2 and pair[0] == "messages")
    return sum(len(each) if isinstance(each, list) else 1 for each in given)
