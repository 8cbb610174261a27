import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.core.change_set import UNKNOWN, VOLATILE, ChangeSet, Leaf, ResourceChange
from bot.core.config import cel
from bot.core.config.model import PolicyRow
from bot.core.plans.findings import Finding
from bot.core.plans.masking import mask_changes
from bot.core.policy.cel_functions import METHODS
from bot.core.policy.cel_table import PolicyContext, evaluate_policy

CONTEXT = PolicyContext("prod/app", "app", 2, "prod", "acme/infra", 7, "Ann", "main")
SECRET = "sensitive:" + "0" * 32

SECURITY_GROUP = ResourceChange(
    "aws_security_group.web",
    "aws_security_group",
    "replace",
    (
        Leaf(("id",), '"sg-1"', UNKNOWN),
        Leaf(("ingress", 0, "cidr_blocks", 0), '"10.0.0.0/8"', '"0.0.0.0/0"'),
        Leaf(("ingress", 0, "port"), "22", "22"),
        Leaf(("ingress", 1, "cidr_blocks"), None, "[]"),
        Leaf(("ingress", 1, "port"), None, "443"),
        Leaf(("name",), '"web"', '"web"'),
        Leaf(("password",), SECRET, SECRET),
        Leaf(("tags", "kubernetes.io/role"), None, '"elb"'),
    ),
)


def build_bucket_update(*leaves):
    return ResourceChange("aws_s3_bucket.b", "aws_s3_bucket", "update", leaves)


def evaluate_single_row(expression, *changes, effect="deny"):
    assert cel.find_expression_error(expression) is None
    return evaluate_policy([PolicyRow(id="row", when=expression, then=effect)], ChangeSet(changes), CONTEXT)


@pytest.mark.parametrize(
    "expression",
    [
        'root == "prod/app" && dir == "app" && wave == 2 && stage == "prod" && destructive',
        'pull_request == {"repo": "acme/infra", "number": 7, "author": "ann", "target": "main"}',
        'changes.exists(c, c.address.endsWith(".web") && c.type.matches("^aws_") && c.action == "replace")',
        'changes[0].attributes == ["id", "ingress", "tags"]',
        'changes[0].before("id") == "sg-1" && changes[0].after("ingress.1.port") > 442.5',
        'changes[0].after("ingress.*.cidr_blocks.*") == ["0.0.0.0/0"]',
        'changes[0].after("ingress").exists(rule, rule.port == 22 && "0.0.0.0/0" in rule.cidr_blocks)',
        'changes[0].after("tags.kubernetes.io/role").upperAscii() == "ELB"',
        'changes[0].after("nothing") == null && changes[0].after("nothing.*") == []',
        'changes[0].changed("ingress") && !changes[0].changed("name") && !changes[0].changed("password")',
        'changes[0].changed_only(["id", "ingress.*", "tags"]) && !changes[0].changed_only(["id", "tags"])',
        'changes[0].known("name") && !changes[0].known("id") && !changes[0].known("password")',
        'changes[0].after("id") == "x" || true',
        'changes.map(c, c.type).filter(t, t.split("_")[0] == "aws").size() == 1 // a comment with c.nothing',
    ],
)
def test_variables_and_methods_return_expected_values(expression):
    assert evaluate_single_row(expression, SECURITY_GROUP, effect="allow") == (Finding("row", "allow"),)
    assert evaluate_single_row(f"!({expression}\n)", SECURITY_GROUP) == ()


@pytest.mark.parametrize("name", ["before", "after", "known", "changed", "changed_only"])
def test_cel_method_names_are_stable(name):
    assert tuple(METHODS) == cel.CHANGE_METHODS
    (finding,) = evaluate_single_row(f'root.{name}("x") == 1', SECURITY_GROUP)
    assert f'as in c.{name}("tags.owner")' in finding.message


def test_each_matching_row_produces_a_finding():
    rows = [
        PolicyRow(id="a", when="true", then="allow"),
        PolicyRow(id="b", when="false", then="deny"),
        PolicyRow(id="c", when="destructive", then="hold", why="Ask the owners."),
    ]
    assert evaluate_policy(rows, ChangeSet((SECURITY_GROUP,)), CONTEXT) == (
        Finding("a", "allow"),
        Finding("c", "hold", "Ask the owners."),
    )


@pytest.mark.parametrize("effect", ["allow", "deny"])
@pytest.mark.parametrize(
    "expression",
    ["root", "1 / 0 == 1", "changes[5].type == 'x'", "changes[0].after('nothing') > 1", "root.after('x') == 1"],
)
def test_evaluation_failure_produces_an_error_finding(expression, effect):
    (finding,) = evaluate_single_row(expression, SECURITY_GROUP, effect=effect)
    assert (finding.source, finding.effect) == ("row", "error")
    assert "'row'" in finding.message


CONDITIONS = [
    'c.after("acl.mode") == "public"',
    'c.after("acl.mode") != "private"',
    'c.after("acl.mode") != null && c.after("acl.mode").startsWith("pub")',
    'c.after("acl.mode") in ["public"]',
    '"public" in c.after("acl.*")',
    'has(c.after("acl").mode) && c.after("acl").mode == "public"',
    '(c.after("acl.mode") == "public" ? 1 : 0) == 1',
    'c.after("acl.mode") == "public" || false',
]
HIDDEN_LEAVES = [
    Leaf(("acl", "mode"), None, UNKNOWN),
    Leaf(("acl", "mode"), None, VOLATILE),
    Leaf(("acl", "mode"), None, SECRET),
    Leaf(("acl", "mode"), None, json.dumps(f"pu({SECRET})")),
    Leaf(("acl", f"({SECRET})"), None, '"public"'),
    Leaf(("acl",), None, UNKNOWN),
]
COMPREHENSIONS = [
    "changes.exists(c, {})",
    "changes.all(c, {})",
    "changes.exists_one(c, {})",
    "changes.filter(c, {}).size() > 0",
]


@pytest.mark.parametrize("leaf", HIDDEN_LEAVES)
def test_hidden_value_matches_deny_rows_but_not_allow_rows(leaf):
    for expression in (
        negation + comprehension.format(condition)
        for negation in ("", "!")
        for comprehension in COMPREHENSIONS[:3]
        for condition in CONDITIONS
    ):
        assert evaluate_single_row(expression, build_bucket_update(leaf), effect="allow") == (), expression
        (finding,) = evaluate_single_row(expression, build_bucket_update(leaf))
        assert finding.effect == "deny"
        assert "could not be ruled out, because acl" in finding.message
        assert SECRET not in finding.message


values = st.sampled_from(['"public"', '"private"'])


@given(
    st.lists(st.tuples(values, st.booleans()), max_size=3), st.sampled_from(COMPREHENSIONS), st.sampled_from(CONDITIONS)
)
def test_hiding_a_value_never_weakens_a_policy(value_flags, comprehension, condition):
    visible_changes = [build_bucket_update(Leaf(("acl", "mode"), None, value)) for value, _ in value_flags]
    hidden_changes = [
        build_bucket_update(Leaf(("acl", "mode"), None, UNKNOWN if is_hidden else value))
        for value, is_hidden in value_flags
    ]
    expression = comprehension.format(condition)
    assert len(evaluate_single_row(expression, *hidden_changes)) >= len(
        evaluate_single_row(expression, *visible_changes)
    )
    assert len(evaluate_single_row(expression, *hidden_changes, effect="allow")) <= len(
        evaluate_single_row(expression, *visible_changes, effect="allow")
    )


@pytest.mark.parametrize("call", ['changed("tags.owner")', 'changed_only(["tags.owner"])'])
def test_change_test_on_an_unknown_value_fails_closed(call):
    unknown = build_bucket_update(Leaf(("tags",), None, UNKNOWN))
    for expression in (f"changes[0].{call}", f"!changes[0].{call}"):
        assert evaluate_single_row(expression, unknown, effect="allow") == ()
        assert evaluate_single_row(expression, unknown)[0].effect == "deny"


def test_short_circuited_hidden_value_is_ignored():
    assert evaluate_single_row('changes.exists(c, c.type == "other" && c.after("id") == "x")', SECURITY_GROUP) == ()
    assert evaluate_single_row('changes.exists(c, c.known("id") && c.after("id") == "x")', SECURITY_GROUP) == ()


def test_masked_instance_key_fails_closed():
    change = ResourceChange('aws_db_instance.db["production"]', "aws_db_instance", "delete")
    (masked,) = mask_changes(ChangeSet((change,)), ["production"], b"key").changes
    assert evaluate_single_row('changes.exists(c, c.address.contains("production"))', masked)[0].effect == "deny"
    assert evaluate_single_row('changes.all(c, !c.address.contains("production"))', masked, effect="allow") == ()


def test_all_of_ten_thousand_changes_are_evaluated():
    changes = [build_bucket_update(Leaf(("size",), None, str(size))) for size in range(10_001)]
    assert evaluate_single_row('changes.exists(c, c.after("size") == 10000)', *changes) == (Finding("row", "deny"),)
