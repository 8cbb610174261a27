"""Starts, polls and stops the demo's subprocesses and loopback servers."""

import os
import signal
import socket
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

TIMEOUT_SECONDS = 90
SHUTDOWN_TIMEOUT_SECONDS = 10
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

# Ignores proxy variables, which do not apply to loopback.
_direct_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class DemoError(Exception):
    """A process failed to start, or a step had an unexpected result."""


def find_free_port() -> int:
    with socket.socket() as probe_socket:
        probe_socket.bind(("127.0.0.1", 0))
        return int(probe_socket.getsockname()[1])


def wait_until[T](description: str, condition: Callable[[], T | None], timeout_seconds: float = TIMEOUT_SECONDS) -> T:
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise DemoError(f"Timed out after {timeout_seconds:g} s waiting for {description}.")
        time.sleep(0.05)
    return result


def send_http_request(
    method: str, url: str, body: bytes | None = None, headers: Mapping[str, str] | None = None
) -> tuple[int, bytes]:
    """Return the response's status and body. The status is 0 if the connection failed."""
    request = urllib.request.Request(url, body, dict(headers or {}), method=method)
    try:
        with _direct_opener.open(request, timeout=60) as response:
            return response.status, response.read()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read()
    except OSError as error:
        return 0, str(error).encode()


def run_command(name: str, argv: Sequence[str | Path], env: Mapping[str, str], cwd: Path) -> str:
    try:
        result = subprocess.run(
            argv, env=env, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise DemoError(f"{name} could not be run: {error}") from error
    if result.returncode:
        raise DemoError(f"{name} exited with {result.returncode}:\n{result.stdout}{result.stderr}".strip())
    return result.stdout.strip()


def read_log_tail(log_file: Path) -> str:
    return "\n".join(log_file.read_text(errors="replace").splitlines()[-20:])


@contextmanager
def run_server_process(
    name: str, argv: Sequence[str | Path], env: Mapping[str, str], log_file: Path, health_url: str
) -> Iterator[Callable[[], None]]:
    """Run `argv` for the duration of the block. Yield a function that raises `DemoError` if the server has exited."""

    def check_alive() -> None:
        if process.poll() is not None:
            raise DemoError(f"{name} exited with {process.returncode}:\n{read_log_tail(log_file)}")

    def is_healthy() -> bool:
        check_alive()
        return send_http_request("GET", health_url)[0] == 200

    with ExitStack() as exit_stack:
        with log_file.open("ab") as output, _defer_stop_signals():
            # In a new session the server does not receive Ctrl-C, so this process stops the servers in order.
            process = subprocess.Popen(
                argv,
                env=env,
                cwd=log_file.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            exit_stack.callback(_stop_process_group, process)
        wait_until(f"{name} to start", is_healthy)
        yield check_alive


@contextmanager
def _defer_stop_signals() -> Iterator[None]:
    """Defer stop signals until the block ends. A signal mask is unsuitable, because child processes inherit it."""
    received_signals: list[int] = []
    handlers = {
        signal_number: signal.signal(signal_number, lambda signal_number, _: received_signals.append(signal_number))
        for signal_number in STOP_SIGNALS
    }
    try:
        yield
    finally:
        for signal_number, handler in handlers.items():
            signal.signal(signal_number, handler)
        if received_signals:
            signal.raise_signal(received_signals[0])


def _stop_process_group(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        with suppress(subprocess.TimeoutExpired):
            process.wait(SHUTDOWN_TIMEOUT_SECONDS)
    finally:
        # Kill the rest of the process group. macOS raises PermissionError for a group of zombies.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
