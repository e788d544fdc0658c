"""The passages, in the framework's memory. It embeds them, and all replicas share it."""

from collections.abc import Sequence
from dataclasses import dataclass

from langgraph.store.base import PutOp

from graphnest import Memory, ModelInitializer
from graphnest.context import digest
from services.knowledge.documents import Passage

NAMESPACE = ("knowledge", "passages")
BATCH = 32
PAGE = 1000


@dataclass
class PassageIndex:
    memory: Memory
    models: ModelInitializer

    async def replace(self, passages: Sequence[Passage]) -> None:
        """Make the index hold these. A key is a digest of text and model, so only what changed is embedded again."""
        store, catalog = self.memory.store("global"), self.models.catalog
        model = catalog.models[catalog.resolve("embedding", None)]
        wanted = {digest([model.model, model.dimensions, each.model_dump()]): each for each in passages}
        stored = await self._keys()
        changes = [_addition(key, passage) for key, passage in wanted.items() if key not in stored]
        changes += [PutOp(NAMESPACE, key, None) for key in stored - wanted.keys()]
        for start in range(0, len(changes), BATCH):
            await store.abatch(changes[start : start + BATCH])

    async def nearest(self, question: str, limit: int) -> list[Passage]:
        found = await self.memory.search(question, scope="global", namespace=NAMESPACE, limit=limit)
        return [Passage.model_validate(each.value) for each in found]

    async def _keys(self) -> set[str]:
        keys: list[str] = []
        while page := await self.memory.search(scope="global", namespace=NAMESPACE, limit=PAGE, offset=len(keys)):
            keys += [each.key for each in page]
        return set(keys)


def _addition(key: str, passage: Passage) -> PutOp:
    return PutOp(NAMESPACE, key, {**passage.model_dump(), "in_context": passage.in_context}, index=["in_context"])
