"""Recognises a state under another address: by a similar address before a plan, and by its lineage after one."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import unquote

from bot.core.roots.affected_roots import AffectedRoot
from bot.core.roots.model import CHECKOUT_STATE_PREFIX, Layout, Root

_SERVER_PART = re.compile(r"^(?:https?|pg|consul|remote)://[^/]*| at \S+$|\?\w+$")


@dataclass(frozen=True, slots=True)
class StateOwner:
    """A root, and the state that it had when it last passed a gate."""

    name: str
    directory: str
    address: str | None
    lineage: str | None
    """None if the state was empty."""


def get_state_address(root: Root) -> str:
    """Return the address of the state of `root`, or the hash of its backend if the address is unknown."""
    return root.state or root.backend_hash


def compute_state_key(root: Root) -> str:
    """Return a key that is equal for addresses that may name one state, or "" if `root` has no durable state.

    It omits what only the server can compare: the host and its port, the scheme, the query, letter case and escapes.
    """
    if root.state is None or root.state.startswith(CHECKOUT_STATE_PREFIX):
        return root.backend_hash
    return posixpath.normpath(unquote(_SERVER_PART.sub("", root.state)).casefold().lstrip("/"))


def group_aliases_by_lineage(owners: Mapping[str, StateOwner]) -> dict[str, list[tuple[str, str]]]:
    """Return the (name, directory) of each of `owners`, by the lineage of its state."""
    aliases: dict[str, list[tuple[str, str]]] = {}
    for owner in owners.values():
        if owner.lineage:
            aliases.setdefault(owner.lineage, []).append((owner.name, owner.directory))
    return aliases


def has_unidentified_state(root: AffectedRoot, lineage: str, owners: Mapping[str, StateOwner]) -> bool:
    """Return whether `root` newly points at an existing state, of `lineage`, that none of `owners` accounts for."""
    owner = owners.get(root.name)
    has_passed_gate = owner is not None and owner.address == get_state_address(root.root)
    return root.has_new_state and not has_passed_gate and all(owner.lineage != lineage for owner in owners.values())


def list_possible_owners(layout: Layout, owners: Mapping[str, StateOwner]) -> list[tuple[str, str]]:
    """Return the (name, directory) of each root in `layout` whose lineage is unknown, so that any state may be its."""
    identified_names = {owner.name for owner in owners.values() if owner.lineage}
    return [
        (previous.name, previous.dir)
        for previous in layout.roots.values()
        if previous.tool != "command" and previous.name not in identified_names
    ]
