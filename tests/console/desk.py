"""A service with all that the console shows. Words in the user's message choose what `finish` adds."""

from dataclasses import dataclass

from langchain_core.messages import AIMessage, SystemMessage
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from langgraph.types import interrupt
from pydantic import Field

from graphnest import (
    AbstractGraphBuilder,
    GraphSettings,
    McpRuntimeClient,
    ModelInitializer,
    ToolsNode,
    current_run,
    tool,
)
from graphnest.callbacks import Buttons, CallbackPatch, CallbackResult, callback
from tests.support.graphs import service


class Counter:
    @tool(shared=True, tags=["orders"])
    async def look_up(self, text: str) -> str:
        """Look something up."""
        current_run().note(f"Looking up {text}", ["search"])
        current_run().attach("citation", {"title": f"Source of {text}", "url": text})
        return f"Found {text}"

    @tool(approvers=["manager"])
    async def refund(self, amount: int) -> str:
        """Refund an amount."""
        return f"Refunded {amount}"

    @callback("pay")
    async def pay(self, context):
        patch = CallbackPatch(text="The order is paid.", disable_buttons=True)
        return CallbackResult(True, message="Thank you.", patch=patch)

    @callback("decline")
    async def decline(self, context):
        return CallbackResult(False, error="The card was declined.")


class Settings(GraphSettings):
    available_tools: list[str] = Field(default=["*"])


@dataclass
class DeskV2(AbstractGraphBuilder[Settings]):
    version = "2.0.0"

    models: ModelInitializer
    toolbox: McpRuntimeClient
    tools: ToolsNode
    buttons: Buttons

    async def generate(self, state, config):
        settings = current_run().settings_as(Settings)
        model = await self.models.initialize_chat_model(temperature=settings.model_settings.temperature)
        model = model.bind_tools(await self.toolbox.get_tools(settings.available_tools))
        return {"messages": [await model.ainvoke([SystemMessage(settings.system_prompt), *state["messages"]], config)]}

    async def finish(self, state):
        said = next(each.text for each in reversed(state["messages"]) if each.type == "human")
        if "buy" in said:
            await self.buttons.create("pay", text="Pay now")
            await self.buttons.create("decline", text="Use the old card")
        if "break" in said:
            raise RuntimeError("The till is broken.")
        return {"messages": [AIMessage(f"Sent to {interrupt('Which city?')}.")]} if "ship" in said else None

    async def build_graph(self):
        graph = StateGraph(MessagesState).add_node(self.generate).add_node("tools", self.tools).add_node(self.finish)
        graph.add_edge(START, "generate").add_edge("tools", "generate")
        return graph.add_conditional_edges("generate", tools_condition, {"tools": "tools", END: "finish"})


class DeskV1(DeskV2):
    version = "1.0.0"

    async def build_graph(self):
        return StateGraph(MessagesState).add_node(self.generate).add_edge(START, "generate")


DeskModule = service(DeskV1, DeskV2, name="desk", default="2.0.0", providers=[Counter])
KEY = "console-test-key"
SECRET = "a secret for the console's tests, long enough"
ENV = {"GRAPHNEST_API_KEYS": KEY, "GRAPHNEST_JWT_SECRET": SECRET}
