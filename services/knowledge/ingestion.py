"""Reads the documents in the background, so that the start waits for neither that nor a model's download."""

import asyncio
import logging

from graphnest import GraphnestError
from graphnest.di import Health
from graphnest.errors import Unavailable
from services.knowledge.documents import DocumentFolder
from services.knowledge.index import PassageIndex

logger = logging.getLogger(__name__)
RETRY_SECONDS = 30


class Ingestion:
    def __init__(self, folder: DocumentFolder, index: PassageIndex) -> None:
        self._folder, self._index = folder, index
        self._obstacle: str | None = "The documents are still being read."

    async def on_start(self) -> None:
        self._task = asyncio.create_task(self._keep_trying())

    async def on_stop(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def check_health(self) -> Health:
        return Health(self._obstacle is None, self._obstacle or "", critical=False)

    def require_done(self) -> None:
        """Half an index would give wrong answers that look right."""
        if self._obstacle:
            raise Unavailable(self._obstacle, code="ingesting", retry_after=5)

    async def _keep_trying(self) -> None:
        while self._obstacle:
            try:
                await self._ingest()
            except Exception as error:
                logger.exception("The documents could not be read. The next try is in %d s.", RETRY_SECONDS)
                cause = error.message if isinstance(error, GraphnestError) else "The log has the cause."
                self._obstacle = f"The documents could not be read. {cause}"
                await asyncio.sleep(RETRY_SECONDS)

    async def _ingest(self) -> None:
        passages = await asyncio.to_thread(self._folder.passages)
        await self._index.replace(passages)
        self._obstacle = None
        logger.info("%d passages are ready to search.", len(passages))
