"""`/health` and `/ready`."""

from typing import Literal

from fastapi import Response
from pydantic import Field

from graphnest.di import Injector, controller, get
from graphnest.http.lazy import LazyModel
from graphnest.http.responses import Json


class Check(LazyModel):
    ok: bool
    detail: str | None
    critical: bool


class Liveness(LazyModel):
    status: Literal["ok"] = Field(default="ok", examples=["ok"])


class Readiness(LazyModel):
    status: Literal["ok", "degraded", "unavailable"]
    checks: dict[str, Check] = Field(examples=[{"database": {"ok": True, "detail": "Reachable.", "critical": True}}])


@controller(public=True)
class HealthController:
    def __init__(self, injector: Injector) -> None:
        self._injector = injector

    @get("/health", tags=["Operations"])
    async def health(self) -> Liveness:
        """The process is alive."""
        return Liveness()

    @get("/ready", tags=["Operations"], response_model=Readiness, responses={503: {"model": Readiness}})
    async def ready(self) -> Response:
        """Every provider's health check. A failed critical one gives 503; any other, `degraded`."""
        found = await self._injector.health()
        checks = {name: Check(ok=each.ok, detail=each.detail, critical=each.critical) for name, each in found.items()}
        failed = [check for check in checks.values() if not check.ok]
        if any(check.critical for check in failed):
            return Json(Readiness(status="unavailable", checks=checks), 503, {"Retry-After": "1"})
        return Json(Readiness(status="degraded" if failed else "ok", checks=checks))
