"""Error handling in every adapter: rate limits, truncated responses and invalid tokens."""

import time
from email.utils import formatdate

import aiohttp
import pytest

from forges import rate_limit
from forges.errors import ForgeUnavailableError
from forges.gitea import Gitea
from forges.model import Thread, User
from tests.support.fault_server import TRUNCATED, start_fault_proxy


@pytest.fixture
async def adapter_and_server(forge_driver):
    """An adapter, and the `FaultServer` that receives its requests."""
    async with aiohttp.ClientSession() as session:
        if forge_driver.name != "gitea":
            yield forge_driver.create_adapter(session), forge_driver.fake_forge
            return
        async with start_fault_proxy(forge_driver.server.url) as proxy:
            token = forge_driver.server.tokens[forge_driver.bot_login]
            yield Gitea(session, url=proxy.url, token=token, webhook_secret="s"), proxy


async def test_rate_limit_blocks_all_requests_until_reset(forge_driver, adapter_and_server, monkeypatch):
    forge, server = adapter_and_server
    issue = await forge.create_issue(forge_driver.repo, "Title", "Body")
    for start_time, status in ((1e9, 429), (2e9, 503)):
        monkeypatch.setattr(rate_limit, "monotonic", lambda now=start_time: now)
        server.inject_fault("GET", status, headers={"Retry-After": "30"})
        with pytest.raises(ForgeUnavailableError, match=str(status)):
            await forge.list_comments(issue)
        server.calls.clear()
        monkeypatch.setattr(rate_limit, "monotonic", lambda now=start_time: now + 29)
        for call in (forge.post_comment(issue, "Early"), forge.list_open_pull_requests(forge_driver.repo)):
            with pytest.raises(ForgeUnavailableError, match=f"paused for 1 s.*{status}") as error_info:
                await call
            assert error_info.value.retry_after == 1
        assert server.calls == []
        monkeypatch.setattr(rate_limit, "monotonic", lambda now=start_time: now + 30)
        assert await forge.list_comments(issue) == []


async def test_truncated_list_and_invalid_token_raise_unavailable(forge_driver, adapter_and_server):
    forge, server = adapter_and_server
    server.inject_fault("GET .*/(comments|notes)", TRUNCATED)
    with pytest.raises(ForgeUnavailableError):
        await forge.list_comments(Thread(forge_driver.repo, "issue", 1))
    server.inject_fault("GET", 401, times=99)
    for call in (
        forge.get_permissions(forge_driver.repo, User(1, "admin")),
        forge.list_team_members(forge_driver.repo, "acme/platform"),
    ):
        with pytest.raises(ForgeUnavailableError):
            await call


def test_retry_after_accepts_seconds_or_date_capped_at_one_hour():
    expected_delays = {"7": 7, " 7 ": 7, "0": 1, "9" * 5000: 3600, formatdate(0): 1, "": None, "-1": None, "soon": None}
    assert {text: rate_limit.parse_retry_after({"Retry-After": text}) for text in expected_delays} == expected_delays
    future_date = formatdate(time.time() + 900, usegmt=True)
    assert rate_limit.parse_retry_after({"Retry-After": future_date}) == pytest.approx(900, abs=60)
