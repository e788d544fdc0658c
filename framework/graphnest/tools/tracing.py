"""A call's span and its item in the run's timeline. Neither holds arguments or results."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

from langgraph.errors import GraphBubbleUp
from opentelemetry import trace

from graphnest.context import RunContext

_tracer = trace.get_tracer("graphnest.tools")


@dataclass(slots=True)
class Outcome:
    status: str = "cancelled"
    agent_id: str = ""


@contextmanager
def traced(run: RunContext, name: str, call_id: str | None) -> Iterator[Outcome]:
    """The block sets the outcome. A call that pauses is `waiting`."""
    at, started, outcome = round(time.time(), 3), time.perf_counter(), Outcome()
    span = _tracer.start_span(f"execute_tool {name}")
    try:
        with _entered(span):
            yield outcome
    except Exception as error:
        outcome.status = "waiting" if isinstance(error, GraphBubbleUp) else "error"
        raise
    finally:
        duration = round((time.perf_counter() - started) * 1000, 2)
        facts = {"name": name, "call_id": call_id, "agent_id": outcome.agent_id, "status": outcome.status}
        run.trace("tool", at=at, duration_ms=duration, **facts)
        _end(span, name, call_id, outcome)


def _entered(span: trace.Span) -> AbstractContextManager[object]:
    if not span.get_span_context().is_valid:  # Nothing traces.
        return nullcontext()
    return trace.use_span(span, record_exception=False, set_status_on_exception=False)


def _end(span: trace.Span, name: str, call_id: str | None, outcome: Outcome) -> None:
    if span.is_recording():
        span.set_attributes(
            {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, "gen_ai.tool.type": "function"}
        )
        if call_id:
            span.set_attribute("gen_ai.tool.call.id", call_id)
        if outcome.status == "error":
            span.set_attribute("error.type", "tool_error")
            span.set_status(trace.StatusCode.ERROR)
    span.end()
