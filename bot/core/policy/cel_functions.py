"""The methods that a policy calls on a change. Reading an unknown or sensitive value raises HiddenValueError."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from bot.core.change_set import SENSITIVE, UNKNOWN, VOLATILE, AttributePath, Leaf, ResourceChange
from bot.core.plans.masking import TOKEN, strip_secret_hashes

PatternSegments = tuple[str, ...]


class HiddenValueError(Exception):
    """A value is unknown or sensitive. The message names the value and the reason."""


def is_masked(text: str | int) -> bool:
    return isinstance(text, str) and SENSITIVE in text and TOKEN.search(text) is not None


def list_changed_attributes(change: ResourceChange) -> list[str]:
    return list(dict.fromkeys(str(leaf.path[0]) for leaf in _iterate_changed_leaves(change) if leaf.path))


def get_before_value(change: ResourceChange, pattern: str) -> object:
    return _read_value(change, pattern, ((leaf.path, leaf.before) for leaf in change.leaves))


def get_after_value(change: ResourceChange, pattern: str) -> object:
    return _read_value(change, pattern, ((leaf.path, leaf.after) for leaf in change.leaves))


def is_value_known(change: ResourceChange, pattern: str) -> bool:
    try:
        get_after_value(change, pattern)
    except HiddenValueError:
        return False
    return True


def has_changed(change: ResourceChange, pattern: str) -> bool:
    segments = _parse_pattern(pattern)
    leaves = [leaf for leaf in _iterate_changed_leaves(change) if _can_overlap(segments, leaf.path)]
    if any(not _is_unknown(leaf.after) and _is_under_pattern(segments, leaf.path) for leaf in leaves):
        return True
    for leaf in leaves:
        _require_visible_value(change, leaf.path, leaf.after)
        _require_visible_value(change, leaf.path, leaf.before)
    return False


def has_changed_only(change: ResourceChange, patterns: Sequence[str]) -> bool:
    allowed_patterns = [_parse_pattern(pattern) for pattern in ([patterns] if isinstance(patterns, str) else patterns)]
    other_leaves = [
        leaf
        for leaf in _iterate_changed_leaves(change)
        if not any(_is_under_pattern(segments, leaf.path) for segments in allowed_patterns)
    ]
    uncertain_leaves = [leaf for leaf in other_leaves if _is_unknown(leaf.after) or any(map(is_masked, leaf.path))]
    if other_leaves and len(uncertain_leaves) == len(other_leaves):
        _require_visible_value(change, other_leaves[0].path, other_leaves[0].after)
    return not other_leaves


METHODS: Mapping[str, Callable[[ResourceChange, Any], object]] = {
    "before": get_before_value,
    "after": get_after_value,
    "known": is_value_known,
    "changed": has_changed,
    "changed_only": has_changed_only,
}
"""The methods of a change, by the names that policies call."""


def _iterate_changed_leaves(change: ResourceChange) -> Iterator[Leaf]:
    """Yield the leaves of `change` whose value changes. A replace also contains unchanged leaves."""
    return (leaf for leaf in change.leaves if leaf.before != leaf.after or _is_unknown(leaf.after))


def _is_unknown(value: str | None) -> bool:
    return value in (UNKNOWN, VOLATILE)


def _require_visible_value(change: ResourceChange, path: AttributePath, value: str | None) -> None:
    if _is_unknown(value):
        reason = "not known until apply"
    elif (value and (value.startswith(SENSITIVE) or is_masked(value))) or any(map(is_masked, path)):
        reason = "sensitive"
    else:
        return
    raise HiddenValueError(
        strip_secret_hashes(f"{'.'.join(map(str, path)) or 'the value'} of {change.address} is {reason}")
    )


def _read_value(
    change: ResourceChange, pattern: str, leaf_values: Iterable[tuple[AttributePath, str | None]]
) -> object:
    """Return the value at the dotted `pattern`, or None. If `pattern` contains `*`, return a list of all matches."""
    segments = _parse_pattern(pattern)
    tree: dict[str | int, object] = {}
    for path, encoded_value in leaf_values:
        if encoded_value is not None and _can_overlap(segments, path):
            _require_visible_value(change, path, encoded_value)
            _insert_value(tree, ("", *path), json.loads(encoded_value))
    matches = [_restore_lists(value) for value in _find_values(tree[""], segments)] if tree else []
    return matches if "*" in segments else next(iter(matches), None)


@lru_cache(maxsize=4096)
def _parse_pattern(pattern: str) -> PatternSegments:
    if not isinstance(pattern, str) or "[" in pattern:
        raise ValueError("a path must be a string of dot-separated keys, as in 'ingress.0.port'")
    return tuple(pattern.split(".")) if pattern else ()


def _consume_key(segments: PatternSegments, key: str | int) -> PatternSegments | None:
    """Return the `segments` that remain after matching `key`, which may contain dots, or None on a mismatch."""
    if segments[0] == "*" or segments[0] == str(key):
        return segments[1:]
    parts = tuple(str(key).split("."))
    return segments[len(parts) :] if segments[: len(parts)] == parts else None


def _can_overlap(segments: PatternSegments, path: AttributePath) -> bool:
    """Return whether `path` can be at, under or above the pattern `segments`. A masked key matches any segment."""
    for key in path:
        if not segments or is_masked(key):
            break
        remaining = _consume_key(segments, key)
        if remaining is None:
            return False
        segments = remaining
    return True


def _is_under_pattern(segments: PatternSegments, path: AttributePath) -> bool:
    """Return whether `path` is certainly at or under the pattern `segments`."""
    remaining: PatternSegments | None = segments
    for key in path:
        if remaining:
            remaining = _consume_key(remaining, key)
    return remaining == ()


def _insert_value(tree: dict[str | int, object], path: AttributePath, value: object) -> None:
    for key in path[:-1]:
        child = tree.get(key)
        if not isinstance(child, dict):
            child = tree[key] = {}
        tree = child
    tree.setdefault(path[-1], value)


def _find_values(node: object, segments: PatternSegments) -> Iterator[object]:
    if not segments:
        yield node
    elif isinstance(node, dict):
        for key, child in node.items():
            if (remaining := _consume_key(segments, key)) is not None:
                yield from _find_values(child, remaining)


def _restore_lists(node: object) -> object:
    if not isinstance(node, dict) or not node:
        return node
    if all(isinstance(key, int) for key in node):
        return [_restore_lists(node[index]) for index in sorted(node)]
    return {str(key): _restore_lists(child) for key, child in node.items()}
