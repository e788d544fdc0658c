"""Search in two steps: embeddings find candidates quickly, and a reranker reads each beside the question."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from graphnest import ModelInitializer, tool
from services.knowledge.documents import Passage
from services.knowledge.index import PassageIndex
from services.knowledge.ingestion import Ingestion
from services.knowledge.settings import KnowledgeSettings

MAX_QUESTION = 2000


@dataclass
class Search:
    index: PassageIndex
    ingestion: Ingestion
    models: ModelInitializer
    settings: KnowledgeSettings

    @tool(shared=True, idempotent=True, tags=["knowledge"], timeout=180)
    async def search(
        self,
        question: Annotated[str, Field(min_length=1, max_length=MAX_QUESTION)],
        limit: Annotated[int, Field(ge=1, le=10)] = 3,
    ) -> list[Passage]:
        """Find the passages of the knowledge base that answer a question, best first, each with its source.

        Args:
            question: A whole question, in plain words.
            limit: The most passages to return.
        """
        self.ingestion.require_done()
        candidates = await self.index.nearest(question, max(limit, self.settings.candidates))
        reranker = await self.models.initialize_rerank_model()
        ranking = await reranker.arerank(question, [passage.in_context for passage in candidates], top_n=limit)
        return [candidates[position] for position, score in ranking if score >= self.settings.min_score]
