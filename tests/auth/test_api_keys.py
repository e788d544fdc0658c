"""Trusted back ends."""

from pathlib import Path

import pytest

from graphnest.auth import AuthRequest, AuthSettings
from graphnest.context.caller import OPERATOR, Caller
from graphnest.errors import Invalid, StartupError, Unauthenticated


@pytest.fixture
def identify(door, monkeypatch):
    monkeypatch.setenv("GRAPHNEST_API_KEYS", "old-key, new-key")
    return door()


async def test_any_key_alone_is_the_operator_in_either_header(identify):
    assert await identify(x_api_key="old-key", peer=None, host="shop.example") == OPERATOR
    assert await identify("new-key") == OPERATOR
    assert await identify(authorization="bearer  new-key") == OPERATOR


async def test_a_key_acts_for_a_user(identify):
    caller = await identify("old-key", x_user_id="u1", x_tenant_id="acme", x_roles="finance, ops,")
    assert caller == Caller("u1", "acme", ("finance", "ops"), trusted=True)


@pytest.mark.parametrize("key", ["", "old-ke", "old-keys", "OLD-KEY", "old-key,new-key", "clé\ud800"])
async def test_a_wrong_key_is_refused_even_on_loopback(identify, key):
    with pytest.raises(Unauthenticated, match="not valid"):
        await identify(key, x_api_key=key, x_user_id="u1")


async def test_identity_headers_are_no_credential(identify):
    with pytest.raises(Unauthenticated, match=r"required\. Send an API key"):
        await identify(x_user_id="u1", x_roles="admin")


@pytest.mark.parametrize("header", ["x_user_id", "x_tenant_id"])
@pytest.mark.parametrize("value", ["", "  ", "\xa0", "a\nb", "a\0", "u" * 257])
async def test_an_empty_or_unprintable_id_is_refused(identify, header, value):
    with pytest.raises(Invalid, match="1 to 256 printable"):
        await identify("old-key", **{header: value})


async def test_roles_are_bounded(identify):
    with pytest.raises(Invalid, match="X-Roles"):
        await identify("old-key", x_user_id="u1", x_roles="r," * 501)


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
async def test_an_accented_id_is_one_user_in_either_encoding(identify, encoding):
    assert (await identify("old-key", x_user_id="voilà".encode(encoding).decode("latin-1"))).user_id == "voilà"


async def test_keys_from_a_file_join_the_others(door):
    Path("keys").write_bytes(b"\xef\xbb\xbf# made at first start\r\nfirst\r\n\r\n second,third \r\n")
    identify = door(api_keys_file="keys", api_keys=["fourth"])
    assert {await identify(key) for key in ("first", "second", "third", "fourth")} == {OPERATOR}


@pytest.mark.parametrize("content", [None, "", "# none\n", "hunter2 hunter3"])
def test_an_unusable_key_file_stops_the_start(door, content):
    if content is not None:
        Path("keys").write_text(content)
    with pytest.raises(StartupError, match="GRAPHNEST_API_KEYS_FILE") as failure:
        door(api_keys_file="keys")
    assert "hunter" not in str(failure.value)


def test_keys_separated_by_spaces_stop_the_start(door, monkeypatch):
    monkeypatch.setenv("GRAPHNEST_API_KEYS", "hunter2 hunter3")
    with pytest.raises(StartupError, match=r"GRAPHNEST_API_KEYS.*separated by commas") as failure:
        door()
    assert "hunter" not in str(failure.value)


def test_printing_shows_no_credential():
    settings = AuthSettings(api_keys=["hunter2"], jwt_secret="hunter2" * 5)
    assert "hunter2" not in f"{settings!r} {AuthRequest({'x-api-key': 'hunter2'})!r}"
