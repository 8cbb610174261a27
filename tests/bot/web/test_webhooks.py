"""Verification and storage of a webhook, before the response is sent."""

import hashlib
import hmac
import json

import pytest
import sqlalchemy as sa

from bot.app import create_app
from bot.settings import read_settings
from bot.store import tables
from bot.web.webhooks import LARGE_WEBHOOK_BYTES, MAX_WEBHOOK_BYTES, STORE
from tests.support.runner import build_search_path

SECRET = "a webhook secret"


@pytest.fixture
async def client(aiohttp_client, state_backend, tmp_path):
    env = {
        "PATH": build_search_path("tofu"),
        "WAVEGATE_REPOS": "acme/*",
        "WAVEGATE_DATA_DIR": str(tmp_path),
        "WAVEGATE_GITEA_URL": state_backend.url,
        "WAVEGATE_GITEA_TOKEN": "token",
        "WAVEGATE_GITEA_WEBHOOK_SECRET": SECRET,
    }
    return await aiohttp_client(create_app(read_settings(env), env))


def build_push_payload(repo="acme/infra", padding=0):
    event = {"ref": "refs/heads/topic", "before": "1" * 40, "after": "2" * 40, "repository": {"full_name": repo}}
    user = {"id": 7, "login": "author"}
    return json.dumps({**event, "pusher": user, "sender": user, "padding": "x" * padding}).encode()


async def send_webhook(client, body, event="push", secret=SECRET, forge="gitea", delivery="one"):
    signature = hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()
    headers = {"X-Gitea-Signature": signature, "X-Gitea-Delivery": delivery, "Content-Type": "application/json"}
    headers |= {"X-Gitea-Event": event, "X-Gitea-Event-Type": event}
    return (await client.post(f"/webhooks/{forge}", data=body, headers=headers)).status


def count_stored_rows(client):
    """Return the row counts of the deliveries and pushes tables."""
    with client.app[STORE].engine.connect() as conn:
        return [
            conn.scalar(sa.select(sa.func.count()).select_from(table)) for table in (tables.deliveries, tables.pushes)
        ]


async def test_only_signed_events_of_served_repositories_are_stored_once(client):
    assert await send_webhook(client, build_push_payload(), secret="wrong") == 401
    assert (await client.post("/webhooks/gitea", data=build_push_payload())).status == 401
    assert await send_webhook(client, b"{") == 400
    assert await send_webhook(client, build_push_payload(), forge="github") == 404
    assert await send_webhook(client, build_push_payload(), event="wiki") == 200
    assert await send_webhook(client, build_push_payload("other/infra")) == 200
    assert count_stored_rows(client) == [0, 0]
    assert [await send_webhook(client, build_push_payload()) for _ in range(2)] == [202, 202]
    assert count_stored_rows(client) == [1, 1]
    assert await send_webhook(client, build_push_payload(padding=2 * LARGE_WEBHOOK_BYTES), delivery="two") == 202
    assert count_stored_rows(client) == [2, 2]
    assert (await client.get("/healthz")).status == 200


async def test_oversized_webhook_is_rejected_with_or_without_content_length(client):
    async def stream_oversized_body():
        for _ in range(MAX_WEBHOOK_BYTES // 2**20 + 1):
            yield b" " * 2**20

    assert (await client.post("/webhooks/gitea", data=stream_oversized_body())).status == 413
    headers = {"Content-Length": str(MAX_WEBHOOK_BYTES + 1)}
    assert (await client.post("/webhooks/gitea", data=b"", headers=headers)).status == 413
