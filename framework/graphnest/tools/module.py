"""Tools as a module. Override `Gate` to decide the calls that need approval."""

from graphnest.di import Provider, module
from graphnest.tools.client import McpRuntimeClient
from graphnest.tools.config import ToolsConfig, load_tools_config
from graphnest.tools.executor import ToolExecutor
from graphnest.tools.gate import ApprovalGate, Gate
from graphnest.tools.local import LocalTools
from graphnest.tools.node import ToolsNode
from graphnest.tools.servers import McpServers
from graphnest.tools.settings import ToolSettings
from graphnest.tools.toolbox import Toolbox


@module(
    providers=[
        ToolSettings,
        Provider(ToolsConfig, use_factory=load_tools_config),
        Provider(Gate, use_class=ApprovalGate),
        LocalTools,
        McpServers,
        Toolbox,
        ToolExecutor,
        McpRuntimeClient,
        ToolsNode,
    ],
    exports=[LocalTools, Toolbox, ToolExecutor, McpRuntimeClient, ToolsNode],
    is_global=True,
)
class ToolsModule:
    pass
