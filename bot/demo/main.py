"""Runs the demo from setup to cleanup, and prints its progress."""

import asyncio
import shutil
import signal
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rich.console import Console
from rich.text import Text

from bot.demo import gitea
from bot.demo.environment import TOFU_VERSION, USERS, BotProcess, create_infrastructure, create_repository, run_bot
from bot.demo.scenario import DemoScenario
from bot.demo.servers import STOP_SIGNALS, DemoError, read_log_tail
from bot.runner.process.toolchain import ToolUnavailableError, fetch_package


def run_demo(keep_running: bool) -> bool:
    """Run the demo and return whether every step passed. Delete everything except the cached programs on exit."""
    console = Console(highlight=False, markup=False)
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, _handle_stop_signal)
    with ExitStack() as exit_stack:
        try:
            _run_steps(console, exit_stack, keep_running)
        except (DemoError, ToolUnavailableError) as error:
            Console(stderr=True).out(f"The demo failed. {error}", highlight=False)
            return False
        except KeyboardInterrupt:
            Console(stderr=True).out("The demo was stopped before its end.", highlight=False)
            return False
        finally:
            _ignore_stop_signals()
    return True


def _handle_stop_signal(*_: object) -> None:
    _ignore_stop_signals()
    raise KeyboardInterrupt


def _ignore_stop_signals() -> None:
    """Ignore further stop signals, so that a second Ctrl-C cannot interrupt the cleanup."""
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, signal.SIG_IGN)


def _run_steps(console: Console, exit_stack: ExitStack, keep_running: bool) -> None:
    if not shutil.which("git"):
        raise DemoError("It needs git on PATH.")
    with _report_step(console, f"Fetch OpenTofu {TOFU_VERSION} and Gitea {gitea.VERSION}, unless they are cached"):
        tofu, gitea_program = _fetch_program("tofu", TOFU_VERSION), _fetch_program("gitea", gitea.VERSION)
    start_time = time.monotonic()
    temporary_directory = tempfile.TemporaryDirectory(prefix="wavegate-demo-", ignore_cleanup_errors=True)
    base_directory = Path(exit_stack.enter_context(temporary_directory)).resolve()
    with _report_step(console, "Start Gitea, with a repository of two roots: a network, and an app that reads its id"):
        server = exit_stack.enter_context(gitea.run_gitea(gitea_program, base_directory / "gitea"))
        infrastructure = create_infrastructure(base_directory, tofu)
        create_repository(server, infrastructure)
    with _report_step(console, "Start `wavegate serve`, with no wavegate.yml"):
        bot = exit_stack.enter_context(run_bot(base_directory, tofu, server, infrastructure))

    scenario = DemoScenario(server, infrastructure, bot)
    for title, step in scenario.list_steps():
        try:
            with _report_step(console, title):
                summary = step()
        except DemoError as error:
            raise DemoError(f"{error}\n\nThe end of the bot's log:\n{read_log_tail(bot.log_file)}") from error
        console.print(f"       {summary}", style="dim", soft_wrap=True)
    console.print(f"\nEvery step passed, in {time.monotonic() - start_time:.0f} s.", style="bold green")
    if keep_running:
        _wait_for_interrupt(console, scenario, server, bot)
    else:
        console.print("To look around afterwards, run `wavegate demo --keep`.")


def _fetch_program(name: str, version: str) -> Path:
    return asyncio.run(fetch_package(name, version)) / "bin" / name


@contextmanager
def _report_step(console: Console, title: str) -> Iterator[None]:
    start_time = time.monotonic()
    label = ("FAIL ", "bold red")
    try:
        with console.status(Text(title)):
            yield
        label = ("ok   ", "bold green")
    except KeyboardInterrupt:
        label = ("stop ", "bold yellow")
        raise
    finally:
        console.print(Text.assemble(label, title, (f" ({time.monotonic() - start_time:.1f} s)", "dim")), soft_wrap=True)


def _wait_for_interrupt(console: Console, scenario: DemoScenario, server: gitea.GiteaServer, bot: BotProcess) -> None:
    with suppress(KeyboardInterrupt):
        console.print(
            f"\nPull request  {scenario.pull_request_url}\n"
            f"Its page      {scenario.page_url}\n"
            f"Logins        {', '.join(USERS)}, and {gitea.OPERATOR}, who administers Gitea\n"
            f"Password      {server.password}\n"
            f"Wavegate      {bot.url} (sign in with Gitea)\n"
            f"Its log       {bot.log_file}\n\n"
            "Press Ctrl-C to stop and delete it all.",
            soft_wrap=True,
        )
        while True:
            bot.check_alive()
            time.sleep(0.5)
