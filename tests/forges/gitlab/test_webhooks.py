"""GitLab webhook verification and parsing, with synthetic payloads."""

import json
import time
from datetime import UTC, datetime

import pytest

from forges.errors import WebhookPayloadError, WebhookSignatureError
from forges.gitlab import GitLab
from forges.gitlab.webhooks import WebhookReader, parse_event
from forges.model import PullRequestChanged, Push, Thread, User
from tests.support.gitlab import open_gitlab_driver
from tests.support.gitlab.webhooks import PLAIN_TOKEN, SIGNING_TOKEN, compute_signature

REPO, OLD_SHA, NEW_SHA, NOW = "acme/cloud/eu/infra", "a" * 40, "b" * 40, 1_800_000_000
USER = {"id": 7, "username": "ada", "email": "[REDACTED]"}


def build_payload(kind, **fields):
    return json.dumps({"object_kind": kind, "project": {"path_with_namespace": REPO}, "user": USER, **fields}).encode()


def build_merge_request_payload(user=USER, **attributes):
    defaults = {"iid": 3, "source_branch": "change", "last_commit": {"id": NEW_SHA}}
    return build_payload("merge_request", user=user, object_attributes=defaults | attributes)


def build_note_payload(**attributes):
    timestamp = "2026-01-16 05:56:22 UTC"
    defaults = {"id": 9, "author_id": 7, "note": "Hi", "noteable_type": "MergeRequest"}
    dates = {"created_at": timestamp, "updated_at": timestamp}
    return build_payload(
        "note", object_attributes=defaults | dates | attributes, merge_request={"iid": 3}, issue={"iid": 4}
    )


def build_push_payload(**fields):
    defaults = {"ref": "refs/heads/a/b", "before": OLD_SHA, "after": NEW_SHA, "user_id": 7, "user_username": "ada"}
    return build_payload("push", **defaults | fields)


def build_signed_headers(body, sent_at=NOW, **headers):
    return {
        "Webhook-Id": "d1",
        "Webhook-Timestamp": str(sent_at),
        "Webhook-Signature": compute_signature("d1", sent_at, body),
    } | headers


def test_one_valid_signature_among_several_is_accepted():
    body = build_merge_request_payload()
    headers = build_signed_headers(body)
    headers["Webhook-Signature"] = f"v1,AAAA v2,BBBB {headers['Webhook-Signature']}"
    delivery = WebhookReader(f" {SIGNING_TOKEN}\r\n").read_webhook(headers, body, NOW + 299)
    assert (delivery.id, delivery.event) == ("d1", PullRequestChanged(REPO, 3))


@pytest.mark.parametrize(
    "headers",
    [
        {"X-Gitlab-Token": SIGNING_TOKEN},
        build_signed_headers(build_merge_request_payload(), NOW - 301),
        build_signed_headers(build_merge_request_payload(), NOW + 301),
        build_signed_headers(build_merge_request_payload(), "nan"),
        build_signed_headers(build_merge_request_payload(), "9" * 5000),
        build_signed_headers(build_merge_request_payload(iid=4)),
        build_signed_headers(build_merge_request_payload()) | {"Webhook-Id": "d2"},
        build_signed_headers(build_merge_request_payload(), NOW - 900) | {"Webhook-Timestamp": str(NOW)},
        build_signed_headers(build_merge_request_payload())
        | {"Webhook-Signature": "v1,é\udcff", "X-Gitlab-Token": SIGNING_TOKEN},
    ],
)
def test_signing_token_requires_valid_recent_signature(headers):
    with pytest.raises(WebhookSignatureError):
        WebhookReader(SIGNING_TOKEN).read_webhook(headers, build_merge_request_payload(), NOW)


@pytest.mark.parametrize("token", ["", PLAIN_TOKEN[:-1], PLAIN_TOKEN.upper(), "é\udcff"])
def test_invalid_token_is_rejected_before_parsing(token):
    with pytest.raises(WebhookSignatureError):
        WebhookReader(PLAIN_TOKEN).read_webhook({"X-Gitlab-Token": token}, b"not json", NOW)


async def test_adapter_checks_signature_timestamp_against_current_time(tmp_path):
    async with open_gitlab_driver(tmp_path, signed=True) as forge_driver:
        forge_driver.fake_forge.webhook_emitter.emit_push_event(
            forge_driver.users["author"], "refs/heads/main", OLD_SHA, NEW_SHA
        )
        (webhook,) = forge_driver.fake_forge.webhooks.history
        forge = forge_driver.create_adapter()
    assert forge.read_webhook(webhook.headers, webhook.body).event.push.after == NEW_SHA
    with pytest.raises(WebhookSignatureError, match="timestamp"):
        forge.read_webhook(build_signed_headers(webhook.body, int(time.time()) - 3600), webhook.body)


def test_delivery_id_is_stable_on_resend_and_ignores_event_uuid():
    def get_delivery_id(body, **headers):
        return WebhookReader(PLAIN_TOKEN).read_webhook({"x-gitlab-token": PLAIN_TOKEN, **headers}, body, NOW).id

    assert get_delivery_id(build_merge_request_payload(), **{"Idempotency-Key": "k"}) == "k"
    first_headers, resent_headers = ({"X-Gitlab-Event-UUID": "chain", "X-Gitlab-Webhook-UUID": uuid} for uuid in "12")
    assert get_delivery_id(build_merge_request_payload(), **first_headers) == get_delivery_id(
        build_merge_request_payload(), **resent_headers
    )
    assert get_delivery_id(build_merge_request_payload(), **first_headers) != get_delivery_id(
        build_push_payload(), **first_headers
    )


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"last_commit": None},
        *({"action": action} for action in ("open", "update", "approval", "approved", "unapproved", "merge", "new")),
    ],
)
def test_merge_request_event_without_oldrev_has_no_push(attributes):
    assert parse_event(build_merge_request_payload(**attributes)) == PullRequestChanged(REPO, 3)


def test_update_with_oldrev_and_user_id_has_push():
    assert parse_event(build_merge_request_payload(action="update", oldrev=OLD_SHA)).push == Push(
        "change", User(7, "ada"), OLD_SHA, NEW_SHA
    )
    assert parse_event(
        build_merge_request_payload({"username": "ada"}, action="update", oldrev=OLD_SHA)
    ) == PullRequestChanged(REPO, 3)


@pytest.mark.parametrize(
    "raw_timestamp",
    ["2026-01-16 05:56:22 UTC", "2026-01-16T05:56:22.000Z", "2026-01-16 06:56:22 +0100", "2026-01-16T00:56:22-05:00"],
)
def test_every_timestamp_format_converts_to_utc(raw_timestamp):
    created_at = parse_event(build_note_payload(created_at=raw_timestamp)).comment.created_at
    assert (created_at, created_at.tzinfo) == (datetime(2026, 1, 16, 5, 56, 22, tzinfo=UTC), UTC)


def test_notes_on_merge_requests_and_issues_emit_events():
    assert parse_event(build_note_payload(action="create")).thread == Thread(REPO, "pull", 3)
    assert parse_event(build_note_payload(noteable_type="Issue")).thread == Thread(REPO, "issue", 4)


@pytest.mark.parametrize(
    "body",
    [
        build_note_payload(system=True),
        build_note_payload(noteable_type="Commit"),
        build_push_payload(after="0" * 40),
        build_push_payload(ref="refs/tags/v1"),
        build_payload("build", object_attributes={"id": 1}),
        build_payload("pipeline", object_attributes={"ref": "v1", "tag": True}),
        build_payload("pipeline", object_attributes={"ref": "change", "source": "external"}),
        b'{"object_kind": "note", "object_attributes": {"noteable_type": "Epic"}}',
        b'{"event_name": "user_create"}',
    ],
)
def test_unsupported_events_are_ignored(body):
    assert parse_event(body) is None


@pytest.mark.parametrize(("action", "is_edited"), [("create", False), ("update", True)])
def test_note_action_determines_edit_state(action, is_edited):
    assert parse_event(build_note_payload(action=action)).comment.is_edited == is_edited


@pytest.mark.parametrize(
    ("body", "expected_text"),
    [
        (b"", "body"),
        (b"[]", "body"),
        (b"[" * 100_000, "body"),
        (build_merge_request_payload(iid=None), "object_attributes.iid"),
        (build_note_payload(created_at="2026-01-16 05:56:22"), "created_at"),
        (build_push_payload(after="--upload-pack=x"), "after"),
    ],
    ids=range(6),
)
def test_payload_error_names_invalid_field(body, expected_text):
    with pytest.raises(WebhookPayloadError, match=expected_text):
        parse_event(body)


@pytest.mark.parametrize(
    ("setting", "value", "expected_text"),
    [
        ("webhook_secret", " \n", "secret is empty"),
        ("webhook_secret", "whsec_", "signing key"),
        ("webhook_secret", "whsec_hunter2é", "signing key"),
        ("token", "", "token is empty"),
        ("token", "hunter2\nhunter2", "token"),
        ("url", "gitlab.example.com", "URL"),
        ("url", "https://bot:hunter2@gitlab.example.com", "URL"),
    ],
)
def test_invalid_setting_error_names_setting_and_omits_secret(setting, value, expected_text):
    with pytest.raises(ValueError, match=expected_text) as error_info:
        GitLab(**{"url": "https://gitlab.example.com", "token": "t", "webhook_secret": "s", setting: value})
    assert "hunter2" not in str(error_info.value)
