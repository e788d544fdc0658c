"""LangGraph's own MongoDB saver, for those who bind it in place of ours."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver

from graphnest.checkpoints.serializer import Serializer
from graphnest.errors import StartupError


@asynccontextmanager
async def open_stock_saver(database_url: str, serializer: Serializer) -> AsyncIterator[BaseCheckpointSaver[Any]]:
    """A `MongoDBSaver` on the URL's database. Its import, its constructor and its close all block, so a thread does."""
    if not database_url.startswith(("mongodb://", "mongodb+srv://")):
        raise StartupError(
            "GRAPHNEST_CHECKPOINTER=mongodb-saver needs MongoDB. "
            "Set GRAPHNEST_DATABASE_URL to `mongodb://host/database`, or unset GRAPHNEST_CHECKPOINTER."
        )
    saver = await asyncio.to_thread(_connect, database_url, serializer)
    try:
        yield saver
    finally:
        await asyncio.to_thread(saver.close)


def _connect(database_url: str, serializer: Serializer) -> Any:
    from langgraph.checkpoint.mongodb import MongoDBSaver
    from pymongo import MongoClient
    from pymongo.errors import PyMongoError

    with ExitStack() as stack:
        try:
            client: MongoClient[Any] = stack.enter_context(MongoClient(database_url))
            saver = MongoDBSaver(client, client.get_default_database().name, serde=serializer)
        except PyMongoError as error:  # its text may quote the URL
            raise StartupError(
                f"`MongoDBSaver` could not open its database ({type(error).__name__}). Check GRAPHNEST_DATABASE_URL."
            ) from None
        stack.pop_all()
    return saver
