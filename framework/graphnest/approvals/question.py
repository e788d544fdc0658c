"""What is asked of a person, checked before it becomes a record."""

import json
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from graphnest.approvals.record import Record
from graphnest.approvals.settings import MAX_HOURS, ApprovalSettings
from graphnest.context import Caller, to_json
from graphnest.errors import Invalid, TooLarge

MAX_PAYLOAD_BYTES = 1 << 20
MAX_DEPTH = 100
MAX_APPROVERS = 50
MAX_NAME = 256
MAX_URL = 2000


@dataclass(frozen=True, slots=True, kw_only=True)
class Question:
    payload: Any = None
    approvers: Sequence[str] = ()
    approval_request_id: str | None = None
    approval_request_url: str | None = None
    expires_in_hours: float | None = None
    webhook: str | None = None

    def record(self, id: str, requester: Caller, settings: ApprovalSettings) -> Record:
        now, webhook = time.time(), self.webhook or settings.approval_webhook_url or ""
        hours = settings.approval_hours if self.expires_in_hours is None else self.expires_in_hours
        if not 0 < hours <= MAX_HOURS:
            raise Invalid("`expires_in_hours` must be above zero, and at most a year.")
        return Record(
            id=id,
            requester=requester,
            payload=encoded(self.payload),
            approvers=self._roles(),
            request_id=_name(self.approval_request_id, "`approval_request_id`") if self.approval_request_id else "",
            request_url=self._url(),
            webhook=webhook,
            created_at=now,
            expires_at=now + hours * 3600,
            check_at=now if webhook else None,
        )

    def _roles(self) -> list[str]:
        roles = [self.approvers] if isinstance(self.approvers, str) else list(dict.fromkeys(self.approvers))
        if len(roles) > MAX_APPROVERS:
            raise TooLarge(f"`approvers` may name {MAX_APPROVERS} roles.")
        return [_name(role, "A role in `approvers`") for role in roles]

    def _url(self) -> str:
        """Inboxes show it as a link, so no other scheme may get in."""
        url = self.approval_request_url or ""
        if url and not (url.startswith(("https://", "http://")) and url.isprintable() and len(url) <= MAX_URL):
            raise Invalid(f"`approval_request_url` must be an HTTP or HTTPS URL of up to {MAX_URL} characters.")
        return str(url)


def encoded(payload: Any) -> bytes:
    """One payload that is too deep to be read back would fail every page of the inbox that lists it."""
    with suppress(RecursionError):
        if len(data := to_json(payload)) > MAX_PAYLOAD_BYTES:
            raise TooLarge(f"An approval's payload may have {MAX_PAYLOAD_BYTES >> 20} MB.")
        if _depth(json.loads(data)) <= MAX_DEPTH:
            return data
    raise Invalid(f"An approval's payload may be nested {MAX_DEPTH} levels deep.")


def _depth(value: Any) -> int:
    if not isinstance(value, list | dict):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)


def _name(name: object, subject: str) -> str:
    if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME and name.isprintable()):
        raise Invalid(f"{subject} has 1 to {MAX_NAME} printable characters.")
    return str(name)
