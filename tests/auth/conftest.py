import pytest

from graphnest.auth import AuthRequest, AuthSettings, Gatekeeper, default_authenticator


@pytest.fixture
def door():
    """`door(**settings)` gives a function that identifies a request. `x_user_id=` stands for `X-User-Id`."""

    def configure(**settings):
        gatekeeper = Gatekeeper(default_authenticator(AuthSettings(**settings)))

        async def identify(bearer=None, *, peer="127.0.0.1", host="localhost:8000", **named):
            headers = {"host": host} | {name.replace("_", "-"): value for name, value in named.items()}
            if bearer is not None:
                headers["authorization"] = f"Bearer {bearer}"
            return await gatekeeper.identify(AuthRequest(headers, peer))

        return identify

    return configure
