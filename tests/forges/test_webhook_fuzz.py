"""Fuzzed signed webhooks. Every accepted value must be safe to store in PostgreSQL and to pass to git."""

import hmac
import json
import re
from dataclasses import asdict
from datetime import datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forges.errors import WebhookPayloadError, WebhookSignatureError
from forges.gitea import webhooks as gitea
from forges.github import webhooks as github
from forges.gitlab.webhooks import WebhookReader

SECRET, OLD_SHA, NEW_SHA, NOON = "sesame", "a" * 40, "b" * 40, "2026-01-01T12:00:00Z"
USER, TIMESTAMP_FIELDS = {"id": 7, "login": "ann"}, {"created_at": NOON, "updated_at": NOON}
REPO = {"repository": {"full_name": "acme/infra"}, "sender": USER}
PUSH = {"ref": "refs/heads/main", "before": OLD_SHA, "after": NEW_SHA}
REVIEW = {"id": 1, "user": USER, "body": "Hi", "submitted_at": NOON}
COMMENT = REPO | {
    "action": "created",
    "comment": {"id": 1, "node_id": "C1", "user": USER, "body": "Hi", **TIMESTAMP_FIELDS},
}
BRANCH_REF = {"label": "x", "ref": "x", "sha": NEW_SHA, "repo_id": 1}
GITEA_PULL = {"id": 1, "number": 3, "state": "open", "merged": False, "user": USER, "html_url": "", **TIMESTAMP_FIELDS}
GROUP = {"head_ref": "refs/heads/gh-readonly-queue/main/pr-3-abc", "head_sha": NEW_SHA}
PROJECT = {"project": {"path_with_namespace": "acme/infra"}, "user": {"id": 7, "username": "ann"}}
REQUEST = {"iid": 3, "source_branch": "x", "oldrev": OLD_SHA, "last_commit": {"id": NEW_SHA}}
NOTE = {"id": 1, "author_id": 7, "note": "Hi", "noteable_type": "Issue", **TIMESTAMP_FIELDS}
PAYLOADS = {
    "github pull_request": REPO | PUSH | {"action": "synchronize", "pull_request": {"number": 3, "head": BRANCH_REF}},
    "github pull_request_review": REPO | {"action": "submitted", "pull_request": {"number": 3}, "review": REVIEW},
    "github pull_request_review_comment": COMMENT | {"pull_request": {"number": 3}},
    "github issue_comment": COMMENT | {"issue": {"number": 3, "pull_request": {}}},
    "github push": REPO | PUSH | {"deleted": False},
    "github merge_group": REPO | {"action": "checks_requested", "merge_group": GROUP},
    "gitea pull_request": REPO
    | {"action": "synchronized", "pull_request": GITEA_PULL | {"head": BRANCH_REF, "base": BRANCH_REF}},
    "gitea issue_comment": COMMENT | {"is_pull": True, "issue": {"number": 3}},
    "gitea push": REPO | PUSH | {"pusher": USER},
    "gitlab merge_request": PROJECT | {"object_kind": "merge_request", "object_attributes": REQUEST},
    "gitlab note": PROJECT | {"object_kind": "note", "object_attributes": NOTE, "issue": {"iid": 3}},
    "gitlab push": PROJECT | PUSH | {"object_kind": "push", "user_id": 7, "user_username": "ann"},
    "gitlab pipeline": PROJECT | {"object_kind": "pipeline", "object_attributes": {"ref": "x", "source": "push"}},
}
TEXTS = [
    "",
    "a\0b",
    "refs/heads/\0",
    "\ud800",
    "refs/heads/" + "é" * 5000,
    "--upload-pack=x",
    f"{NEW_SHA}\n",
    "9" * 5000,
]
TIMESTAMPS = [
    "0001-01-01T00:00:00+23:59",
    "9999-12-31T23:59:59-23:59",
    "2026-01-01T13:00:00+01:00",
    "2026-02-30 00:00 UTC",
]
RAW_VALUES = [
    b"9" * 5000,
    b"1e999",
    b"NaN",
    b'"\xff\xfe"',
    b'"\xed\xa0\x80"',
    b"[" * 9999 + b"]" * 9999,
    b'{"a":' * 9999,
]
VALUES = [None, True, 0, -1, 2**63, -(2**63) - 1, 0.5, [], {}, *TEXTS, *TIMESTAMPS]
EDGE_CASE_VALUES = RAW_VALUES + [json.dumps(value).encode() for value in VALUES]


def read_signed_webhook(webhook_name, body, **header_overrides):
    forge, event = webhook_name.split()
    signature = hmac.digest(SECRET.encode(), body, "sha256").hex()
    auth_headers = {
        "x-hub-signature-256": f"sha256={signature}",
        "x-gitea-signature": signature,
        "x-gitlab-token": SECRET,
    }
    headers = (
        auth_headers | {f"x-{forge}-event": event, f"x-{forge}-delivery": "1", "webhook-id": "1"} | header_overrides
    )
    if forge == "gitlab":
        return WebhookReader(SECRET).read_webhook(headers, body, 0)
    return {"github": github, "gitea": gitea}[forge].read_webhook(SECRET, headers, body)


def iterate_fields(node, path=()):
    for key, value in node.items():
        yield (*path, key), value
        if isinstance(value, dict):
            yield from iterate_fields(value, (*path, key))


def replace_value(node, path, raw_value):
    def insert_placeholder(node, key, *rest):
        return node | {key: insert_placeholder(node[key], *rest) if rest else "<here>"}

    return json.dumps(insert_placeholder(node, *path)).encode().replace(b'"<here>"', raw_value)


def is_rejected_or_safe(webhook_name, body, **headers):
    try:
        delivery = read_signed_webhook(webhook_name, body, **headers)
    except (WebhookPayloadError, WebhookSignatureError) as error:
        # The message appears in the HTTP response and the log.
        return len(str(error).encode()) < 500
    return all(is_safe_value(path[-1], value) for path, value in iterate_fields(asdict(delivery))) if delivery else True


def is_safe_value(field, value):
    match value:
        case str() if field in ("before", "after", "head"):
            return re.fullmatch("[0-9a-f]{40}", value)
        case str():
            return b"\0" not in value.encode() and (field == "body" or len(value) <= 1000)
        case int():
            return (0 if field == "number" else -(2**63) - 1) < value < 2**63
        case datetime():
            return value.utcoffset() == timedelta(0)
    return True


@pytest.mark.parametrize("webhook_name", PAYLOADS)
def test_edge_case_values_in_every_field_are_rejected_or_safe(webhook_name):
    assert read_signed_webhook(webhook_name, json.dumps(PAYLOADS[webhook_name]).encode()).event.repo == "acme/infra"
    cases = [(path, raw_value) for path, _ in iterate_fields(PAYLOADS[webhook_name]) for raw_value in EDGE_CASE_VALUES]
    assert [
        (path, raw_value[:40])
        for path, raw_value in cases
        if not is_rejected_or_safe(webhook_name, replace_value(PAYLOADS[webhook_name], path, raw_value))
    ] == []


@settings(max_examples=200)
@given(
    st.sampled_from(sorted(PAYLOADS)),
    st.lists(st.tuples(st.integers(0, 600), st.integers(0, 9), st.binary(max_size=9))),
)
def test_corrupted_body_is_rejected_or_safe(webhook_name, edits):
    body = bytearray(json.dumps(PAYLOADS[webhook_name]).encode())
    for start, length, replacement in edits:
        body[start : start + length] = replacement
    assert is_rejected_or_safe(webhook_name, bytes(body))


@given(
    st.sampled_from(sorted(PAYLOADS)),
    st.sampled_from([*TEXTS, "\udcff"]) | st.binary().map(lambda raw_value: raw_value.decode("latin-1")),
)
def test_corrupted_headers_are_rejected_or_safe(webhook_name, text):
    forge = webhook_name.split()[0]
    for header in (f"x-{forge}-delivery", f"x-{forge}-event", f"x-{forge}-signature", f"x-{forge}-token", "webhook-id"):
        assert is_rejected_or_safe(webhook_name, json.dumps(PAYLOADS[webhook_name]).encode(), **{header: text})


@pytest.mark.parametrize("webhook_name", ["github issue_comment", "gitea issue_comment", "gitlab note"])
def test_nul_in_comment_is_replaced_and_command_preserved(webhook_name):
    body = json.dumps(PAYLOADS[webhook_name]).replace('"Hi"', '"/wavegate reject a\\u0000b"').encode()
    assert read_signed_webhook(webhook_name, body).event.comment.body == "/wavegate reject a\ufffdb"
