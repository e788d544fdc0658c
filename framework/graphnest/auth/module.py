"""Auth as a module. Override `Authenticator` to replace how callers are recognised."""

from graphnest.auth.authenticator import Authenticator
from graphnest.auth.default import default_authenticator
from graphnest.auth.gatekeeper import Gatekeeper
from graphnest.auth.settings import AuthSettings
from graphnest.di import Provider, module


@module(
    providers=[AuthSettings, Provider(Authenticator, use_factory=default_authenticator), Gatekeeper],
    exports=[AuthSettings, Authenticator, Gatekeeper],
    is_global=True,
)
class AuthModule:
    pass
