"""The shape of `config/tools.yaml`."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Self
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, field_validator, model_validator

from graphnest.config import ConfigDir
from graphnest.tools.allow import Names
from graphnest.tools.spec import ApprovalPolicy, ToolSpec

CREDENTIAL_NAME = re.compile(r"(^|[-_])(authorization|cookie|token|secret|password|key|apikey)$", re.IGNORECASE)


class ToolRules(BaseModel):
    """What the file says about a tool. It wins over the decorator and over the server's own hints."""

    tags: list[str] | None = None
    idempotent: bool | None = None
    needs_approval: bool | None = None
    approvers: list[str] | None = None
    timeout: PositiveFloat | None = None

    def applied_to(self, spec: ToolSpec) -> ToolSpec:
        approval = ApprovalPolicy(tuple(self.approvers)) if self.approvers else spec.approval
        if self.needs_approval is not None:
            approval = (approval or ApprovalPolicy()) if self.needs_approval else None
        return replace(
            spec,
            tags=spec.tags if self.tags is None else tuple(self.tags),
            idempotent=spec.idempotent if self.idempotent is None else self.idempotent,
            approval=approval,
            timeout=self.timeout or spec.timeout,
        )


def ruled(spec: ToolSpec, name: str, rules: Mapping[str, ToolRules]) -> ToolSpec:
    """`spec` under each rule whose key matches `name`: patterns in file order, and then the exact name."""
    for key in sorted(rules, key=lambda key: key == name):
        if name in Names(key):
            spec = rules[key].applied_to(spec)
    return spec


def unmatched(rules: Mapping[str, ToolRules], names: list[str]) -> list[str]:
    """The keys that match no tool. A misspelt one would leave a tool without its approval."""
    return [key for key in rules if not any(name in Names(key) for name in names)]


class ServerConfig(BaseModel):
    url: str | None = None
    headers: dict[str, str] = {}
    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str | None = None
    prefix: str = Field(default="", pattern=r"^[A-Za-z0-9_-]{0,32}$")
    tags: list[str] = []
    timeout: PositiveFloat | None = None
    connect_timeout: PositiveFloat = 10
    list_ttl: PositiveFloat = 60
    handshake: bool = False
    per_user: bool = False
    max_sessions: PositiveInt | None = None
    tools: dict[str, ToolRules] = {}

    @model_validator(mode="after")
    def _has_one_transport(self) -> Self:
        if (self.url is None) == (self.command is None):
            raise ValueError("give either `url` or `command`")
        if misplaced := self.model_fields_set & ({"args", "env", "cwd"} if self.url else {"headers"}):
            raise ValueError(f"`{min(misplaced)}` does not go with `{'url' if self.url else 'command'}`")
        return self

    @field_validator("url")
    @classmethod
    def _holds_no_password(cls, url: str | None) -> str | None:
        if url and "@" in urlsplit(url).netloc:
            raise ValueError("a credential does not belong in this file. Send it in a header, as `${env:NAME}`")
        return url

    @field_validator("headers", "env")
    @classmethod
    def _hold_no_credential(cls, values: dict[str, str]) -> dict[str, str]:
        for name, value in values.items():
            if CREDENTIAL_NAME.search(name) and "${" not in value:
                raise ValueError(f"`{name}` is a credential, so it does not belong in this file. Write `${{env:NAME}}`")
        return values


class ToolsConfig(BaseModel):
    """`tools` holds the rules for local tools."""

    servers: dict[str, ServerConfig] = {}
    tools: dict[str, ToolRules] = {}


def load_tools_config(directory: ConfigDir) -> ToolsConfig:
    return directory.load("tools", ToolsConfig)
