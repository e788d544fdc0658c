"""The telemetry's providers."""

from graphnest.di import module
from graphnest.telemetry.accounting import Accounting
from graphnest.telemetry.erasures import Erasures
from graphnest.telemetry.export import TraceExport
from graphnest.telemetry.metrics import Metrics
from graphnest.telemetry.run_traces import RunTraces
from graphnest.telemetry.settings import TelemetrySettings
from graphnest.telemetry.spans import RunSpans
from graphnest.telemetry.usage_reports import UsageReports

_SHARED = [Erasures, Metrics, RunTraces, UsageReports]


@module(providers=[*_SHARED, Accounting, RunSpans, TelemetrySettings, TraceExport], exports=_SHARED, is_global=True)
class TelemetryModule: ...
