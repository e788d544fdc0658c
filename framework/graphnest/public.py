"""The names that users import from `graphnest`."""

from graphnest.app import GraphService, UniversalGraphModule, bootstrap, create_app
from graphnest.auth import Authenticator, AuthRequest
from graphnest.checkpoints import CHECKPOINTER
from graphnest.context import Caller, current_run
from graphnest.di import (
    DynamicModule,
    Inject,
    PerRun,
    Provider,
    controller,
    delete,
    get,
    injectable,
    module,
    patch,
    post,
    put,
)
from graphnest.errors import GraphnestError
from graphnest.graphs import AbstractGraphBuilder, GraphSettings, ModelSettings
from graphnest.models import AIConfig, ModelInitializer, StatelessRateLimiter
from graphnest.runs import Reply, SecretsProvider
from graphnest.tools import McpRuntimeClient, ToolsNode, tool

__all__ = [
    "CHECKPOINTER",
    "AIConfig",
    "AbstractGraphBuilder",
    "AuthRequest",
    "Authenticator",
    "Caller",
    "DynamicModule",
    "GraphService",
    "GraphSettings",
    "GraphnestError",
    "Inject",
    "McpRuntimeClient",
    "ModelInitializer",
    "ModelSettings",
    "PerRun",
    "Provider",
    "Reply",
    "SecretsProvider",
    "StatelessRateLimiter",
    "ToolsNode",
    "UniversalGraphModule",
    "bootstrap",
    "controller",
    "create_app",
    "current_run",
    "delete",
    "get",
    "injectable",
    "module",
    "patch",
    "post",
    "put",
    "tool",
]
