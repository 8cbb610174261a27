"""Templates for strings that differ between two runs of the same code. Only the differing parts are wildcards.

A template is VOLATILE_TEMPLATE followed by JSON: the string's encoding, then its literal parts, with a wildcard's
name between each two. Ledger lines replay `matches_template`, so the pattern of a wildcard must never change.
"""

import base64
import json
import re
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from bot.core.change_set import VOLATILE, VOLATILE_TEMPLATE

_FIELD_CHARACTER = r"[A-Za-z0-9_+/=.:~$-]"
_ZONE = r"(?:Z|[+-]\d\d:?\d\d)"
# Two runs seconds apart differ in one digit of a timestamp, and a later run in all, so these are compared as a unit.
_ATOM_PATTERNS = {
    "secret": r"\(sensitive:[0-9a-f]{32}\)",
    "timestamp": (
        rf"(?:(?:19|20)\d\d[-/.]?\d\d[-/.]?\d\d[T _-]?\d\d[:.-]?\d\d[:.-]?\d\d(?:\.\d+)?{_ZONE}?"
        r"|(?:[A-Z][a-z]{2,8},? )?(?:\d\d?[ -][A-Z][a-z]{2,8}[ -]\d{2,4}|[A-Z][a-z]{2} +\d\d?) \d\d:\d\d:\d\d)"
        r"(?![A-Za-z0-9])"
    ),
    "uuid": r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}(?![A-Za-z0-9])",
    "hash": r"(?:[A-Za-z0-9+/]{86}==|[A-Za-z0-9+/]{43}=|[A-Za-z0-9+/]{27}=|[A-Za-z0-9+/]{22}==)(?![A-Za-z0-9=])",
}
_WORD_PATTERNS = {"number": r"[0-9]++", "hex": r"[0-9a-f]++", "word": r"[A-Za-z0-9]++"}
_WILDCARD_PATTERNS = {**_ATOM_PATTERNS, **_WORD_PATTERNS, "text": rf"{_FIELD_CHARACTER}*"}
_TOKEN = re.compile("|".join([*_ATOM_PATTERNS.values(), _WORD_PATTERNS["word"], "."]), re.DOTALL | re.ASCII)
_DELIMITER = re.compile(rf"(?!{_FIELD_CHARACTER}).", re.DOTALL)
_NUMBERED_WORD = re.compile(r"([A-Za-z]*)[0-9]+([A-Za-z]*)")
_MIN_STABLE_WORD_LENGTH = 4
"""Two random strings can share a shorter word by chance."""


class TemplatePart(NamedTuple):
    text: str
    """Literal text or, if `is_volatile`, the wildcard's name."""
    is_volatile: bool = False


class ValueTemplate(NamedTuple):
    parts: tuple[TemplatePart, ...]
    is_base64: bool = False
    """The parts describe the decoded string."""


def parse_template(value: str | None) -> ValueTemplate | None:
    """Return the template that the leaf value `value` encodes, or None if it is not a template."""
    if value is None or not value.startswith(VOLATILE_TEMPLATE):
        return None
    encoding, *texts = json.loads(value.removeprefix(VOLATILE_TEMPLATE))
    parts = tuple(TemplatePart(text, index % 2 == 1) for index, text in enumerate(texts) if text)
    return ValueTemplate(parts, encoding == "base64")


def matches_template(approved: str | None, current: str | None) -> bool:
    """Return whether the leaf value `current` equals `approved`, or is a string that matches that template."""
    if approved == current:
        return True
    template, text = parse_template(approved), _decode_string(current)
    if template and text is not None and template.is_base64:
        text = _decode_base64(text)
    if template is None or text is None:
        return False
    pattern = "".join(
        f"(?:{_WILDCARD_PATTERNS[part.text]})" if part.is_volatile else re.escape(part.text) for part in template.parts
    )
    return re.fullmatch(pattern, text, re.ASCII) is not None


def merge_values(first: str | None, second: str | None) -> str | None:
    """Return the narrowest leaf value that covers both `first` and `second`.

    If they share content but their differences cannot be isolated, return `second`, which does not cover `first`.
    """
    if first == second:
        return second
    first_text, second_text = _decode_string(first), _decode_string(second)
    if first_text is None or second_text is None:
        return VOLATILE
    encoding = "plain"
    if (first_decoded := _decode_base64(first_text)) and (second_decoded := _decode_base64(second_text)):
        encoding, first_text, second_text = "base64", first_decoded, second_decoded
    first_tokens, second_tokens = _TOKEN.findall(first_text), _TOKEN.findall(second_text)
    parts = _compare_strings(first_tokens, second_tokens)
    if parts is None:
        return second if _share_word(first_tokens, second_tokens) else VOLATILE
    if all(part.is_volatile for part in parts):
        return VOLATILE
    template = _encode_template(encoding, parts)
    return template if matches_template(template, first) and matches_template(template, second) else second


def _compare_strings(first: Sequence[str], second: Sequence[str]) -> list[TemplatePart] | None:
    """Return the template of two token lists, or None if their delimiters differ.

    No wildcard matches a delimiter, such as a quote, comma or space, so none can extend a document or a command.
    """
    first_fields, second_fields = _split_fields(first), _split_fields(second)
    if len(first_fields) != len(second_fields):
        return None
    parts: list[TemplatePart] = []
    for first_field, second_field in zip(first_fields, second_fields, strict=True):
        if (field_parts := _compare_fields(first_field, second_field)) is None:
            return None
        parts += field_parts
    return parts


def _split_fields(tokens: Sequence[str]) -> list[list[str]]:
    """Split `tokens` into alternating runs of delimiters and of other tokens."""
    return [list(group) for _, group in groupby(tokens, _is_delimiter)]


def _is_delimiter(token: str) -> bool:
    return _DELIMITER.fullmatch(token) is not None


def _compare_fields(first: list[str], second: list[str]) -> list[TemplatePart] | None:
    if first == second:
        return [TemplatePart("".join(first))]
    if _is_delimiter(first[0]) or _is_delimiter(second[0]):
        return None
    if len(first) == len(second):
        token_parts = [_compare_tokens(*pair) for pair in zip(first, second, strict=True)]
        if all(token_parts):
            return [part for parts in token_parts for part in parts]
    start = _count_common_prefix(first, second)
    end = _count_common_prefix(first[start:][::-1], second[start:][::-1])
    if _share_word(first[start : len(first) - end], second[start : len(second) - end]):
        return None
    prefix, suffix = "".join(first[:start]), "".join(first[len(first) - end :])
    return [part for part in (TemplatePart(prefix), TemplatePart("text", True), TemplatePart(suffix)) if part.text]


def _compare_tokens(first: str, second: str) -> list[TemplatePart]:
    """Return the parts that match both `first` and `second`, or none if the tokens are of different kinds."""
    if first == second:
        return [TemplatePart(first)]
    for name, pattern in (_ATOM_PATTERNS | _WORD_PATTERNS).items():
        if re.fullmatch(pattern, first, re.ASCII) and re.fullmatch(pattern, second, re.ASCII):
            if name == "word" and (affixes := _find_common_affixes(first, second)):
                return [TemplatePart(affixes[0]), TemplatePart("number", True), TemplatePart(affixes[1])]
            return [TemplatePart(name, True)]
    return []


def _find_common_affixes(first: str, second: str) -> tuple[str, ...] | None:
    """Return the letters before and after the number, if `first` and `second` differ only in that number."""
    first_match, second_match = _NUMBERED_WORD.fullmatch(first), _NUMBERED_WORD.fullmatch(second)
    if first_match and second_match and first_match.groups() == second_match.groups():
        return first_match.groups()
    return None


def _count_common_prefix(first: Sequence[str], second: Sequence[str]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (left, right) in pairs if left != right), min(len(first), len(second)))


def _share_word(first: Sequence[str], second: Sequence[str]) -> bool:
    return any(len(token) >= _MIN_STABLE_WORD_LENGTH for token in set(first).intersection(second))


def _encode_template(encoding: str, parts: Sequence[TemplatePart]) -> str:
    texts = [""]
    for part in parts:
        if part.is_volatile:
            texts += [part.text, ""]
        else:
            texts[-1] += part.text
    return VOLATILE_TEMPLATE + json.dumps([encoding, *texts], ensure_ascii=False, separators=(",", ":"))


def _decode_string(value: str | None) -> str | None:
    """Return the string that the leaf value `value` encodes, or None if it has another type."""
    return str(json.loads(value)) if value and value.startswith('"') else None


def _decode_base64(text: str) -> str | None:
    """Return `text` decoded, or None unless it is base64 of UTF-8 text that is too long to decode by chance."""
    try:
        return base64.b64decode(text, validate=True).decode() if len(text) >= 32 else None
    except ValueError:
        return None
