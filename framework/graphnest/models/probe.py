"""Whether a model can be used, for `graphnest check`."""

import asyncio
from dataclasses import dataclass

from langchain_core.messages import HumanMessage

from graphnest.errors import GraphnestError
from graphnest.models.endpoint import Endpoint
from graphnest.models.factory import ModelFactory
from graphnest.models.failures import is_connection_error, is_timeout, status_of

PROBE_SECONDS = 20
_LISTS_MODELS = ("openai", "openrouter", "anthropic")


@dataclass(frozen=True)
class Probe:
    """`reachable` and `key_accepted` are None where the probe could not tell. `detail` is a sentence for people."""

    model_id: str
    ok: bool
    reachable: bool | None
    key_accepted: bool | None
    detail: str


async def probe(factory: ModelFactory, endpoint: Endpoint) -> Probe:
    if endpoint.lacks_key:
        return Probe(endpoint.model_id, False, None, None, endpoint.missing_key().message)
    try:
        # A local model may have to be downloaded first.
        async with asyncio.timeout(None if endpoint.spec.provider == "local" else PROBE_SECONDS):
            await _smallest_call(factory, endpoint)
    except Exception as error:
        return _failed(endpoint, error)
    return Probe(endpoint.model_id, True, True, True, f"The model `{endpoint.model_id}` is reachable.")


async def _smallest_call(factory: ModelFactory, endpoint: Endpoint) -> None:
    """It is made once, past the limiter and the fallbacks, which would hide the answer."""
    model_id, spec = endpoint.model_id, endpoint.spec
    if spec.kind == "embedding":
        await factory.retrieval(model_id).embed(["ping"], is_query=True)
    elif spec.kind == "rerank":
        await factory.retrieval(model_id).score("ping", ["pong"])
    elif spec.provider in _LISTS_MODELS:
        await factory.retrieval(model_id).list_models()
    else:
        await factory.chat(model_id, None, 16).chain.links[0].backend.complete([HumanMessage("Say OK.")], {})


def _failed(endpoint: Endpoint, error: Exception) -> Probe:
    status = None if isinstance(error, GraphnestError) else status_of(error)
    reachable = True if status else False if is_timeout(error) or is_connection_error(error) else None
    accepted = False if status in (401, 403) else None
    return Probe(endpoint.model_id, False, reachable, accepted, str(endpoint.explain(error)))
