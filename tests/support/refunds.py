"""A service whose every turn offers a button and waits for a manager."""

from langchain_core.messages import AIMessage

from graphnest import AbstractGraphBuilder
from graphnest.approvals import ApprovalClient
from graphnest.callbacks import Buttons, CallbackResult, callback
from tests.support.graphs import chain, service


class Refunds(AbstractGraphBuilder):
    version = "1.0.0"

    def __init__(self, approvals: ApprovalClient, buttons: Buttons):
        self.approvals, self.buttons = approvals, buttons

    @callback("remind")
    async def remind(self, context):
        return CallbackResult(True, "Reminded.")

    async def build_graph(self):
        async def refund(state):
            await self.buttons.create("remind", params={"order": 7})
            answer = await self.approvals.ask({"order": 7, "reason": state["messages"][-1].text}, approvers=["manager"])
            return {"messages": [AIMessage(answer.status)]}

        return chain(refund)


RefundsModule = service(Refunds)
