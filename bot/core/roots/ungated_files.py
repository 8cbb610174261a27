"""Decides which files a wave's checkout must not contain, because their last change passed no gate."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from bot.core.config.loader import CONFIG_FILE
from bot.core.config.ruleset import Ruleset
from bot.core.roots.affected_roots import AffectedRoot
from bot.core.roots.discovery.code_trees import has_markdown_suffix, is_ignored
from bot.core.roots.selection import find_transitive_upstreams
from bot.core.roots.snapshot import Snapshot


@dataclass(frozen=True, slots=True)
class ClosedFiles:
    unreadable: frozenset[str] = frozenset()
    """Reading one fails, so that a command that lists its directory cannot silently omit it."""
    removed: frozenset[str] = frozenset()
    """Files that commands commonly copy or scan without using them, and would fail on if they were unreadable."""

    @property
    def paths(self) -> frozenset[str]:
        return self.unreadable | self.removed


def select_closed_files(
    ungated_paths: Collection[str], roots: Sequence[AffectedRoot], snapshot: Snapshot, active_rules: Ruleset
) -> ClosedFiles:
    """Return the `ungated_paths` to close for a wave of `roots`. The wave's gate evaluates those that `roots` read."""
    layout = snapshot.layout
    names = {root.name for root in roots}.union(*(find_transitive_upstreams(layout, root.name) for root in roots))
    # The runner also initialises upstreams, to read their outputs.
    running_roots = [*(root.root for root in roots), *(layout.roots[name] for name in names & layout.roots.keys())]
    active_paths = {
        path for path, content in active_rules.files.items() if snapshot.tree_rules.files.get(path) == content
    }
    paths = frozenset(ungated_paths).difference(active_paths, [CONFIG_FILE], *(root.reads for root in running_roots))
    if not any(root.deleted_from for root in roots):  # A deleted root runs in an older tree.
        paths = frozenset(path for path in paths if path in snapshot.tree.files)
    if any(root.tool == "terragrunt" for root in running_roots):
        # Terragrunt copies whole directories, and stops at the first unreadable file.
        return ClosedFiles(removed=paths)
    removed = {path for path in paths if has_markdown_suffix(path) or is_ignored(path, active_rules.config.ignore)}
    removed.update(*(paths.intersection(root.reads) for root in layout.roots.values()))
    return ClosedFiles(paths - removed, frozenset(removed))
