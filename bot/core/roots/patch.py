"""The patch: a change's effect on code and rules, independent of its commits and of files that no root reads."""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from bot.core.config.ruleset import is_rule_file
from bot.core.roots.model import Layout

MAX_UNREAD_FILE_COUNT = 1000
"""A push or commit that changes more unread files counts as code, which bounds the stored paths."""


def collect_read_files(*layouts: Layout) -> frozenset[str]:
    """Return every file that a root in `layouts` reads."""
    return frozenset(path for layout in layouts for root in layout.roots.values() for path in root.reads)


def list_code_files(paths: Iterable[str], read_files: Collection[str]) -> tuple[str, ...]:
    """Return the sorted `paths` that are rule files or in `read_files`."""
    return tuple(sorted(path for path in paths if path in read_files or is_rule_file(path)))


def compute_patch_id(before: Mapping[str, str], after: Mapping[str, str], code_files: Iterable[str]) -> str:
    """Return a hash of the content ids of `code_files` in `before` and in `after`, which map paths to content ids.

    Whole files are hashed, since equal diff hunks can apply to different resources.
    """
    changes = [(path, before.get(path), after.get(path)) for path in sorted(code_files)]
    return hashlib.sha256(json.dumps(changes).encode()).hexdigest()


@dataclass(frozen=True, slots=True)
class ChangedFileSummary:
    """The files that a push or commit changed. Unread files are listed by path, since a root may read them later."""

    has_code: Annotated[bool, Field(alias="code")]
    unread_files: Annotated[tuple[str, ...], Field(alias="prose")] = ()

    def affects_code(self, code_files: Collection[str]) -> bool:
        return self.has_code or any(path in code_files for path in self.unread_files)


def summarize_changed_files(paths: Collection[str], read_files: Collection[str]) -> ChangedFileSummary:
    if len(paths) > MAX_UNREAD_FILE_COUNT or list_code_files(paths, read_files):
        return ChangedFileSummary(has_code=True)
    return ChangedFileSummary(has_code=False, unread_files=tuple(sorted(paths)))


def list_differing_paths(before: Mapping[str, object], after: Mapping[str, object]) -> set[str]:
    return {path for path in before.keys() | after.keys() if before.get(path) != after.get(path)}
