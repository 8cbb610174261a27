"""The result of one `wavegate doctor` check."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class CheckResult:
    check: str
    state: Literal["ok", "warning", "failure"]
    message: str
    fix: str | None = None
    subject: str | None = None
    """A forge, or `forge:owner/name`. None for the server itself."""


def create_success(check: str, message: str) -> CheckResult:
    return CheckResult(check, "ok", message)


def create_warning(check: str, message: str, fix: str) -> CheckResult:
    return CheckResult(check, "warning", message, fix)


def create_failure(check: str, message: str, fix: str) -> CheckResult:
    return CheckResult(check, "failure", message, fix)
