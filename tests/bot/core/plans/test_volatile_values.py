import base64
import hashlib
import json
import random
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.core.change_set import UNKNOWN, VOLATILE, ChangeSet, Leaf, ResourceChange
from bot.core.plans.coverage import find_differences, mark_volatile_values
from bot.core.plans.volatile_values import TemplatePart, matches_template, merge_values, parse_template

START_TIME = datetime(2027, 1, 7, 13, 10, 2, tzinfo=UTC)
GENERATORS = {
    "rfc3339": lambda time, rng: time.strftime("%Y-%m-%dT%H:%M:%SZ"),
    "compact": lambda time, rng: time.strftime("%Y%m%d-%H%M%S"),
    "rfc1123": lambda time, rng: time.strftime("%a, %d %b %Y %H:%M:%S UTC"),
    "epoch": lambda time, rng: f"build{int(time.timestamp())}",
    "uuid": lambda time, rng: str(uuid.UUID(int=rng.getrandbits(128))),
    "hex": lambda time, rng: hashlib.sha256(rng.randbytes(8)).hexdigest(),
    "base64": lambda time, rng: base64.b64encode(rng.randbytes(32)).decode(),
    "secret": lambda time, rng: f"(sensitive:{rng.randbytes(16).hex()})",
}
DOCUMENTS = {
    "json": lambda value, principal: json.dumps({"at": value, "allow": [principal], "again": value}),
    "script": lambda value, principal: f"#!/bin/sh\n# {value}\ngrant {principal}\n",
    "key": lambda value, principal: f"s3://{principal}/builds:{value}.zip",
    "user_data": lambda value, principal: base64.b64encode(f"# built {value}\ngrant {principal}\n".encode()).decode(),
}


def build_plan(text, action="create", before=None, **options):
    leaf = Leaf(("policy",), before and json.dumps(before), json.dumps(text))
    return ChangeSet((ResourceChange("thing.a", "thing", action, (leaf,), **options),))


def merge_strings(first, second):
    return merge_values(json.dumps(first), json.dumps(second))


@pytest.mark.parametrize("document", DOCUMENTS)
@pytest.mark.parametrize("generator", GENERATORS)
def test_template_covers_later_runs_and_no_other_change(generator, document):
    rng = random.Random(1)

    def run_plan(seconds, principal="team-a", suffix=""):
        value = GENERATORS[generator](START_TIME + timedelta(seconds=seconds), rng)
        return build_plan(DOCUMENTS[document](value + suffix, principal))

    approved = mark_volatile_values(run_plan(0), run_plan(2))
    for _ in range(30):
        seconds = rng.randrange(400 * 86400)
        assert not find_differences(approved, run_plan(seconds))
        assert mark_volatile_values(run_plan(seconds), run_plan(seconds + 2)) == approved
        assert find_differences(approved, run_plan(seconds, principal="team-b"))
        assert find_differences(approved, run_plan(seconds, suffix='", "allow": "everyone'))


def test_wildcard_for_irregular_text_matches_no_delimiter():
    template = merge_strings("echo id=a-b_c; done", "echo id=xy; done")
    assert parse_template(template).parts == (
        TemplatePart("echo id="),
        TemplatePart("text", is_volatile=True),
        TemplatePart("; done"),
    )
    assert matches_template(template, '"echo id=p.q; done"')
    assert not matches_template(template, '"echo id=p; rm x; done"')


@pytest.mark.parametrize(
    ("first", "second"),
    [('{"allow":["a"]}', '{"allow":["a","b"]}'), ("a/stable/b", "c-d/stable/e"), ("grant 1;", "grant 1,")],
)
def test_difference_that_cannot_be_isolated_is_not_volatile(first, second):
    assert merge_strings(first, second) == json.dumps(second)


@pytest.mark.parametrize("current", [UNKNOWN, VOLATILE, None, "1", "sensitive:" + "0" * 32])
def test_template_matches_only_known_strings(current):
    assert not matches_template(merge_strings("v 1", "v 2"), current)


def test_string_cannot_imitate_a_template():
    assert not matches_template(json.dumps(merge_strings("v 1", "v 2")), '"v 3"')


def test_template_covers_before_values_and_the_retry_of_a_failed_create():
    approved = mark_volatile_values(*(build_plan("x", "update", before=f"at {index}") for index in (1, 2)))
    assert not find_differences(approved, build_plan("x", "update", before="at 3"))
    assert find_differences(approved, build_plan("x", "update", before="to 3"))
    approved = mark_volatile_values(build_plan("at 1"), build_plan("at 2"))
    assert not find_differences(approved, build_plan("at 4", "replace", before="at 3", tainted=True))
    assert find_differences(approved, build_plan("at 4", "replace", before="to 3", tainted=True))


@given(*[st.text('ab1 -",é\n', max_size=12)] * 2)
def test_merged_value_covers_both_runs_or_is_exact(first, second):
    merged = merge_strings(first, second)
    assert merged in (VOLATILE, json.dumps(second)) or all(
        matches_template(merged, json.dumps(text)) for text in (first, second)
    )
