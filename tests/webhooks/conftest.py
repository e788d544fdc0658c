import pytest

from tests.support.webhooks import Receiver


@pytest.fixture
async def receiver():
    async with Receiver() as started:
        yield started
