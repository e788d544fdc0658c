"""`ModelInitializer`: what nodes inject to get models."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Any, Self, TypeVar, cast

from cachetools import LRUCache

from graphnest.config import Environment
from graphnest.errors import StartupError
from graphnest.models.catalog import Catalog, ModelCatalog
from graphnest.models.chat.model import ChatModel
from graphnest.models.clients import Clients
from graphnest.models.factory import ModelFactory
from graphnest.models.failures import ModelNotConfigured
from graphnest.models.probe import Probe, probe
from graphnest.models.retrieval.embeddings import EmbeddingModel
from graphnest.models.retrieval.rerank import RerankModel
from graphnest.models.settings import AIConfig, ModelsSettings

logger = logging.getLogger(__name__)
M = TypeVar("M")
MAX_KEPT_MODELS = 256
RELOAD_SECONDS = 10


class ModelInitializer:
    """LangChain models by their id in the catalog. Asking again is a cache hit, so call it in every node.

    It is an async context manager, which the injector enters. With no `model_id`, each method gives the default.
    """

    def __init__(
        self,
        source: ModelCatalog,
        environment: Environment,
        settings: ModelsSettings,
        ai_config: AIConfig | None = None,
    ) -> None:
        self._source, self._environment, self._settings = source, environment, settings
        self._config = ai_config or AIConfig()
        self._clients = Clients()
        self._models: LRUCache[tuple[Any, ...], object] = LRUCache(MAX_KEPT_MODELS)
        self._building = asyncio.Lock()
        self._reload_at = 0.0

    async def __aenter__(self) -> Self:
        self._reload_at = time.monotonic() + self._settings.model_catalog_seconds
        try:
            self._factory = await self._load()
            await self._prepare()
        except ModelNotConfigured as error:
            await self._clients.aclose()
            raise StartupError(error.message) from None
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._clients.aclose()

    async def initialize_chat_model(
        self, model_id: str | None = None, temperature: float | None = None, max_tokens: int | None = None
    ) -> ChatModel:
        """A chat model with its fallbacks behind it. `temperature` and `max_tokens` override the catalog's."""
        return await self._model(ModelFactory.chat, model_id, temperature, max_tokens)

    async def initialize_embedding_model(self, model_id: str | None = None) -> EmbeddingModel:
        return await self._model(ModelFactory.embedding, model_id)

    async def initialize_rerank_model(self, model_id: str | None = None, top_n: int | None = None) -> RerankModel:
        return await self._model(ModelFactory.rerank, model_id, top_n)

    @property
    def catalog(self) -> Catalog:
        return self._factory.catalog

    async def probe(self) -> list[Probe]:
        """For each model of the catalog: can it be reached, and is its key accepted?"""
        return await asyncio.gather(*(probe(self._factory, it) for it in self._factory.endpoints.values()))

    async def _model(self, build: Callable[..., M], *arguments: Any) -> M:
        if time.monotonic() >= self._reload_at:
            await self._reload()
        key = (build, *arguments)
        if (model := self._models.get(key)) is None:
            async with self._building:
                if (model := self._models.get(key)) is None:
                    model = self._models[key] = await asyncio.to_thread(build, self._factory, *arguments)
        return cast(M, model)

    async def _prepare(self) -> None:
        if self.catalog.models:
            await asyncio.to_thread(self._factory.prepare)

    async def _load(self) -> ModelFactory:
        catalog = self._config.applied_to(await self._source.load())
        return ModelFactory(catalog, self._environment, self._settings, self._config, self._clients)

    async def _reload(self) -> None:
        """Only the caller that finds the catalog stale waits for the source; the others go on with what there is."""
        self._reload_at = time.monotonic() + self._settings.model_catalog_seconds
        try:
            async with asyncio.timeout(RELOAD_SECONDS):
                factory = await self._load()
        except Exception as error:
            logger.warning("The model catalog could not be loaded (%s); the last one stays.", type(error).__name__)
            return
        if factory.catalog != self.catalog:
            async with self._building:
                self._factory = factory
                self._models.clear()
