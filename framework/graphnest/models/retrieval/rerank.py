"""The LangChain document compressor that nodes get as a rerank model."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Protocol, runtime_checkable

from langchain_core.callbacks import Callbacks
from langchain_core.documents import BaseDocumentCompressor, Document
from pydantic import ConfigDict, Field

from graphnest.models.blocking import wait_for
from graphnest.models.pricing import Spent
from graphnest.models.route import Route

BATCH_TEXTS = 500


class Ranked(NamedTuple):
    """`position` is the text's place in the input. Higher scores are more relevant."""

    position: int
    score: float


@runtime_checkable
class Scorer(Protocol):
    async def score(self, query: str, texts: list[str]) -> tuple[list[float], Spent]:
        """A score for each text, in their order."""


class RerankModel(BaseDocumentCompressor):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    model_id: str
    top_n: int | None = None
    route: Route = Field(exclude=True, repr=False)
    scorer: Scorer = Field(exclude=True, repr=False)
    loop: asyncio.AbstractEventLoop = Field(exclude=True, repr=False)

    async def arerank(self, query: str, texts: Sequence[str], top_n: int | None = None) -> list[Ranked]:
        """The most relevant first: all of them, unless `top_n` is set here or on the model."""
        scores: list[float] = []
        for start in range(0, len(texts), BATCH_TEXTS):
            scores += await self.route.call(partial(self.scorer.score, query, list(texts[start : start + BATCH_TEXTS])))
        ranking = sorted((Ranked(*pair) for pair in enumerate(scores)), key=lambda ranked: -ranked.score)
        return ranking[: self.top_n if top_n is None else top_n]

    async def acompress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks = None
    ) -> list[Document]:
        """Copies of the documents, best first, with `relevance_score` in their metadata."""
        ranking = await self.arerank(query, [document.page_content for document in documents])
        return [_scored(documents[position], score) for position, score in ranking]

    def compress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks = None
    ) -> list[Document]:
        return wait_for(self.acompress_documents(documents, query), self.loop)


def _scored(document: Document, score: float) -> Document:
    return document.model_copy(update={"metadata": {**document.metadata, "relevance_score": score}})
