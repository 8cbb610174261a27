"""Which merges and applies change an open pull request's plan."""

from dataclasses import replace
from datetime import UTC, datetime

from bot.core.plans.pull_request_plan import PullRequestPlan
from bot.core.plans.staleness import count_input_applies, is_plan_affected
from bot.core.roots.affected_roots import AffectedRoot, AffectedRoots
from bot.core.roots.model import Edge, Root


def build_roots(name, reads=(), upstream=None, files=()):
    edges = (Edge(upstream, "depends_on"),) if upstream else ()
    return {name: AffectedRoot(Root(name, name, reads=reads, edges=edges), (name,), files)}


APP = build_roots("app", ("app/main.tf", "modules/x/main.tf"), "net", ("app/main.tf",))
AFFECTED_ROOTS = AffectedRoots("base", "tree", "patch", APP, unread_files=("run.sh",))
PLAN = PullRequestPlan(1, "head", "main", "base", datetime(2027, 1, 1, tzinfo=UTC), "planned", 1, AFFECTED_ROOTS)


def test_merge_affects_a_plan_only_through_its_roots_and_files():
    cases = [
        ("app/new.tf", build_roots("app"), True),
        ("net/main.tf", build_roots("net"), True),
        ("modules/x/main.tf", {}, True),
        ("web/main.tf", build_roots("web", upstream="app"), True),
        ("dns/main.tf", build_roots("dns", ("run.sh",)), True),
        ("dns/main.tf", build_roots("dns", ("dns/main.tf",), "net"), False),
        ("README.md", {}, False),
    ]
    for changed_file, merged_roots, expected in cases:
        assert is_plan_affected(PLAN, [changed_file], merged_roots) == expected, changed_file


def test_conflict_is_checked_again_only_if_a_conflicting_file_changes():
    plan = replace(PLAN, state="conflict", affected_roots=None, problems=("app/main.tf",))
    assert [is_plan_affected(plan, [path], {}) for path in ("app/main.tf", "README.md")] == [True, False]


def test_only_applies_of_the_roots_and_their_upstreams_are_counted():
    assert count_input_applies(PLAN, {"app": 1, "net": 2, "dns": 4}) == 3
