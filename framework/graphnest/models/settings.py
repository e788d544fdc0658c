"""A service's choices about models: from variables, and from `for_root(ai_config=...)`."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from graphnest.config import EnvSettings
from graphnest.models.catalog import Catalog, ModelSpec, Retry

_RETRY = Retry()
_MODEL_FIELDS = {"provider", "base_url", "api_key_env", "temperature", "max_tokens"}


class ModelsSettings(EnvSettings):
    offline_model: bool = False
    run_max_tokens: int | None = Field(default=None, gt=0)
    run_max_cost: float | None = Field(default=None, gt=0)
    model_catalog_seconds: float = Field(default=60, ge=0)


class AIConfig(BaseModel):
    """The service's default chat model, and how all its models retry.

    `model` is an id in the catalog, or else a model of `provider` (OpenAI if unset) that needs no catalog entry.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    provider: str | None = None
    model: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    enable_rate_limit_retry: bool = _RETRY.enabled
    rate_limit_max_retries: int = _RETRY.max_retries
    rate_limit_base_delay: float = _RETRY.base_delay
    rate_limit_max_delay: float = _RETRY.max_delay
    rate_limit_jitter_factor: float = _RETRY.jitter_factor
    rate_limit_circuit_breaker_threshold: int = _RETRY.circuit_breaker_threshold
    rate_limit_circuit_breaker_timeout: float = _RETRY.circuit_breaker_timeout

    def retry(self, own: Retry = _RETRY) -> Retry:
        """These retry settings, under those that a model sets for itself."""
        values = {name: getattr(self, f"rate_limit_{name}") for name in Retry.model_fields if name != "enabled"}
        return Retry(**{"enabled": self.enable_rate_limit_retry, **values, **own.model_dump(exclude_unset=True)})

    def applied_to(self, catalog: Catalog) -> Catalog:
        """The catalog with this model in it, as the default."""
        if self.model is None:
            return catalog
        listed = catalog.models.get(self.model)
        is_same = listed and self.provider in (None, listed.provider) and self.base_url in (None, listed.base_url)
        base = listed.model_dump(exclude_unset=True) if listed and is_same else {"provider": "openai"}
        spec = ModelSpec(**{"model": self.model, **base, **self.model_dump(include=_MODEL_FIELDS, exclude_none=True)})
        return Catalog(**{**dict(catalog), "models": {**catalog.models, self.model: spec}, "default": self.model})

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if self.model is None and (given := self.model_dump(include=_MODEL_FIELDS, exclude_none=True)):
            raise ValueError(f"`{min(given)}` needs a `model`")
        self.retry()
        self.applied_to(Catalog())
        return self
