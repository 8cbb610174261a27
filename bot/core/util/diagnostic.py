"""An error message with its source location."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Diagnostic:
    message: str
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        location = ":".join(str(part) for part in (self.file, self.line) if part)
        return f"{location}: {self.message}" if location else self.message
