"""Read-only routes for operators and the console."""

from graphnest.di import module
from graphnest.http.insight.controller import InsightController


@module(controllers=[InsightController])
class InsightApiModule: ...
