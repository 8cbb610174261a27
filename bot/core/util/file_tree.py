"""Read-only interface to the files of one commit or directory."""

from collections.abc import Mapping
from typing import Protocol


class FileTree(Protocol):
    @property
    def files(self) -> Mapping[str, str]:
        """Maps each file's and symlink's repository-relative POSIX path to an id of its content and mode."""

    @property
    def links(self) -> Mapping[str, str]:
        """Maps each symlink's path to its unresolved target."""

    def read_file(self, path: str) -> bytes:
        """Return the content of `path`, a key of `files`. Symlinks are not followed."""
