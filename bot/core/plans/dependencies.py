"""Compares the providers and remote modules of a plan with those that its root last applied."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from bot.core.change_set import Dependency


def compare_with_applied(dependencies: Iterable[Dependency], applied: Sequence[Dependency]) -> tuple[Dependency, ...]:
    """Return `dependencies`, each with the `status` and `previous_version` that `applied` gives it."""
    applied_by_address = {dependency.address: dependency for dependency in applied}
    results = []
    for dependency in dependencies:
        previous = applied_by_address.get(dependency.address)
        if previous is None:
            results.append(replace(dependency, status="new", previous_version=""))
        elif previous == dependency:
            results.append(replace(dependency, status="unchanged", previous_version=""))
        else:
            results.append(replace(dependency, status="changed", previous_version=previous.version_label))
    return tuple(results)


def select_pins(reviewed: Sequence[Dependency], applied: Sequence[Dependency]) -> tuple[Dependency, ...]:
    """Return `reviewed`, without those applied at another version since: the state may need that version."""
    return tuple(
        dependency
        for dependency, current in zip(reviewed, compare_with_applied(reviewed, applied), strict=True)
        if current.previous_version in ("", dependency.previous_version)
    )
