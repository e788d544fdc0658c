"""What a call cost, from the catalog's price or from the table that ships with genai-prices."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from graphnest.models.catalog import Price
from graphnest.models.endpoint import Endpoint


class Spent(NamedTuple):
    """Cached tokens are part of `input_tokens`. `estimated` marks counts that the provider did not give."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    estimated: bool = False


Pricing = Callable[[Spent], float]


def pricing_for(endpoint: Endpoint) -> Pricing | None:
    """None if the price is unknown. It may import a large table, so call it from a worker thread."""
    if endpoint.spec.price:
        return partial(_at_price, endpoint.spec.price)
    is_own_server = endpoint.spec.provider == "local" or (endpoint.spec.base_url or "").startswith("http://")
    # Rerank is mostly billed by the search, which the table would price at nothing.
    return None if is_own_server or endpoint.lacks_key or endpoint.spec.kind == "rerank" else _listed(endpoint)


def _at_price(price: Price, spent: Spent) -> float:
    cached = spent.cache_read_tokens
    cached_price = price.input if price.cached_input is None else price.cached_input
    tokens = (spent.input_tokens - cached) * price.input + cached * cached_price + spent.output_tokens * price.output
    return price.call + tokens / 1e6


def _listed(endpoint: Endpoint) -> Pricing | None:
    from genai_prices import Usage, calc_price

    def cost(spent: Spent) -> float:
        read = min(spent.cache_read_tokens, spent.input_tokens)
        usage = Usage(
            input_tokens=spent.input_tokens,
            output_tokens=spent.output_tokens,
            cache_read_tokens=read,
            cache_write_tokens=min(spent.cache_write_tokens, spent.input_tokens - read),
        )
        if spec.base_url:
            return float(calc_price(usage, spec.model, provider_api_url=spec.base_url).total_price)
        return float(calc_price(usage, spec.model, provider_id=spec.provider).total_price)

    spec = endpoint.spec
    try:
        cost(Spent())
    except LookupError:
        return None
    return cost
