"""GitHub App authentication and error mapping."""

import asyncio
import time

import aiohttp
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from forges.errors import ForgeError, ForgeNotFoundError, ForgeRefusedError, ForgeUnavailableError
from forges.github import client
from forges.model import CommitStatus
from tests.support.github import open_github_driver
from tests.support.github.queries import get_user
from tests.support.github.server import encode_pem

CREATE_TOKEN_REQUEST = "POST .*/access_tokens"


def test_etag_cache_evicts_least_recently_read_entry():
    cache = client.ETagCache(2)
    cache["sweep"] = cache["single"] = ("etag", None, {}, None)
    assert cache["sweep"]
    cache["new"] = ("etag", None, {}, None)
    assert set(cache) == {"sweep", "new"}


class TestAuthentication:
    async def test_concurrent_requests_share_one_token(self, forge, repo, fake_github):
        await asyncio.gather(*(forge.get_repository(repo) for _ in range(8)))
        assert len(fake_github.find_calls(CREATE_TOKEN_REQUEST)) == 1

    async def test_token_is_renewed_before_expiry(self, forge, repo, fake_github):
        fake_github.clock.advance_time(-55 * 60)
        await forge.get_repository(repo)
        fake_github.clock.advance_time(55 * 60)
        for _ in range(2):
            await forge.get_repository(repo)
        assert len(fake_github.find_calls(CREATE_TOKEN_REQUEST)) == 2
        assert 401 not in [call.status for call in fake_github.calls]

    async def test_rejected_token_is_refreshed_and_write_happens_once(
        self, adapter_harness, forge_driver, forge, repo, fake_github
    ):
        number, _ = await adapter_harness.propose_change()
        await forge.get_repository(repo)
        fake_github.clock.advance_time(3600)
        await forge.post_comment(adapter_harness.get_thread(number), "Once")
        assert [call.status for call in fake_github.find_calls("POST .*/comments")] == [401, 201]
        assert len(await forge_driver.list_comments(adapter_harness.get_thread(number))) == 1

    async def test_repeated_401_raises_after_one_token_refresh(self, forge, repo, fake_github):
        fake_github.inject_fault("GET .*/infra$", 401, times=9)
        with pytest.raises(ForgeUnavailableError):
            await forge.get_repository(repo)
        assert len(fake_github.find_calls(CREATE_TOKEN_REQUEST)) == 2

    async def test_adapter_recovers_after_app_is_reinstalled(self, adapter_harness, forge, repo, fake_github):
        await forge.get_repository(repo)
        fake_github.installation, fake_github.tokens = None, {}
        assert await forge.list_repositories() == []
        assert (await forge.get_bot_user()).login == "wavegate[bot]"
        for call in (forge.get_repository(repo), forge.get_permissions(repo, get_user(adapter_harness, "admin"))):
            with pytest.raises(ForgeNotFoundError, match="App is not installed"):
                await call
        fake_github.installation = 77
        assert (await forge.get_repository(repo)).name == repo

    async def test_suspended_installation_is_excluded(self, forge, repo, fake_github):
        fake_github.suspended = True
        assert await forge.list_repositories() == []
        with pytest.raises(ForgeRefusedError, match="suspended"):
            await forge.get_repository(repo)

    async def test_invalid_app_id_or_key_raises_refused(self, adapter_harness, forge_driver):
        async with aiohttp.ClientSession() as session:
            for invalid_setting in (
                {"app_id": "1"},
                {"private_key": encode_pem(rsa.generate_private_key(65537, 2048))},
            ):
                with pytest.raises(ForgeRefusedError, match="401"):
                    await forge_driver.create_adapter(session, **invalid_setting).get_bot_user()

    async def test_git_token_is_read_only_and_refreshed_after_revocation(
        self, adapter_harness, forge, repo, clone, fake_github
    ):
        first_access = await forge.get_git_access(repo)
        assert await forge.get_git_access(repo) == first_access
        fake_github.tokens.clear()
        access = await forge.get_git_access(repo)
        url = fake_github.build_git_url(repo, access.username, access.password)
        assert adapter_harness.base_sha in await clone.run_git("ls-remote", url)
        with pytest.raises(AssertionError, match="403"):
            await clone.run_git("push", url, "HEAD:refs/heads/new")


class TestFailures:
    @pytest.mark.parametrize(
        ("status", "headers", "message", "expected_delay"),
        [
            (429, {"Retry-After": "7"}, "Slow down", 7),
            (429, {}, "Slow down", 60),
            (403, {"Retry-After": "9", "X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1"}, "No", 9),
            (403, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1"}, "No", 1),
            (403, {"X-RateLimit-Remaining": "4000"}, "You have exceeded a secondary rate limit.", 60),
            (422, {}, "was submitted too quickly", 60),
            (500, {}, "Oops", None),
            (503, {"Retry-After": "3"}, "Maintenance", 3),
        ],
    )
    async def test_rate_limits_and_outages_set_retry_after(
        self, forge, repo, fake_github, status, headers, message, expected_delay
    ):
        fake_github.inject_fault("GET .*/infra$", status, headers=headers, body={"message": message})
        with pytest.raises(ForgeUnavailableError, match=message) as error_info:
            await forge.get_repository(repo)
        assert error_info.value.retry_after == expected_delay
        assert len(fake_github.find_calls("GET .*/infra$")) == 1

    async def test_exhausted_rate_limit_lasts_until_reset(self, forge, repo, fake_github):
        reset_time = int(time.time()) + 3000
        fake_github.inject_fault(
            CREATE_TOKEN_REQUEST, 403, headers={"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(reset_time)}
        )
        with pytest.raises(ForgeUnavailableError) as error_info:
            await forge.get_repository(repo)
        assert error_info.value.retry_after == pytest.approx(3000, rel=0.1)

    async def test_unexpected_responses_raise_instead_of_returning_empty_list(self, forge, repo, fake_github):
        for status, body, expected in [
            (520, "<html>Origin error</html>", ForgeUnavailableError),
            (403, {"message": "Resource not accessible by integration"}, ForgeRefusedError),
            (422, "<html>", ForgeRefusedError),
            (422, {"message": "No", "errors": "A string"}, ForgeRefusedError),
            (410, {"message": "Issues are disabled for this repo"}, ForgeRefusedError),
            (410, {"message": "This issue was deleted"}, ForgeNotFoundError),
            (304, {}, ForgeError),
            (200, "<html>Sign in</html>", ForgeError),
            (200, "", ForgeError),
            (200, {}, ForgeError),
            (200, [{"number": "secret"}], ForgeError),
        ]:
            fake_github.inject_fault("GET .*/pulls", status, body=body)
            with pytest.raises(ForgeError) as error_info:
                await forge.list_open_pull_requests(repo)
            assert error_info.type is expected
            assert "secret" not in str(error_info.value)

    @pytest.mark.parametrize("status", [502, None])
    async def test_post_with_lost_response_is_not_retried(
        self, adapter_harness, forge_driver, forge, fake_github, status
    ):
        number, _ = await adapter_harness.propose_change()
        fake_github.inject_fault("POST .*/comments", status, after_effect=True)
        with pytest.raises(ForgeUnavailableError) as error_info:
            await forge.post_comment(adapter_harness.get_thread(number), "Once")
        assert len(await forge_driver.list_comments(adapter_harness.get_thread(number))) == 1
        assert "ghs_" not in repr(error_info.value)

    async def test_unresponsive_server_times_out(self, adapter_harness, forge_driver, monkeypatch):
        monkeypatch.setattr(client, "TIMEOUT", aiohttp.ClientTimeout(total=0.05))

        async def handle_connection(reader, writer):
            await reader.read()
            writer.close()

        async with (
            await asyncio.start_server(handle_connection, "127.0.0.1", 0) as server,
            aiohttp.ClientSession() as session,
        ):
            forge = forge_driver.create_adapter(session, url=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
            with pytest.raises(ForgeUnavailableError, match="TimeoutError"):
                await forge.get_bot_user()

    async def test_redirected_write_raises_refused(self, adapter_harness, forge, repo, fake_github):
        fake_github.inject_fault("POST .*/statuses", 301, headers={"Location": f"{fake_github.api_url}/repos/{repo}"})
        with pytest.raises(ForgeRefusedError, match="301"):
            await forge.set_status(repo, adapter_harness.base_sha, CommitStatus("plan", "success", "Done"))

    async def test_pagination_link_to_another_origin_is_not_followed(self, forge, repo, fake_github, tmp_path):
        async with open_github_driver(tmp_path / "other") as other_driver:
            fake_github.inject_fault(
                "GET .*/pulls", 200, body=[], headers={"Link": f'<{other_driver.fake_forge.api_url}/app>; rel="next"'}
            )
            with pytest.raises(ForgeError, match="not the configured URL"):
                await forge.list_open_pull_requests(repo)
            assert other_driver.fake_forge.calls == []

    async def test_unbounded_pagination_raises_refused(self, forge, repo, fake_github):
        self_link_header = {"Link": f'<{fake_github.api_url}/repos/{repo}/pulls>; rel="next"'}
        fake_github.inject_fault("GET .*/pulls", 200, times=1000, body=[], headers=self_link_header)
        with pytest.raises(ForgeRefusedError, match="20,000"):
            await forge.list_open_pull_requests(repo)

    async def test_graphql_rate_limit_raises_instead_of_returning_no_user(
        self, adapter_harness, forge, repo, fake_github
    ):
        await forge.get_commit(repo, adapter_harness.base_sha)
        fake_github.inject_fault(
            "POST /api/graphql", 200, body={"errors": [{"type": "RATE_LIMITED", "message": "Spent"}]}
        )
        with pytest.raises(ForgeUnavailableError, match="Spent") as error_info:
            await forge.find_user_by_email(repo, "admin@example.com")
        assert error_info.value.retry_after == 60

    async def test_rate_limit_is_scoped_to_one_installation(self, forge, repo, fake_github):
        fake_github.inject_fault("GET .*/infra$", 429)
        for name, error in (
            (repo, ForgeUnavailableError),
            ("ACME/other", ForgeUnavailableError),
            ("others/infra", ForgeNotFoundError),
        ):
            with pytest.raises(error):
                await forge.get_repository(name)
        assert not fake_github.find_calls("ACME")
