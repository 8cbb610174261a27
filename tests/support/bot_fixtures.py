"""The `harness` fixture: a `BotHarness` on the test's forge and database."""

import os

import pytest

from tests.support.bot_harness import BotHarness


@pytest.fixture
def database_url(forge_driver, request):
    """A PostgreSQL URL for GitLab scenarios, and None (SQLite) for others. `DATABASE` selects one for all."""
    if os.environ.get("DATABASE", "postgresql" if forge_driver.name == "gitlab" else "sqlite") == "postgresql":
        return request.getfixturevalue("database_factory")()
    return None


@pytest.fixture
def harness_class():
    return BotHarness


@pytest.fixture
async def harness(harness_class, forge_driver, state_backend, database_url, tmp_path, aiohttp_server):
    bot_harness = harness_class(forge_driver, state_backend, tmp_path, aiohttp_server)
    if database_url:
        bot_harness.use_postgres(database_url)
    yield bot_harness
    try:
        if bot_harness.server:
            bot_harness.replay_gate_decisions()
    finally:
        await bot_harness.stop_bot()
    assert not bot_harness.logged_exceptions
    assert not getattr(getattr(forge_driver, "fake_forge", None), "quick_actions", None)
