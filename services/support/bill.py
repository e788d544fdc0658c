"""An order, as far as `support` needs to know it. Services share no code, only their tools' data."""

from pydantic import BaseModel


class Bill(BaseModel):
    order_id: str
    status: str
    total_cents: int

    @property
    def amount(self) -> str:
        dollars, cents = divmod(self.total_cents, 100)
        return f"${dollars:,}.{cents:02}"
