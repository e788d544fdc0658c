import pytest

from graphnest.di import module


@pytest.fixture
def app():
    """Declares a module in one expression: `app(A, B, name="Billing", exports=[A])`."""

    def declare(*providers, name="App", **options):
        return module(providers=providers, **options)(type(name, (), {}))

    return declare
