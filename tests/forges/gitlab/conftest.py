import pytest

from tests.support.gitlab import open_gitlab_driver


@pytest.fixture
async def forge_driver(request, tmp_path):
    """Indirect parametrization supplies the keyword arguments of `open_gitlab_driver`."""
    async with open_gitlab_driver(tmp_path, **getattr(request, "param", {})) as driver:
        yield driver


@pytest.fixture
def fake_gitlab(forge_driver):
    return forge_driver.fake_forge
