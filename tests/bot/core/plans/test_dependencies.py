import hashlib
from dataclasses import replace

import pytest
from pydantic import TypeAdapter

from bot.core.change_set import ChangeSet, Dependency, Leaf, ResourceChange
from bot.core.plans.coverage import find_differences, mark_volatile_values
from bot.core.plans.dependencies import compare_with_applied, select_pins
from bot.core.plans.digest import compute_digest

MODULE = Dependency("module", "module.m", "git::https://example.test/m?ref=main", "", "a" * 64, "1" * 40)
PROVIDER = Dependency("provider", "provider.example.test/acme/random", "example.test/acme/random", "3.9.0", "b" * 64)
NEWER_PROVIDER = replace(PROVIDER, version="3.10.0", checksum="c" * 64)


def build_plan(*dependencies, changes=()):
    return ChangeSet(changes, dependencies)


@pytest.mark.parametrize("field_name", ["address", "source", "version", "checksum"])
def test_moved_dependency_is_not_covered_and_changes_the_digest(field_name):
    moved = replace(MODULE, **{field_name: "other"})
    approved, current = build_plan(MODULE, PROVIDER), build_plan(moved, PROVIDER)
    assert [(entry.kind, entry.address) for entry in find_differences(approved, current)] == [
        ("dependency", moved.address)
    ]
    assert compute_digest("p", {"app": approved}) != compute_digest("p", {"app": current})


def test_new_commit_with_the_same_files_is_covered_and_keeps_the_digest():
    approved, current = build_plan(MODULE), build_plan(replace(MODULE, commit="2" * 40, status="changed"))
    assert not find_differences(approved, current)
    assert compute_digest("p", {"app": approved}) == compute_digest("p", {"app": current})


def test_digest_without_dependencies_omits_them():
    expected = hashlib.sha256(b'{"patch":"p","plans":{"app":[]}}').hexdigest()
    assert compute_digest("p", {"app": build_plan()}) == compute_digest("p", {"app": ChangeSet()}) == expected


def test_only_a_plan_without_recorded_dependencies_covers_any():
    stored_plan = TypeAdapter(ChangeSet).validate_json('{"changes": []}')
    assert not find_differences(stored_plan, build_plan(MODULE))
    assert find_differences(build_plan(), build_plan(MODULE))


def test_dependency_that_another_change_applied_is_covered():
    current = build_plan(*compare_with_applied([NEWER_PROVIDER], applied=[NEWER_PROVIDER]))
    assert not find_differences(build_plan(PROVIDER), current)


def test_status_is_relative_to_the_applied_dependencies():
    results = compare_with_applied([MODULE, NEWER_PROVIDER], applied=[PROVIDER])
    assert [(result.status, result.previous_version) for result in results] == [
        ("new", ""),
        ("changed", "3.9.0 (checksum bbbbbbbbbbbb)"),
    ]


def test_provider_is_pinned_unless_another_version_applied_since_the_review():
    reviewed = compare_with_applied([MODULE, NEWER_PROVIDER], applied=[PROVIDER])
    assert select_pins(reviewed, [PROVIDER]) == (MODULE, NEWER_PROVIDER)
    assert select_pins(reviewed, [replace(PROVIDER, version="4.0.0")]) == (MODULE,)


def test_runs_with_different_dependencies_mark_nothing_volatile():
    first, second = (
        build_plan(provider, changes=(ResourceChange("thing.a", "thing", "create", (Leaf(("size",), None, size),)),))
        for provider, size in ((PROVIDER, "1"), (NEWER_PROVIDER, "2"))
    )
    assert mark_volatile_values(first, second) == second
