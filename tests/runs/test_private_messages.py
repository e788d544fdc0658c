from langchain_core.messages import AIMessage
from langgraph.graph import MessagesState

from graphnest import Caller, GraphService
from graphnest.testing import TestApp
from tests.support.graphs import chain, service


class State(MessagesState):
    drafts: list


async def answer(state):
    return {"drafts": [AIMessage("private")], "messages": [AIMessage("public")]}


async def test_an_end_user_is_not_streamed_messages_from_other_keys_of_the_state():
    async with TestApp(service(chain(answer, state=State))) as app:
        events = [each async for each in app.get(GraphService).stream(Caller("ada"), message="hi")]
    assert [data["text"] for event, data in events if event == "token"] == ["public"]
