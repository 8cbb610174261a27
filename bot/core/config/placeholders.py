"""`{name}` placeholders in the commands of hooks, command planners and drift rules."""

import re
from collections.abc import Collection, Mapping, Sequence

# `${name}` and `%{name}` are the syntax of the command itself: a shell, a template or curl.
_PLACEHOLDER = re.compile(r"(?<![$%])\{(\w+)\}")


class PlaceholderError(Exception):
    """The placeholder `name` cannot be substituted."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name


class MissingPlaceholderValueError(PlaceholderError):
    pass


class OptionLikeValueError(PlaceholderError):
    pass


def find_placeholders(command: Sequence[str]) -> list[str]:
    """Return the distinct placeholder names in `command`, in order of first use."""
    return list(dict.fromkeys(name for argument in command for name in _PLACEHOLDER.findall(argument)))


def substitute_placeholders(
    command: Sequence[str], values: Mapping[str, str], reserved_names: Collection[str] = ()
) -> list[str]:
    """Return `command` with each placeholder replaced by its entry in `values`. Other text in braces is preserved.

    Raises a `PlaceholderError` if one of `reserved_names` has no value, or if a value would start an argument with '-'.
    """

    def get_replacement(match: re.Match[str]) -> str:
        placeholder, name = match[0], match[1]
        if name not in values:
            if name in reserved_names:
                raise MissingPlaceholderValueError(name, f"{placeholder} has no value for this command.")
            return placeholder
        if match.start() == 0 and values[name].startswith("-"):
            raise OptionLikeValueError(
                name,
                f"{placeholder} is {values[name]!r}, which starts with '-', so the command would take it for an "
                "option. Rename it.",
            )
        return values[name]

    return [_PLACEHOLDER.sub(get_replacement, argument) for argument in command]
