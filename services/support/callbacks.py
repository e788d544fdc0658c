"""What happens when a customer clicks a button."""

from dataclasses import dataclass

from graphnest import CallbackContext, CallbackPatch, CallbackResult, McpRuntimeClient, callback
from graphnest.tools import allow_tools
from services.support.bill import Bill

PAY = "pay"
PAY_TOOL = "orders__pay"


@dataclass
class PaymentCallbacks:
    tools: McpRuntimeClient

    @callback(PAY)
    async def pay(self, context: CallbackContext) -> CallbackResult:
        """A failure re-arms the button. That is safe even if the outcome is unknown, as an order is paid only once."""
        with allow_tools([PAY_TOOL], grant=True):  # The model is never given this tool.
            result = await self.tools.execute_tool(PAY_TOOL, context.params)
        if not result.success:
            return CallbackResult(success=False, error=f"The payment did not go through. {result.error}")
        bill = Bill.model_validate(result.data)
        receipt = f"Order {bill.order_id} is paid: {bill.amount}. Thank you!"
        return CallbackResult(success=True, message="Paid.", patch=CallbackPatch(text=receipt, disable_buttons=True))
