"""Replies in Telegram's terms. They are plain text, so nothing that a model or a customer wrote is read as markup."""

from collections.abc import Iterator, Sequence
from typing import Any

MESSAGE_UNITS = 4096
NOTICE_UNITS = 200


def as_messages(text: str, buttons: Sequence[dict[str, Any]] = ()) -> list[dict[str, Any]]:
    """The parameters of one `sendMessage` for each part of the text. The last has the buttons."""
    messages: list[dict[str, Any]] = [{"text": part} for part in split(text)] or [{"text": "(No answer.)"}]
    if buttons:
        rows = [[{"text": button["text"], "callback_data": button["token"]}] for button in buttons]
        messages[-1]["reply_markup"] = {"inline_keyboard": rows}
    return messages


def split(text: str) -> Iterator[str]:
    """Parts that fit a message, cut at a paragraph, a line or a word where there is one in the second half."""
    start = 0
    while start < len(text):
        part = shortened(text[start : start + MESSAGE_UNITS], MESSAGE_UNITS)
        if start + len(part) < len(text):
            gaps = (part.rfind(gap, len(part) // 2) for gap in ("\n\n", "\n", " "))
            part = part[: next((gap + 1 for gap in gaps if gap > 0), len(part))]
        start += len(part)
        if part.strip():
            yield part


def shortened(text: str, units: int) -> str:
    """Measured in UTF-16 units, as Telegram's offsets are. An emoji takes two, and is never cut in half."""
    return text.encode("utf-16-le", "replace")[: 2 * units].decode("utf-16-le", "ignore")
