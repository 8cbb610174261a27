"""A stateful fake GitLab, written from its documentation and source."""

from contextlib import asynccontextmanager

from tests.support.gitlab.driver import GitLabDriver
from tests.support.gitlab.state import FakeGitLab


@asynccontextmanager
async def open_gitlab_driver(tmp_path, *, signed=False, legacy=False):
    """Start a fake GitLab and yield its driver.

    With `signed`, webhooks have a Standard Webhooks signature. With `legacy`, approvals have no timestamp.
    """
    fake_gitlab = FakeGitLab(tmp_path / "gitlab", signed=signed, legacy=legacy)
    async with fake_gitlab.run_server():
        yield GitLabDriver(fake_gitlab)
