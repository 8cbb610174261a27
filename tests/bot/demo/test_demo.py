import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from bot.demo.environment import create_infrastructure
from bot.demo.gitea import BOT
from bot.demo.scenario import DemoScenario
from bot.demo.servers import DemoError, send_http_request
from tests.support.tools import get_program_path


@contextmanager
def start_demo(tmp_path, *options, **env):
    """Run `wavegate demo` outside the checkout, with `tmp_path` as its temporary directory."""
    with subprocess.Popen(
        [sys.executable, "-m", "bot", "demo", *options],
        cwd=tmp_path,
        env={**os.environ, "TMPDIR": str(tmp_path), "FORCE_COLOR": "", **env},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def read_until(process, text):
    output = ""
    for line in process.stdout:
        output += line
        if text in line:
            return output
    pytest.fail(f"The demo ended without {text!r}:\n{output}")


def test_demo_passes_and_keeps_running_until_sigint(tmp_path):
    unrelated_settings = {"WAVEGATE_REPOS": "other/*", "WAVEGATE_GITLAB_URL": "nonsense", "DATABASE_URL": "nonsense"}
    with start_demo(tmp_path, "--keep", **unrelated_settings) as process:
        output = read_until(process, "Press Ctrl-C")
        assert len(re.findall(r"^ok ", output, re.MULTILINE)) == 10
        assert "\x1b" not in output
        gitea, bot = re.findall(r"^(?:Pull request|Wavegate) +(http://[\d.:]+)", output, re.MULTILINE)
        health_urls = (f"{gitea}/api/healthz", f"{bot}/healthz")
        assert [send_http_request("GET", url)[0] for url in health_urls] == [200, 200]
        status, page = send_http_request("GET", re.search(r"^Its page +(\S+)", output, re.MULTILINE)[1])
        assert (status, b"Sign in with Gitea" in page) == (401, True)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0
    assert [send_http_request("GET", url)[0] for url in health_urls] == [0, 0]
    assert list(tmp_path.iterdir()) == []


def test_sigterm_during_demo_exits_1_and_cleans_up(tmp_path):
    with start_demo(tmp_path) as process:
        read_until(process, "Start Gitea")
        (config_file,) = tmp_path.glob("*/gitea/custom/conf/app.ini")
        gitea = re.search(r"ROOT_URL = (\S+)", config_file.read_text())[1]
        process.send_signal(signal.SIGTERM)
        read_until(process, "stopped before its end")
        process.send_signal(signal.SIGINT)
        assert process.wait() == 1
    assert send_http_request("GET", gitea)[0] == 0
    assert list(tmp_path.iterdir()) == []


def test_missing_git_is_reported(tmp_path):
    with start_demo(tmp_path, PATH=str(tmp_path)) as process:
        assert process.stdout.read() == "The demo failed. It needs git on PATH.\n"
        assert process.wait() == 1


def test_step_fails_when_terraform_state_contradicts_bot_comment(tmp_path):
    infrastructure = create_infrastructure(tmp_path, get_program_path("tofu"))
    gitea = SimpleNamespace(list_comments=lambda *_: [(1, BOT, "/wavegate approve wave 2 0123456789ab")])
    scenario = DemoScenario(gitea, infrastructure, bot=None)
    assert "still on the old network" in scenario.verify_second_wave_waits()
    state_file = infrastructure.get_state_file("app")
    state_file.write_text(state_file.read_text().replace(infrastructure.read_resource("app").input, "another-network"))
    with pytest.raises(DemoError, match="The state of app changed too early"):
        scenario.verify_second_wave_waits()
