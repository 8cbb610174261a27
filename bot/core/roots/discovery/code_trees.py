"""Lists the files that a root reads because they are below its directory, a local module or a script's directory."""

import bisect
from collections.abc import Collection, Iterable, Sequence

from bot.core.config.ruleset import is_rule_file
from bot.core.roots.discovery.path_resolver import PathResolver, get_parent_directory, join_path, list_ancestors
from bot.core.roots.discovery.scan_result import ScanResult
from bot.core.util import globs
from bot.core.util.file_tree import FileTree

_FORGE_DIRECTORIES = frozenset({".github", ".gitlab", ".gitea", ".forgejo"})
_TOOL_SEGMENTS = frozenset({".terraform.lock.hcl", "terraform.d", ".terraform", ".terragrunt-cache"})
"""The tools take lock files, providers and modules from these paths, although no code refers to them."""


def is_ignored(path: str, ignore_globs: Sequence[str]) -> bool:
    """Return whether one of `ignore_globs` matches the file `path` or one of its parent directories."""
    return bool(ignore_globs) and globs.matches_any_name(ignore_globs, list_ancestors(path)[:-1])


def has_markdown_suffix(path: str) -> bool:
    return path.lower().endswith(".md")


class TreeExpander:
    """Expands `ScanResult.trees`. This needs the directories of all roots, so it runs after every scan."""

    def __init__(
        self, tree: FileTree, resolver: PathResolver, root_directories: Collection[str], ignore_globs: Sequence[str]
    ) -> None:
        self._paths = sorted(tree.files)
        self._resolver, self._root_directories, self._ignore_globs = resolver, root_directories, ignore_globs
        self._cache: dict[tuple[str, bool], tuple[set[str], set[str]]] = {}

    def expand_trees(self, scan: ScanResult) -> set[str]:
        """Return the files in the trees of `scan`, and in the targets of their symlinks."""
        files: set[str] = set()
        pending, visited = list(scan.trees), set(scan.trees)
        while pending:
            key = (pending.pop(), scan.reads_markdown)
            if key not in self._cache:
                self._cache[key] = self._expand_tree(*key)
            tree_files, linked_directories = self._cache[key]
            files |= tree_files
            pending += linked_directories - visited
            visited |= linked_directories
        return files - scan.sibling_files

    def _expand_tree(self, directory: str, include_markdown: bool) -> tuple[set[str], set[str]]:
        """Return the files in the tree `directory`, and the directories that its symlinks point to."""
        files = {path for path in self._list_own_files(directory) if self._is_code(path, directory, include_markdown)}
        linked_directories = set()
        for link in self._resolver.links.keys() & files:
            target = self._resolver.resolve_path(".", link)
            files.update(target.links)
            if target.path and self._resolver.has_file(target.path):
                files.add(target.path)
            elif target.path:
                linked_directories.add(target.path)
        return files, linked_directories

    def _list_own_files(self, directory: str) -> Iterable[str]:
        """Yield the files below `directory`, except those of the roots in its subdirectories."""
        prefix = join_path(directory, "")
        index = bisect.bisect_left(self._paths, prefix)
        checked_directory = directory
        while index < len(self._paths) and (path := self._paths[index]).startswith(prefix):
            if (parent := get_parent_directory(path)) != checked_directory:
                if nested_root := self._find_nested_root(parent, directory):
                    index = bisect.bisect_left(self._paths, f"{nested_root}0")  # "0" is the character after "/".
                    continue
                checked_directory = parent
            yield path
            index += 1

    def _find_nested_root(self, subdirectory: str, directory: str) -> str | None:
        """Return the outermost root directory that contains `subdirectory` and is below `directory`."""
        ancestors = list_ancestors(subdirectory)
        candidates = reversed(ancestors[: ancestors.index(directory)])
        return next((candidate for candidate in candidates if candidate in self._root_directories), None)

    def _is_code(self, path: str, directory: str, include_markdown: bool) -> bool:
        if "terra" in path and not _TOOL_SEGMENTS.isdisjoint(path.split("/")):
            return True
        if directory == "." and (path.partition("/")[0] in _FORGE_DIRECTORIES or is_rule_file(path)):
            return False
        return (include_markdown or not has_markdown_suffix(path)) and not is_ignored(path, self._ignore_globs)
