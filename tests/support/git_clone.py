"""A user's git clone. It is async because a fake forge serves git from the test's event loop."""

import asyncio
import os


async def run_git(cwd, *args, actor="admin"):
    env = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_TERMINAL_PROMPT": "0"}
    config = [f"user.name={actor}", f"user.email={actor}@example.com", "maintenance.auto=false", "core.fsync=none"]
    options = [argument for setting in config for argument in ("-c", setting)]
    process = await asyncio.create_subprocess_exec(
        "git", *options, *args, cwd=cwd, env=env, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.PIPE
    )
    stdout, stderr = await process.communicate()
    assert process.returncode == 0, f"git {args[0]} failed: {stderr.decode()}"
    return stdout.decode().strip()


def write_files(directory, files):
    """Write `files` under `directory`. A value of None deletes the path, and text starting with `#!` is executable."""
    for name, text in files.items():
        path = directory / name
        if text is None:
            path.unlink()
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        if text.startswith("#!"):
            path.chmod(0o755)


class GitClone:
    def __init__(self, forge_driver, path):
        self.forge_driver, self.path = forge_driver, path

    async def run_git(self, *args, actor="admin"):
        return await run_git(self.path, *args, actor=actor)

    async def push_initial_commit(self, files, actor="admin"):
        """Push `files` as the first commit of main."""
        self.path.mkdir(parents=True, exist_ok=True)
        await self.run_git("init", "-q", "--template=", "-b", "main")
        sha = await self.commit_files(files, actor)
        await self.push_branch("main", actor)
        await self.forge_driver.wait_until_ready()
        return sha

    async def create_branch(self, name, base="main"):
        """Create or reset branch `name` from the forge's branch `base`, and check it out."""
        await self.run_git("fetch", "-q", self.forge_driver.get_remote_url("admin"), base)
        await self.run_git("checkout", "-q", "-B", name, "FETCH_HEAD")

    async def commit_files(self, files, actor, message="Change"):
        write_files(self.path, files)
        await self.run_git("add", "-A")
        await self.run_git("commit", "-q", "--allow-empty", "-m", message, actor=actor)
        return await self.run_git("rev-parse", "HEAD")

    async def push_branch(self, branch, actor, fork=False):
        await self.run_git(
            "push", "-q", "--force", self.forge_driver.get_remote_url(actor, fork), f"HEAD:refs/heads/{branch}"
        )
