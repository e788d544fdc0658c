"""How webhooks are signed, where they may go, and how long they are retried."""

import base64
import re
from ipaddress import ip_network
from typing import Annotated

from pydantic import AfterValidator, Field, SecretStr

from graphnest.config import EnvSettings

MIN_KEY_BYTES = 16
_HOST_NAME = re.compile(r"([\w-]+\.)*[a-z][\w-]*", re.ASCII)


def _check_secret(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value().removeprefix("whsec_").rstrip("=")
    is_base64 = re.fullmatch(r"[A-Za-z0-9+/]+", text) and len(text) % 4 != 1
    if not is_base64 or len(base64.b64decode(text + "==")) < MIN_KEY_BYTES:
        raise ValueError(
            f"a secret is at least {MIN_KEY_BYTES} bytes in base64. Make one with `openssl rand -base64 32`"
        )
    return secret


def is_host_name(text: str) -> bool:
    return bool(_HOST_NAME.fullmatch(text))


def _check_host(entry: str) -> str:
    if not is_host_name(entry := entry.lower()):
        try:
            ip_network(entry)
        except ValueError:
            raise ValueError("each entry is a host name, an address or a network, with no scheme or port") from None
    return entry


class WebhookSettings(EnvSettings):
    webhook_secret: tuple[Annotated[SecretStr, AfterValidator(_check_secret)], ...] = ()
    webhook_allowed_hosts: tuple[Annotated[str, AfterValidator(_check_host)], ...] = ()
    webhook_follow_redirects: bool = False
    webhook_attempts: int = Field(default=10, ge=1, le=100)
    webhook_retry_seconds: float = Field(default=5, gt=0)
    webhook_timeout_seconds: float = Field(default=15, gt=0)
