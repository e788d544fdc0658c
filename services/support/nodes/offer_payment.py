"""The step that puts a payment button under the answer."""

from dataclasses import dataclass

from langchain_core.messages import ToolMessage
from langgraph.graph import MessagesState

from graphnest import Buttons
from services.support.bill import Bill
from services.support.callbacks import PAY
from services.support.history import last_turns

ORDER_TOOLS = ("orders__place_order", "orders__get_order")


@dataclass
class OfferPaymentNode:
    """The order and the amount come from `orders`, never from the model's words."""

    buttons: Buttons

    async def execute(self, state: MessagesState) -> None:
        """Offer the last unpaid order that this turn placed or looked up."""
        bills = [
            Bill.model_validate_json(message.text)
            for message in last_turns(state["messages"], 1)
            if isinstance(message, ToolMessage) and message.name in ORDER_TOOLS and message.status == "success"
        ]
        if bill := next((bill for bill in reversed(bills) if bill.status == "unpaid"), None):
            text = f"Pay {bill.amount} for order {bill.order_id}"
            await self.buttons.create(PAY, text=text, params={"order_id": bill.order_id})
