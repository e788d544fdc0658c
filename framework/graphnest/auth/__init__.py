"""Turning a request's credentials into a `Caller`, whichever protocol carried them."""

from graphnest.auth.authenticator import Authenticator, AuthRequest
from graphnest.auth.default import auth_required, default_authenticator
from graphnest.auth.gatekeeper import Gatekeeper
from graphnest.auth.loopback import is_loopback
from graphnest.auth.settings import AuthSettings

__all__ = [
    "AuthRequest",
    "AuthSettings",
    "Authenticator",
    "Gatekeeper",
    "auth_required",
    "default_authenticator",
    "is_loopback",
]
