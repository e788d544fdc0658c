"""Assembly: the module that brings in the framework, and the ways to start it."""

from graphnest.app.application import Application, create_app
from graphnest.app.graph_service import GraphService
from graphnest.app.root import UniversalGraphModule
from graphnest.app.server import bootstrap

__all__ = ["Application", "GraphService", "UniversalGraphModule", "bootstrap", "create_app"]
