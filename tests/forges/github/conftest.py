import pytest

from tests.support.github import open_github_driver


@pytest.fixture
async def forge_driver(tmp_path):
    async with open_github_driver(tmp_path) as driver:
        yield driver


@pytest.fixture
def fake_github(forge_driver):
    return forge_driver.fake_forge
