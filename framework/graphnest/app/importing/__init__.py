"""Brings threads that LangGraph's `MongoDBSaver` stored into a service's own database."""

from graphnest.app.importing.importer import Importer
from graphnest.app.importing.placement import NotImported, Placement
from graphnest.app.importing.source import StockStore

__all__ = ["Importer", "NotImported", "Placement", "StockStore"]
