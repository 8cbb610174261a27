"""An HTTP proxy between Gitea and the bot, in both directions, that records each request with its timing."""

import asyncio
import json
import time
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web

from bench.support.http_proxy import filter_forwarded_headers, forward_request

STATUS_TIMEOUT_SECONDS = 900


@dataclass(frozen=True)
class RecordedRequest:
    start_time: float
    end_time: float
    label: str
    """A webhook's event, or a call's method and path."""
    body: bytes
    headers: dict[str, str]

    def is_status(self, commit: str, context: str) -> bool:
        return self.label.endswith(f"/statuses/{commit}") and json.loads(self.body)["context"] == f"wavegate/{context}"


@dataclass
class RecordingProxy:
    session: aiohttp.ClientSession
    gitea_url: str
    bot_url: str
    webhooks: list[RecordedRequest] = field(default_factory=list)
    calls: list[RecordedRequest] = field(default_factory=list)
    _activity_event: asyncio.Event = field(default_factory=asyncio.Event)

    def create_app(self) -> web.Application:
        app = web.Application(client_max_size=2**28)
        app.router.add_route("*", "/{path:.*}", self._handle_request)
        return app

    async def _handle_request(self, request: web.Request) -> web.Response:
        start_time, body, headers = time.monotonic(), await request.read(), filter_forwarded_headers(request.headers)
        is_webhook = request.path.startswith("/webhooks/")
        response = await forward_request(self.session, request, self.bot_url if is_webhook else self.gitea_url)
        label = request.headers["X-Gitea-Event"] if is_webhook else f"{request.method} {request.path}"
        (self.webhooks if is_webhook else self.calls).append(
            RecordedRequest(start_time, time.monotonic(), label, body, headers)
        )
        self._activity_event.set()
        return response

    def clear_recording(self) -> None:
        self.webhooks.clear()
        self.calls.clear()

    def get_arrival_time(self, *events: str) -> float:
        """Return the start time of the first recorded webhook for one of `events`."""
        return min(webhook.start_time for webhook in self.webhooks if webhook.label.startswith(events))

    async def wait_for_status(
        self, commit: str, context: str, state: str = "success", description_prefix: str = ""
    ) -> float:
        """Wait until the bot sets `context` on `commit` to `state`, and return the time at which Gitea accepted it."""
        async with asyncio.timeout(STATUS_TIMEOUT_SECONDS):
            checked_count = 0
            while True:
                for call in self.calls[checked_count:]:
                    if call.is_status(commit, context):
                        status = json.loads(call.body)
                        if status["state"] == state and status["description"].startswith(description_prefix):
                            return call.end_time
                        if status["state"] == "failure":
                            raise RuntimeError(f"wavegate/{context} failed: {status['description']}")
                checked_count = len(self.calls)
                self._activity_event.clear()
                await self._activity_event.wait()

    async def wait_until_idle(self, idle_seconds: float = 1) -> None:
        while True:
            self._activity_event.clear()
            try:
                await asyncio.wait_for(self._activity_event.wait(), idle_seconds)
            except TimeoutError:
                return
