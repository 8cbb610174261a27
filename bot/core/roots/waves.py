"""Arranges roots into waves, the order in which they apply."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from bot.core.config.model import GatePolicy, Stage
from bot.core.util import globs, graph

_LOOSEST_FIRST: tuple[GatePolicy, ...] = ("never", "on-destructive", "always", "manual")


@dataclass(frozen=True, slots=True)
class WaveConstraints:
    labels: tuple[str, ...]
    prerequisites: frozenset[str] = frozenset()
    """Names of the roots that must apply first. Names that are not passed to `arrange_waves` are ignored."""


@dataclass(frozen=True, slots=True)
class Wave:
    roots: tuple[str, ...]
    stage: str | None
    tier: int
    """Increases with each stage, and after a stage's canaries."""


def arrange_waves(roots: Mapping[str, WaveConstraints], stages: Sequence[Stage]) -> tuple[Wave, ...]:
    """Return the waves of `roots`: `stages` in order, each split by dependencies. A cycle's roots share a wave."""
    prerequisites = {
        name: [prerequisite for prerequisite in constraints.prerequisites if prerequisite in roots]
        for name, constraints in roots.items()
    }
    slots = _compute_earliest_slots(roots, prerequisites, stages)
    positions: dict[str, tuple[int, int]] = {}
    waves: dict[tuple[int, int], list[str]] = defaultdict(list)
    for component in graph.find_components(prerequisites):
        earliest_positions = [(slots[name], 0) for name in component]
        prerequisite_positions = [
            positions[prerequisite]
            for name in component
            for prerequisite in prerequisites[name]
            if prerequisite not in component
        ]
        position = max(earliest_positions + [(slot, depth + 1) for slot, depth in prerequisite_positions])
        positions.update(dict.fromkeys(component, position))
        waves[position].extend(component)
    tiers = {slot: tier for tier, slot in enumerate(sorted({slot for slot, _ in waves}))}
    stage_names = [*(stage.name for stage in stages), None]
    return tuple(
        Wave(tuple(sorted(waves[slot, depth])), stage_names[slot // 2], tiers[slot]) for slot, depth in sorted(waves)
    )


def find_strictest_gate(aliases: Iterable[Sequence[str]], stages: Sequence[Stage]) -> GatePolicy:
    """Return the strictest gate over a root's `aliases`. A stage may match an alias's name or its directory."""
    indexes = [_find_first_stage(labels, stages) for labels in aliases]
    gates: list[GatePolicy] = ["always" if index is None else stages[index].gate for index in indexes]
    return max(gates or ["always"], key=_LOOSEST_FIRST.index)


def _compute_earliest_slots(
    roots: Mapping[str, WaveConstraints], prerequisites: Mapping[str, Sequence[str]], stages: Sequence[Stage]
) -> dict[str, int]:
    """Return each root's earliest slot.

    Stage i has slot 2i for its canaries and 2i + 1 for its other roots. One more slot follows the last stage.
    """
    staged_slots = {
        name: slot
        for name, constraints in roots.items()
        if (slot := _find_slot(constraints.labels, stages)) is not None
    }
    required_names = graph.find_reachable(staged_slots, prerequisites.__getitem__)
    first_slot, last_slot = min(staged_slots.values(), default=0), 2 * len(stages)
    return {name: staged_slots.get(name, first_slot if name in required_names else last_slot) for name in roots}


def _find_slot(labels: Sequence[str], stages: Sequence[Stage]) -> int | None:
    stage_indexes = {index for label in labels if (index := _find_first_stage([label], stages)) is not None}
    if not stage_indexes:
        return None
    # If labels match different stages, use the later one, so that moving a root cannot make it apply earlier.
    # A stage that matches every label has lower priority than a more specific one.
    specific_indexes = [
        index
        for index in stage_indexes
        if not all(globs.matches_globs(stages[index].targets, label) for label in labels)
    ]
    index = max(specific_indexes or stage_indexes)
    return 2 * index + (not globs.matches_any_name(stages[index].canary, labels))


def _find_first_stage(labels: Sequence[str], stages: Sequence[Stage]) -> int | None:
    return next((index for index, stage in enumerate(stages) if globs.matches_any_name(stage.targets, labels)), None)
