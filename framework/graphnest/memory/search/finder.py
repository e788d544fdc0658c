"""A mirror names the candidates. What is returned is always read from the database."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing
from operator import attrgetter
from weakref import WeakValueDictionary

from cachetools import LRUCache
from langgraph.store.base import SearchOp

from graphnest.memory.embedder import Embedder
from graphnest.memory.records import BY_POSITION, BY_TICKET, Entry, Ledger, Tables, after_all_under, path_of
from graphnest.memory.scopes import Place
from graphnest.memory.search.filters import compiled
from graphnest.memory.search.mirror import Candidate, Mirror, Question
from graphnest.memory.settings import MemorySettings
from graphnest.storage import Stored

logger = logging.getLogger(__name__)
Found = list[tuple[Stored[Entry], float | None]]
_RANKED_ON_THE_LOOP = 2000
_READS_AT_ONCE = 64


class Finder:
    def __init__(self, tables: Tables, embedder: Embedder, settings: MemorySettings) -> None:
        self._tables, self._embedder = tables, embedder
        self._budget = int(settings.memory_cache_mb * 2**20)
        self._mirrors: LRUCache[tuple[Place, str], Mirror] = LRUCache(self._budget, attrgetter("size"))
        self._locks: WeakValueDictionary[tuple[Place, str], asyncio.Lock] = WeakValueDictionary()

    async def find(self, place: Place, op: SearchOp) -> Found:
        if not op.limit:
            return []
        if not op.query and not op.filter:
            return await self._listed(place, op)
        question = Question(path_of(op.namespace_prefix), compiled(op.filter or {}))
        if op.query:
            question = Question(question.path, question.test, *await self._embedder.query(op.query))
        count = op.limit
        while True:
            candidates = (await self._candidates(place, question, op.offset + count))[op.offset :]
            found = await self._confirmed(place, question, candidates)
            if len(found) >= op.limit or len(candidates) < count:
                return found[: op.limit]
            count *= 4

    async def _listed(self, place: Place, op: SearchOp) -> Found:
        found: Found = []
        span = path_of(op.namespace_prefix), after_all_under(op.namespace_prefix)
        pages = self._tables.pages(place, BY_POSITION, *span, offset=op.offset, size=min(op.limit, 64))
        async with aclosing(pages):
            async for page in pages:
                found += [(stored, None) for stored in page if stored.value.is_live]
                if len(found) >= op.limit:
                    break
        return found[: op.limit]

    async def _candidates(self, place: Place, question: Question, count: int) -> list[Candidate]:
        key = (place, question.model)
        async with self._locks.setdefault(key, asyncio.Lock()):
            ledger = await self._tables.ledgers(place).get(place.partition, place.space)
            kept = self._mirrors.pop(key, None)
            if ledger is None:
                return []
            mirror = Mirror(question.model, len(question.vector)) if kept is None else kept
            try:
                return await self._rank(place, ledger.value, mirror, question, count)
            finally:
                if mirror.size <= self._budget:
                    self._mirrors[key] = mirror

    async def _rank(
        self, place: Place, ledger: Ledger, mirror: Mirror, question: Question, count: int
    ) -> list[Candidate]:
        """A scope that outgrows the budget is ranked part by part, and read anew for each search."""
        parts: list[list[Candidate]] = []
        async for stored in self._changes(place, mirror.gaps(ledger)):
            mirror.apply(stored.id, stored.value)
            if mirror.size > self._budget:
                parts.append(await _best(mirror, question, count))
                mirror.clear()
        if parts:
            logger.warning("A memory scope is larger than GRAPHNEST_MEMORY_CACHE_MB, so searching it is slow.")
        else:
            mirror.caught_up(ledger)
        latest = {each.id: each for part in [*parts, await _best(mirror, question, count)] for each in part}
        return sorted(latest.values(), key=attrgetter("rank"))[:count]

    async def _changes(self, place: Place, gaps: list[tuple[str, str | None]]) -> AsyncGenerator[Stored[Entry]]:
        for start, stop in gaps:
            async for page in self._tables.pages(place, BY_TICKET, start, stop):
                for stored in page:
                    yield stored

    async def _confirmed(self, place: Place, question: Question, candidates: list[Candidate]) -> Found:
        """A candidate may have expired, or changed since it was ranked."""
        handle, found = self._tables.entries(place), Found()
        for first in range(0, len(candidates), _READS_AT_ONCE):
            some = candidates[first : first + _READS_AT_ONCE]
            read = await asyncio.gather(*(handle.get(place.partition, each.id) for each in some))
            for candidate, stored in zip(some, read, strict=True):
                if stored and stored.value.is_live and question.test(stored.value.decoded()):
                    found.append((stored, candidate.score))
        return found


async def _best(mirror: Mirror, question: Question, count: int) -> list[Candidate]:
    if len(mirror) <= _RANKED_ON_THE_LOOP:
        return mirror.best(question, count)
    return await asyncio.to_thread(mirror.best, question, count)
