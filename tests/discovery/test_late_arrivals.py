from graphnest import McpRuntimeClient, current_run, tool
from graphnest.testing import TestApp
from tests.discovery import harness
from tests.support.graphs import chain, echo, service


async def test_a_tool_of_a_service_that_just_started_is_found_at_once(url):
    async with harness.desk(url, GRAPHNEST_DISCOVERY_SECONDS=60) as desk, harness.shop(url):
        assert [each.name for each in await desk.get(McpRuntimeClient).get_tools(["shop__status"])] == ["shop__status"]


class Greeter:
    @tool(shared=True, idempotent=True)
    async def greeting(self) -> str:
        return current_run().settings.custom_settings["greeting"]


async def test_a_directly_called_tool_gets_the_services_settings(url):
    config = {"shop": {"settings": {"custom_settings": {"greeting": "ahoy"}}}}
    shop = TestApp(service(chain(echo), name="shop", providers=[Greeter]), database_url=url, config=config, live=True)
    async with shop, harness.desk(url) as desk:
        assert "ahoy" in str(await harness.relay(desk, ["shop__greeting", {}]))
