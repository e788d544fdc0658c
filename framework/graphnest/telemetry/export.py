"""Sends spans to an OTLP collector, if the standard variables name one. Only then is anything set up."""

import asyncio
from typing import TYPE_CHECKING, Self
from urllib.parse import unquote, urlsplit

from opentelemetry import trace

from graphnest.config import Environment, ServiceInfo
from graphnest.errors import StartupError

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.sampling import Sampler

_FLUSH_SECONDS = 3


class TraceExport:
    """A process has one tracer provider. If the program has set its own, that one gets the spans."""

    def __init__(self, environment: Environment, service: ServiceInfo) -> None:
        self._get, self._service = environment.get, service.name

    @property
    def is_tracing(self) -> bool:
        return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider)

    async def __aenter__(self) -> Self:
        if not self.is_tracing and (endpoint := self._endpoint()):
            trace.set_tracer_provider(self._new_provider(endpoint))
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        if flush := getattr(trace.get_tracer_provider(), "force_flush", None):
            await asyncio.to_thread(flush, _FLUSH_SECONDS * 1000)

    def _otlp(self, name: str) -> str | None:
        return self._get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or self._get(f"OTEL_EXPORTER_OTLP_{name}")

    def _endpoint(self) -> str | None:
        exporter, url = (self._get("OTEL_TRACES_EXPORTER") or "otlp").lower(), self._otlp("ENDPOINT")
        if not url or exporter == "none" or (self._get("OTEL_SDK_DISABLED") or "").lower() == "true":
            return None
        if exporter != "otlp" or self._otlp("PROTOCOL") not in (None, "http/protobuf"):
            raise StartupError(
                "Traces are exported as OTLP over HTTP. Unset `OTEL_TRACES_EXPORTER` and "
                "`OTEL_EXPORTER_OTLP_PROTOCOL`, or set a tracer provider of your own before the start."
            )
        if urlsplit(url).scheme not in ("http", "https"):
            raise StartupError("`OTEL_EXPORTER_OTLP_ENDPOINT` is an http:// or https:// URL, usually on port 4318.")
        return self._get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or f"{url.rstrip('/')}/v1/traces"

    def _new_provider(self, endpoint: str) -> "TracerProvider":
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
        from opentelemetry.util.re import parse_env_headers

        attributes = {"service.name": self._service, **self._resource_attributes()}
        provider = TracerProvider(self._sampler(), Resource.create(attributes), shutdown_on_exit=False)
        headers = parse_env_headers(self._otlp("HEADERS") or "", liberal=True)
        exporter = OTLPSpanExporter(
            endpoint, headers=headers, timeout=None if self._otlp("TIMEOUT") else _FLUSH_SECONDS
        )
        provider.add_span_processor(BatchSpanProcessor(exporter))
        return provider

    def _resource_attributes(self) -> dict[str, str]:
        pairs = (each.partition("=") for each in (self._get("OTEL_RESOURCE_ATTRIBUTES") or "").split(","))
        attributes = {name.strip(): unquote(value.strip()) for name, _, value in pairs if value}
        return attributes | ({"service.name": name} if (name := self._get("OTEL_SERVICE_NAME")) else {})

    def _sampler(self) -> "Sampler | None":
        """The SDK reads only the process's variables, and these may come from `.env`."""
        from opentelemetry.sdk.trace.sampling import ParentBased, TraceIdRatioBased

        name = (self._get("OTEL_TRACES_SAMPLER") or "").lower()
        shares = {"always_on": "1", "always_off": "0", "traceidratio": self._get("OTEL_TRACES_SAMPLER_ARG") or "1"}
        if (share := shares.get(name.removeprefix("parentbased_"))) is None:
            return None
        try:
            sampler = TraceIdRatioBased(float(share))
        except ValueError:
            raise StartupError("`OTEL_TRACES_SAMPLER_ARG` is a number between 0 and 1.") from None
        return ParentBased(sampler) if name.startswith("parentbased_") else sampler
