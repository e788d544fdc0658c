"""Stream modes, as clients name them and as a run stores them."""

from collections.abc import Sequence
from typing import Literal

from graphnest.errors import Invalid

StreamMode = Literal[
    "values", "updates", "messages", "messages-tuple", "custom", "events", "tasks", "checkpoints", "debug", "tools",
    "lifecycle",
]  # fmt: skip
_TOKENS, _TUPLES, _WHOLE = "messages", "messages-tuple", "messages/partial"


def engine_modes(modes: Sequence[str]) -> list[str]:
    """The engine's `messages` brings the tokens. A second name records the form in which the client wants them."""
    named = [_WHOLE if mode == "messages" else mode for mode in dict.fromkeys(modes or ["values"])]
    return [*named, _TOKENS] if _WHOLE in named or _TUPLES in named else named


def client_modes(modes: Sequence[str]) -> list[str]:
    """A run that another protocol started records no form, and gives tuples."""
    named = ["messages" if mode == _WHOLE else mode for mode in modes if mode != _TOKENS]
    return [*named, _TUPLES] if _TOKENS in modes and _WHOLE not in modes and _TUPLES not in modes else named


def joined_modes(modes: Sequence[str], asked: Sequence[str]) -> list[str]:
    """Those of the `asked` modes that a run has. Its tokens can be had in either form."""
    own = client_modes(modes)
    possible = {*own, "messages", _TUPLES} if _TOKENS in modes else own
    if asked and not any(mode in possible for mode in asked):
        raise Invalid(f"`stream_mode`: the run was created without `{asked[0]}`.", stream_modes=own)
    return [mode for mode in asked if mode in possible] or own
