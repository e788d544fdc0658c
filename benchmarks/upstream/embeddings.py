"""OpenAI's embeddings, made from a hash of the text."""

from array import array
from hashlib import shake_128
from typing import Any

from benchmarks.upstream.connection import Connection

DIMENSIONS = 128


def vector(text: str) -> list[int]:
    """Different texts point in unrelated directions, so each is nearest to itself."""
    return array("b", shake_128(text.encode()).digest(DIMENSIONS)).tolist()


def embed(request: dict[str, Any], connection: Connection) -> None:
    connection.send({"data": [{"embedding": vector(text)} for text in request["input"]]})
