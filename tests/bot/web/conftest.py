import pytest

from bot.web import ledger_verification
from tests.support.web_harness import start_web_harness


@pytest.fixture
async def web_harness(request, tmp_path, monkeypatch):
    monkeypatch.setattr(ledger_verification, "PAGE_TIMEOUT_SECONDS", 60)
    async with start_web_harness(tmp_path, getattr(request, "param", "github")) as harness:
        yield harness
