"""Formats user input and spelling suggestions for error messages."""

from collections.abc import Iterable
from difflib import get_close_matches

_MAX_VALUE_LENGTH = 60
_MAX_CHOICES_SHOWN = 20


def quote_value(value: object) -> str:
    """Return `value` quoted and truncated to one line, with non-printable characters escaped."""
    text = str(value)
    return repr(text if len(text) <= _MAX_VALUE_LENGTH else text[:_MAX_VALUE_LENGTH] + "…")


def find_closest_match(word: str, choices: Iterable[str]) -> str | None:
    return next(iter(get_close_matches(word[:_MAX_VALUE_LENGTH].lower(), list(choices), n=1, cutoff=0.65)), None)


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the closest match for `word`, or else lists `choices`."""
    choice_list = list(choices)
    if match := find_closest_match(word, choice_list):
        return f"Did you mean {quote_value(match)}?"
    ellipsis = ", …" if len(choice_list) > _MAX_CHOICES_SHOWN else ""
    return (
        f"Choose from: {', '.join(choice_list[:_MAX_CHOICES_SHOWN])}{ellipsis}." if choice_list else "None is defined."
    )
