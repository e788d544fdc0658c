"""End users' tokens, signed with a shared secret."""

import time
from types import SimpleNamespace

import jwt
import pytest

from graphnest.context.caller import OPERATOR, Caller
from graphnest.errors import StartupError, Unauthenticated

SECRET = "s" * 64
STRICT = {"jwt_secret": SECRET, "jwt_issuer": "login", "jwt_audience": ["support", "orders"]}


def token(key=SECRET, algorithm="HS256", **changes):
    claims = {"sub": "u1", "exp": time.time() + 600, "iss": "login", "aud": "orders"} | changes
    return jwt.encode({name: value for name, value in claims.items() if value is not None}, key, algorithm)


async def test_a_token_is_an_untrusted_user_whatever_the_headers_say(door):
    bearer = token(tenant_id="acme", roles=["finance"], scope="settings:write state:write", trusted=True)
    caller = await door(**STRICT)(bearer, x_user_id="u2", x_tenant_id="other", x_roles="admin")
    assert caller == Caller("u1", "acme", ("finance",), ("settings:write", "state:write"))


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"exp": 1}, "expired"),
        ({"exp": None}, "no `exp`"),
        ({"exp": float("inf")}, "not a valid JWT"),
        ({"exp": [1]}, "not a valid JWT"),
        ({"nbf": 2**40}, "not valid yet"),
        ({"iss": "log"}, "issuer"),
        ({"iss": None}, "no `iss`"),
        ({"aud": "billing"}, "audience"),
        ({"aud": None}, "no `aud`"),
        ({"key": "x" * 64}, "signature"),
        ({"algorithm": "HS512"}, "signed with HS256"),
        ({"algorithm": "none", "key": None}, "signed with HS256"),
        ({"sub": None}, "`sub`"),
        ({"sub": ""}, "`sub`"),
        ({"sub": True}, "`sub`"),
        ({"tenant_id": {"$ne": ""}}, "`tenant_id`"),
        ({"roles": [["admin"]]}, "`roles`"),
        ({"padding": "x" * 40_000}, "longer than"),
    ],
)
async def test_a_bad_token_is_refused_with_the_reason(door, changes, reason):
    with pytest.raises(Unauthenticated, match=reason):
        await door(**STRICT)(token(**changes))


@pytest.mark.parametrize("text", ["..", "a.b.c", "é.\ud800.c", "W10.e30.", "eyJhbGciOltdfQ.e30.", "no-dots"])
async def test_text_that_is_no_token_is_refused(door, text):
    with pytest.raises(Unauthenticated):
        await door(**STRICT)(text)


async def test_a_token_for_an_audience_is_refused_until_that_audience_is_configured(door):
    identify = door(jwt_secret=SECRET)
    assert await identify(token(aud=None)) == Caller("u1")
    with pytest.raises(Unauthenticated, match="GRAPHNEST_JWT_AUDIENCE"):
        await identify(token())


async def test_an_issuer_whose_clock_is_a_little_ahead_is_tolerated(door):
    assert await door(**STRICT)(token(iat=time.time() + 10, nbf=time.time() + 10)) == Caller("u1")


async def test_a_remembered_token_still_expires(door, monkeypatch):
    expiry = int(time.time()) + 600
    clock = SimpleNamespace(time=lambda: expiry - 1)
    monkeypatch.setattr("graphnest.auth.tokens.time", clock)
    identify, bearer = door(**STRICT), token(exp=expiry)
    assert await identify(bearer) is await identify(bearer)
    clock.time = lambda: expiry
    with pytest.raises(Unauthenticated, match="expired"):
        await identify(bearer)


async def test_claims_may_have_other_names_and_a_named_tenant_is_required(door):
    names = {"jwt_user_claim": "uid", "jwt_tenant_claim": "https://shop.example/org", "jwt_roles_claim": "realm.roles"}
    identify = door(**STRICT, **names, jwt_scopes_claim="permissions")
    claims = {"uid": 42, "realm": {"roles": ["ops"]}, "permissions": ["state:write"], "scope": "settings:write"}
    caller = await identify(token(**claims, **{"https://shop.example/org": "acme"}))
    assert caller == Caller("42", "acme", ("ops",), ("state:write",))
    with pytest.raises(Unauthenticated, match="org"):
        await identify(token(**claims))


async def test_a_token_beside_a_key_never_yields_the_operator(door):
    identify = door(**STRICT, api_keys=["key"])
    assert await identify(token(), x_api_key="key") == Caller("u1")
    assert await identify(token(), x_api_key="meant-for-another-service") == Caller("u1")
    assert await identify(token(), x_api_key="key", x_user_id="u2") == Caller("u2", trusted=True)
    assert await identify("placeholder", x_api_key="key") == OPERATOR
    with pytest.raises(Unauthenticated):
        await identify(token(exp=1), x_api_key="key")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"jwt_secret": "hunter2"}, "at least 32 bytes"),
        ({"jwt_secret": "hunter2" * 5, "jwt_algorithms": ["HS512"]}, "at least 64 bytes"),
        ({"jwt_secret": "-----BEGIN PUBLIC KEY-----" + "hunter2" * 5}, "PEM key"),
        ({"jwt_secret": SECRET, "jwt_algorithms": ["none"]}, "GRAPHNEST_JWT_ALGORITHMS"),
        ({"jwt_secret": SECRET, "jwt_algorithms": ["RS256"]}, "needs `GRAPHNEST_JWKS_URL`"),
        ({"jwt_issuer": "login"}, "neither"),
        ({"jwks_url": "login/keys?hunter2"}, "GRAPHNEST_JWKS_URL"),
    ],
)
def test_unsafe_or_incomplete_settings_stop_the_start(door, settings, message):
    with pytest.raises(StartupError, match=message) as failure:
        door(**settings)
    assert "hunter2" not in str(failure.value)
