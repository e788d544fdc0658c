import asyncio
import datetime
import subprocess
import sys
import threading
from typing import Annotated, Literal

import pytest
from langchain_core.tools import ToolException
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel, Field

from graphnest.context import current_run
from graphnest.errors import NotFound, StartupError
from graphnest.tools import ApprovalPolicy, LocalTools, McpRuntimeClient, tool
from tests.tools.harness import client_for, injector_for, run_with


class Line(BaseModel):
    sku: str
    count: int = 1


class Orders:
    @tool
    async def place(
        self,
        lines: list[Line],
        day: datetime.date,
        speed: Literal["slow", "fast"] = "slow",
        tip: Annotated[int, Field(ge=0, description="In cents.")] = 0,
    ) -> dict:
        """Place an order.

        Args:
            lines: What to buy,
                one line a product.
            day (date): When to deliver.

        Returns:
            The order.
        """
        return {"first": lines[0], "weekday": day.weekday(), "day": day, "speed": speed}

    @tool(name="where", tags=["debug"], idempotent=True, timeout=5)
    def thread_and_user(self) -> list:
        return [threading.current_thread() is threading.main_thread(), current_run().caller.user_id]

    @tool(approvers=["finance"])
    async def refund(self) -> None: ...

    @tool
    async def odd(self, config: str, schema: str, model_config: str, run_manager: str) -> str:
        return config + schema + model_config + run_manager

    @tool
    async def fail(self, how: str) -> None:
        errors = {"ours": NotFound, "langchain": ToolException, "bug": KeyError, "timeout": TimeoutError}
        raise errors[how]("No order 7.")


async def test_the_schema_comes_from_hints_and_docstring():
    async with client_for(Orders) as client:
        [place] = await client.get_tools(["place"])
    function = convert_to_openai_tool(place)["function"]
    properties = function["parameters"]["properties"]
    assert function["description"] == "Place an order.\n\nReturns:\n    The order."
    assert function["parameters"]["required"] == ["lines", "day"]
    assert properties["lines"]["description"] == "What to buy, one line a product."
    assert properties["lines"]["items"]["required"] == ["sku"]
    assert properties["day"] == {"type": "string", "format": "date", "description": "When to deliver."}
    assert properties["speed"]["enum"] == ["slow", "fast"]
    assert properties["tip"] == {"type": "integer", "default": 0, "minimum": 0, "description": "In cents."}


async def test_a_method_gets_its_own_types_and_gives_plain_data():
    async with client_for(Orders) as client:
        with run_with("*"):
            result = await client.execute_tool("place", {"lines": [{"sku": "tea"}], "day": "2027-01-04"})
    assert (result.success, result.error) == (True, None)
    assert result.data == {"first": {"sku": "tea", "count": 1}, "weekday": 0, "day": "2027-01-04", "speed": "slow"}


async def test_a_sync_method_runs_off_the_loop_and_inside_the_run():
    async with client_for(Orders) as client:
        with run_with("*", user="bob"):
            assert (await client.execute_tool("where")).data == [False, "bob"]


async def test_parameters_may_have_names_that_langchain_and_pydantic_reserve():
    async with client_for(Orders) as client:
        [odd] = await client.get_tools(["odd"])
        with run_with("odd"):
            arguments = {"config": "a", "schema": "b", "model_config": "c", "run_manager": "d"}
            assert await odd.ainvoke(arguments) == "abcd"
            assert await asyncio.to_thread(odd.invoke, arguments) == "abcd"


@pytest.mark.parametrize(
    ("how", "error"),
    [
        ("ours", "No order 7."),
        ("langchain", "No order 7."),
        ("bug", "The tool `fail` failed with `KeyError`."),
        ("timeout", "The tool `fail` failed with `TimeoutError`."),
    ],
)
async def test_only_errors_written_for_the_caller_are_repeated(how, error, caplog):
    async with client_for(Orders) as client:
        with run_with("*"):
            result = await client.execute_tool("fail", {"how": how})
    assert (result.success, result.error) == (False, error)
    assert "No order 7." in result.error + caplog.text


async def test_the_file_wins_over_the_decorator():
    rules = {"where": {"timeout": 9}, "wh*": {"timeout": 1, "needs_approval": True}}
    async with injector_for(Orders, tools=rules) as injector:
        specs = injector.get(LocalTools).specs
    where = specs["where"]
    assert (where.tags, where.idempotent, where.timeout, where.agent_id) == (("debug",), True, 9, "desk")
    assert [specs[name].approval for name in ("where", "refund", "place")] == [
        ApprovalPolicy(),
        ApprovalPolicy(("finance",)),
        None,
    ]


class Twin:
    @tool
    async def refund(self) -> None: ...


class Unhinted:
    @tool
    async def find(self, query) -> None: ...


class Opaque:
    @tool
    async def find(self, lock: threading.Event) -> None: ...


class BadlyNamed:
    @tool(name="find it")
    async def find(self) -> None: ...


class Misspelling:
    def __init__(self, client: McpRuntimeClient) -> None:
        self.client = client

    async def on_start(self):
        await self.client.get_tools(["refnud"])


@pytest.mark.parametrize(
    ("provider", "message"),
    [
        (Twin, "Both `Orders.refund` and `Twin.refund`"),
        (Unhinted, "`Unhinted.find` cannot be described to a model: make `query` a named parameter with a type hint"),
        (Opaque, "`Opaque.find` cannot be described"),
        (BadlyNamed, "`find it` must be 1 to 64 letters"),
        (Misspelling, "No tool is named `refnud`"),
    ],
)
async def test_a_mistake_stops_the_start(provider, message):
    with pytest.raises(StartupError, match=message):
        async with injector_for(Orders, provider):
            pass


async def test_a_rule_for_no_tool_stops_the_start():
    with pytest.raises(StartupError, match="a rule for `refnud`"):
        async with injector_for(Orders, tools={"refnud": {"needs_approval": True}}):
            pass


def test_the_mcp_sdk_is_not_imported_until_a_server_is_configured():
    code = "import sys, graphnest.tools; print({'mcp', 'mcp_types', 'jsonschema'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
