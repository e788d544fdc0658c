from graphnest.di import module
from graphnest.http.insight.controller import InsightController


@module(controllers=[InsightController])
class InsightApiModule:
    """Read-only routes for operators and the console."""
