"""Glob matching: `*` matches within a segment, `**` across segments, and `prod/**` includes `prod` itself.

Patterns come from pull requests, so they are matched one segment at a time. In a single regular expression,
a few wildcards could cause catastrophic backtracking.
"""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

import bracex

_WILDCARD_CHARACTERS = frozenset("*?[{")


def matches_globs(patterns: Sequence[str], name: str) -> bool:
    segments = _split_segments(name)
    compiled_patterns = (alternative for pattern in patterns for alternative in _compile_pattern(pattern))
    return any(_matches_segments(pattern_segments, segments) for pattern_segments in compiled_patterns)


def matches_any_name(patterns: Sequence[str], names: Iterable[str]) -> bool:
    return any(matches_globs(patterns, name) for name in names)


def expand_braces(pattern: str) -> list[str]:
    """Return `pattern` once for each of its brace alternatives."""
    return list(bracex.expand(pattern)) if "{" in pattern else [pattern]


def split_literal_prefix(pattern: str) -> tuple[str, str]:
    """Return the leading segments of `pattern` that have no wildcard, and the remaining segments."""
    segments = pattern.split("/")
    index = next(
        (index for index, segment in enumerate(segments) if not _WILDCARD_CHARACTERS.isdisjoint(segment)), len(segments)
    )
    return "/".join(segments[:index]) or ("/" if pattern.startswith("/") else "."), "/".join(segments[index:])


def _split_segments(path: str) -> list[str]:
    return [segment for segment in path.split("/") if segment not in ("", ".")]


@lru_cache(maxsize=4096)
def _compile_pattern(pattern: str) -> list[list[str]]:
    return [_split_segments(alternative.replace("[^", "[!")) for alternative in expand_braces(pattern)]


def _matches_segments(pattern_segments: Sequence[str], name_segments: Sequence[str]) -> bool:
    """Return whether `name_segments` match `pattern_segments`. A mismatch backtracks only to the latest `**`."""
    pattern_index = name_index = 0
    backtrack_indexes: tuple[int, int] | None = None
    while name_index < len(name_segments):
        pattern_segment = pattern_segments[pattern_index] if pattern_index < len(pattern_segments) else None
        if pattern_segment == "**":
            pattern_index += 1
            backtrack_indexes = (pattern_index, name_index + 1)
        elif pattern_segment and fnmatchcase(name_segments[name_index], pattern_segment):
            pattern_index, name_index = pattern_index + 1, name_index + 1
        elif backtrack_indexes:
            pattern_index, name_index = backtrack_indexes
            backtrack_indexes = (pattern_index, name_index + 1)
        else:
            return False
    return all(segment == "**" for segment in pattern_segments[pattern_index:])
