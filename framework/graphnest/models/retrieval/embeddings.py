"""The LangChain embeddings that nodes get."""

import asyncio
from functools import partial
from typing import Protocol

from langchain_core.embeddings import Embeddings

from graphnest.models.blocking import wait_for
from graphnest.models.pricing import Spent
from graphnest.models.route import Route

BATCH_TEXTS = 96
BATCH_CHARACTERS = 200_000


class Embedder(Protocol):
    async def embed(self, texts: list[str], *, is_query: bool) -> tuple[list[list[float]], Spent]: ...


class EmbeddingModel(Embeddings):
    """Any number of texts, sent in batches that providers accept."""

    def __init__(self, route: Route, embedder: Embedder, loop: asyncio.AbstractEventLoop) -> None:
        self.model_id = route.endpoint.model_id
        self._route, self._embedder, self._loop = route, embedder, loop

    async def aembed_documents(self, texts: list[str]) -> list[list[float]]:
        vectors: list[list[float]] = []
        for batch in _batches(texts):
            vectors += await self._route.call(partial(self._embedder.embed, batch, is_query=False))
        return vectors

    async def aembed_query(self, text: str) -> list[float]:
        return (await self._route.call(partial(self._embedder.embed, [text], is_query=True)))[0]

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return wait_for(self.aembed_documents(texts), self._loop)

    def embed_query(self, text: str) -> list[float]:
        return wait_for(self.aembed_query(text), self._loop)


def _batches(texts: list[str]) -> list[list[str]]:
    batches: list[list[str]] = []
    size = 0
    for text in texts:
        if not batches or len(batches[-1]) == BATCH_TEXTS or size + len(text) > BATCH_CHARACTERS:
            batches.append([])
            size = 0
        batches[-1].append(text)
        size += len(text)
    return batches
