"""A service with no auth configured. The addresses here are only text in a request: nothing connects to them."""

import pytest

from graphnest.context.caller import OPERATOR, Caller
from graphnest.errors import Forbidden, Invalid, StartupError


@pytest.mark.parametrize("peer", ["127.0.0.1", "127.0.0.2", "::1", "::ffff:127.0.0.1"])
@pytest.mark.parametrize("host", ["LOCALHOST", "app.localhost:8000", "127.0.0.1:8000", "[::1]:8000"])
async def test_a_local_program_is_the_operator(door, peer, host):
    assert await door()("a-placeholder-key", peer=peer, host=host) == OPERATOR


async def test_a_local_program_may_act_for_a_user(door):
    assert await door()(x_user_id="u1") == Caller("u1", trusted=True)
    with pytest.raises(Invalid):
        await door()(x_user_id="")


@pytest.mark.parametrize(
    "request_",
    [
        {"peer": "192.0.2.1"},
        {"peer": "::ffff:192.0.2.1"},
        {"peer": None},
        {"host": ""},
        {"host": "shop.example"},
        {"host": "localhost.shop.example"},
        {"host": "notlocalhost"},
        {"host": "127.0.0.1.shop.example"},
        {"host": "shop.example@localhost"},
        {"origin": "https://shop.example"},
        {"origin": "http://localhost:3000"},
        {"origin": "null"},
        {"x_forwarded_for": "127.0.0.1"},
        {"forwarded": "for=192.0.2.1"},
    ],
    ids=str,
)
async def test_anything_foreign_is_refused_with_the_fix(door, request_):
    with pytest.raises(Forbidden, match="GRAPHNEST_"):
        await door()(**request_)


async def test_its_own_pages_and_listed_origins_are_served(door, monkeypatch):
    monkeypatch.setenv("GRAPHNEST_CORS_ORIGINS", "http://localhost:3000/, https://Shop.example:443")
    for origin in ("http://localhost:8000", "http://localhost:3000", "https://shop.example"):
        assert await door()(origin=origin) == OPERATOR


@pytest.mark.parametrize("origin", ["*", "localhost:3000", "https://shop.example/chat", "https://*.example"])
def test_an_origin_that_is_unsafe_or_can_never_match_stops_the_start(door, origin):
    with pytest.raises(StartupError, match="GRAPHNEST_CORS_ORIGINS"):
        door(cors_origins=[origin])
