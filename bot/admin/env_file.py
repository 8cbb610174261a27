"""Reads and writes the env file. Values are written unquoted, so systemd, Docker and sh parse them identically."""

import io
import re
from collections.abc import Mapping
from pathlib import Path

from dotenv.parser import Binding, parse_stream

from bot.atomic_file import write_file_atomically

MAX_FILE_SIZE = 1024 * 1024
_UNQUOTED_VALUE_PATTERN = re.compile(r"[\w.,:/@%+=*?\[\]{}!-]*", re.ASCII)
_NAME_PATTERN = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)


class EnvFileError(Exception):
    """An unreadable or unwritable env file. The message never quotes its content, which includes secrets."""


def read_variables(path: Path) -> dict[str, str]:
    return {line.key: line.value for line in _parse_lines(path) if line.key and line.value is not None}


def list_conflicting_names(path: Path, values: Mapping[str, str]) -> list[str]:
    """Return the names in `values` that have a different, non-empty value in the file at `path`."""
    stored_values = read_variables(path) if path.exists() else {}
    return [name for name, value in values.items() if stored_values.get(name) not in (None, "", value)]


def write_variables(path: Path, values: Mapping[str, str]) -> None:
    """Set `values` in the file at `path`, preserving every other line. The file gets mode 0600."""
    if invalid_names := [name for name, value in values.items() if not _UNQUOTED_VALUE_PATTERN.fullmatch(value)]:
        raise EnvFileError(
            f"{invalid_names[0]} contains a space, a quote or another character that systemd, Docker and a shell "
            f"parse differently, so it cannot be written to {path}. Use a value without one."
        )
    remaining_values, text = dict(values), ""
    for line in _parse_lines(path) if path.exists() else ():
        if line.key not in values:
            text += line.original.string
            continue
        text += "\n" * _count_leading_blank_lines(line)
        if line.key in remaining_values:
            text += f"{line.key}={remaining_values.pop(line.key)}\n"
    text += "\n" if text and not text.endswith("\n") else ""
    text += "".join(f"{name}={value}\n" for name, value in remaining_values.items())
    try:
        write_file_atomically(path.resolve(), text.encode(), owner_uid=path.stat().st_uid if path.exists() else None)
    except OSError as error:
        raise EnvFileError(f"{path} cannot be written: {error.strerror}.") from None


def _count_leading_blank_lines(line: Binding) -> int:
    """Return the number of blank lines before `line`, which the parser includes in its original text."""
    original = line.original.string
    return original.removesuffix(original.lstrip()).count("\n")


def _parse_lines(path: Path) -> list[Binding]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_SIZE + 1)
    except OSError as error:
        raise EnvFileError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise EnvFileError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    if len(text) > MAX_FILE_SIZE:
        raise EnvFileError(f"{path} is over 1 MiB, the size limit for an env file.")
    lines = list(parse_stream(io.StringIO(text)))
    for line in lines:
        if line.error or (line.key and (line.value is None or not _NAME_PATTERN.fullmatch(line.key))):
            line_number = line.original.line + _count_leading_blank_lines(line)
            raise EnvFileError(f"{path}:{line_number}: This line is not NAME=value, or has a quote that is not closed.")
        if line.value and line.value[0] in "\u2018\u2019\u201c\u201d":
            raise EnvFileError(f"{path}: {line.key} has curly quotes. Remove them, or use straight ones.")
    return lines
