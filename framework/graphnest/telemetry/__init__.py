"""Traces, metrics, logs and usage. Nothing leaves the machine unless it is configured to."""

from graphnest.telemetry.logs import JsonFormatter, TextFormatter, configure_logging
from graphnest.telemetry.metrics import Metrics

__all__ = ["JsonFormatter", "Metrics", "TextFormatter", "configure_logging"]
