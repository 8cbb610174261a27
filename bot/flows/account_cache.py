"""Forge data about accounts that all jobs share, so that evaluating a review does not request it again."""

import threading

from cachetools import LRUCache, TTLCache

from forges.model import User

MAX_ACCOUNT_COUNT = 10_000
MAX_REPOSITORY_COUNT = 1000
MAINTAINERS_TTL_SECONDS = 3600

type Maintainers = tuple[User, ...] | None
"""None if the forge did not list them."""


class AccountCache:
    """Thread-safe. It holds no access levels that a gate's state depends on: those are read for each decision."""

    def __init__(self) -> None:
        self._bot_flags: LRUCache[tuple[str, int], bool] = LRUCache(MAX_ACCOUNT_COUNT)
        self._maintainers: TTLCache[str, Maintainers] = TTLCache(MAX_REPOSITORY_COUNT, MAINTAINERS_TTL_SECONDS)
        self._lock = threading.Lock()

    def find_bot_flag(self, forge_name: str, user: User) -> bool | None:
        """Return whether `user` is a bot, or None on a cache miss. An account's type never changes."""
        with self._lock:
            return self._bot_flags.get((forge_name, user.id))

    def save_bot_flag(self, forge_name: str, user: User, is_bot: bool) -> None:
        with self._lock:
            self._bot_flags[forge_name, user.id] = is_bot

    def find_maintainers(self, repo: str) -> tuple[bool, Maintainers]:
        """Return whether the repository key `repo` has an entry, and its value."""
        with self._lock:
            return repo in self._maintainers, self._maintainers.get(repo)

    def save_maintainers(self, repo: str, maintainers: Maintainers) -> None:
        with self._lock:
            self._maintainers[repo] = maintainers
