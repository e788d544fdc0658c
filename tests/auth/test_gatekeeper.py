"""Added token schemes and replaced authenticators."""

import pytest

from graphnest.auth import Authenticator, AuthRequest, AuthSettings, Gatekeeper, default_authenticator
from graphnest.auth.module import AuthModule
from graphnest.context.caller import OPERATOR, Caller
from graphnest.di import Injector, Provider
from graphnest.errors import StartupError, Unauthenticated


def gatekeeper(**settings):
    return Gatekeeper(default_authenticator(AuthSettings(**settings)))


async def verify_peer(token):
    if token != "peer.good":
        raise Unauthenticated("Unknown peer.")
    return Caller("u1")


async def test_a_scheme_has_the_last_word_on_its_own_tokens_only():
    keeper = gatekeeper(api_keys=["key"])
    keeper.accept("peer.", verify_peer)
    assert await keeper.identify(AuthRequest({"authorization": "Bearer peer.good"})) == Caller("u1")
    assert await keeper.identify(AuthRequest({"authorization": "Bearer key"})) == OPERATOR
    with pytest.raises(Unauthenticated, match="Unknown peer"):
        await keeper.identify(AuthRequest({"authorization": "Bearer peer.bad", "x-api-key": "key"}))


@pytest.mark.parametrize("prefix", ["", "pe", "peer.", "peer.v2."])
def test_prefixes_may_not_overlap(prefix):
    keeper = gatekeeper()
    keeper.accept("peer.", verify_peer)
    with pytest.raises(StartupError):
        keeper.accept(prefix, verify_peer)


class Forgetful:
    async def authenticate(self, request):
        return None


async def test_an_authenticator_that_returns_nothing_admits_nobody():
    with pytest.raises(TypeError, match="must return a `Caller`"):
        await Gatekeeper(Forgetful()).identify(AuthRequest({}))


def test_auth_is_off_only_for_the_loopback_default():
    assert not gatekeeper().auth_required
    assert gatekeeper(api_keys=["key"]).auth_required
    assert gatekeeper(jwt_secret="s" * 32).auth_required


async def test_the_module_reads_the_environment(monkeypatch):
    monkeypatch.setenv("GRAPHNEST_API_KEYS", "key")
    async with Injector(AuthModule) as injector:
        assert await injector.get(Gatekeeper).identify(AuthRequest({"x-api-key": "key"})) == OPERATOR


async def test_an_override_replaces_the_authenticator_and_counts_as_auth():
    class Guests:
        async def authenticate(self, request):
            return Caller("guest")

    async with Injector(AuthModule, overrides=[Provider(Authenticator, use_class=Guests)]) as injector:
        keeper = injector.get(Gatekeeper)
        assert keeper.auth_required
        assert await keeper.identify(AuthRequest({})) == Caller("guest")
