import pytest

from tests.discovery import harness


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/shared.db"


@pytest.fixture
async def shop(url):
    async with harness.shop(url) as app:
        yield app


@pytest.fixture
async def desk(url, shop):
    async with harness.desk(url) as app:
        yield app
