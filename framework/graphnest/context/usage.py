"""What a run spent."""

from typing import Any

import msgspec


class ModelUsage(msgspec.Struct, array_like=True):
    """`cost` is in US dollars, and None when the model has no known price."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None


class Usage(msgspec.Struct, array_like=True):
    """Tokens and cost by model id."""

    models: dict[str, ModelUsage] = {}

    def add(self, model_id: str, input_tokens: int, output_tokens: int, cost: float | None = None) -> None:
        spent = self.models.setdefault(model_id, ModelUsage())
        spent.calls += 1
        spent.input_tokens += input_tokens
        spent.output_tokens += output_tokens
        if cost is not None:
            spent.cost = (spent.cost or 0.0) + cost

    @property
    def total_tokens(self) -> int:
        return sum(spent.input_tokens + spent.output_tokens for spent in self.models.values())

    @property
    def cost(self) -> float | None:
        costs = [spent.cost for spent in self.models.values() if spent.cost is not None]
        return sum(costs) if costs else None

    def report(self) -> dict[str, Any]:
        """The `usage` of a reply."""
        return {
            "input_tokens": sum(spent.input_tokens for spent in self.models.values()),
            "output_tokens": sum(spent.output_tokens for spent in self.models.values()),
            "total_tokens": self.total_tokens,
            "cost": self.cost,
            "models": {model_id: msgspec.structs.asdict(spent) for model_id, spent in self.models.items()},
        }
