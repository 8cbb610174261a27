"""A loopback HTTP server that records requests and injects faults into those that match a pattern."""

import asyncio
import contextlib
import re
import traceback
from dataclasses import dataclass

from aiohttp import ClientSession, web
from aiohttp.test_utils import TestServer
from yarl import URL

NO_RESPONSE = "silence"
"""A pseudo-status: send no response until the client disconnects."""
TRUNCATED = "truncated"
"""A pseudo-status: send 200 with a valid JSON body that is shorter than its Content-Length."""
_HOP_BY_HOP_HEADERS = ("Connection", "Content-Encoding", "Content-Length", "Transfer-Encoding")


@dataclass
class Fault:
    pattern: str
    status: int | str | None
    remaining_count: int
    headers: dict
    body: object
    after_effect: bool

    async def build_response(self, request):
        while self.status == NO_RESPONSE and request.transport:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        if not request.transport:
            return web.Response()
        if self.status == TRUNCATED:
            request.transport.write(
                b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 99\r\n\r\n[]"
            )
        if self.status in (None, TRUNCATED):
            request.transport.close()
            return web.Response()
        if isinstance(self.body, str):
            return web.Response(text=self.body, status=self.status, headers=self.headers, content_type="text/html")
        return web.json_response(self.body, status=self.status, headers=self.headers)


@dataclass(frozen=True)
class RecordedRequest:
    method: str
    path: str
    """The raw path, including the query string."""
    status: int
    client_port: int

    def __str__(self):
        return f"{self.method} {self.path}"


class FaultServer:
    def __init__(self):
        self.url = None
        """`http://127.0.0.1:PORT` while the server is running."""
        self.calls = []
        """Every API request. Git requests are excluded."""
        self.handler_errors = []
        """Requests to unknown routes, and handler exceptions. Any entry fails the test at teardown."""
        self._faults = []

    def inject_fault(self, pattern, status=500, *, times=1, headers=None, body=None, after_effect=False):
        """Return `status` for the next `times` API or git requests whose `METHOD /path?query` matches `pattern`.

        A `status` of None closes the connection. With `after_effect`, the handler runs and only its response is
        replaced.
        """
        body = {"message": "Injected fault"} if body is None else body
        self._faults.append(Fault(pattern, status, times, headers or {}, body, after_effect))

    def list_unused_faults(self):
        return [fault.pattern for fault in self._faults if fault.remaining_count]

    def find_calls(self, pattern):
        return [call for call in self.calls if re.search(pattern, str(call))]

    @contextlib.asynccontextmanager
    async def serve_routes(self, routes):
        app = web.Application(middlewares=[self._intercept_request], client_max_size=256 * 2**20)
        app.add_routes(routes)
        async with TestServer(app, host="127.0.0.1") as server:
            self.url = f"http://127.0.0.1:{server.port}"
            yield
        assert not self.handler_errors, "\n".join(self.handler_errors)

    @web.middleware
    async def _intercept_request(self, request, handler):
        request_line = f"{request.method} {request.raw_path}"
        port = request.transport and request.transport.get_extra_info("peername")[1]
        fault = next(
            (fault for fault in self._faults if fault.remaining_count and re.search(fault.pattern, request_line)), None
        )
        if fault:
            fault.remaining_count -= 1
            if fault.after_effect:
                await self._call_handler(request, handler, request_line)
        response = (
            await fault.build_response(request) if fault else await self._call_handler(request, handler, request_line)
        )
        if ".git/" not in request.path:
            self.calls.append(RecordedRequest(request.method, request.raw_path, response.status, port))
        return response

    async def _call_handler(self, request, handler, request_line):
        if request.match_info.http_exception:
            self.handler_errors.append(f"Unknown route: {request_line}")
            return web.json_response({"message": "Unknown route"}, status=501)
        try:
            return await handler(request)
        except web.HTTPException as error:
            return web.Response(body=error.body, status=error.status, headers=error.headers)
        except ConnectionError:
            return web.Response(status=400)
        except Exception:
            self.handler_errors.append(
                f"The fake server raised an exception on {request_line}\n{traceback.format_exc()}"
            )
            return web.json_response({"message": "The fake server raised an exception"}, status=500)


@contextlib.asynccontextmanager
async def start_fault_proxy(url):
    """Yield a `FaultServer` that forwards requests to `url`, a real server that the test started."""

    async def forward_request(request):
        headers = {name: value for name, value in request.headers.items() if name not in _HOP_BY_HOP_HEADERS}
        target_url = URL(url + request.raw_path, encoded=True)
        pending_response = session.request(
            request.method, target_url, headers=headers, data=await request.read(), allow_redirects=False
        )
        async with pending_response as response:
            headers = {name: value for name, value in response.headers.items() if name not in _HOP_BY_HOP_HEADERS}
            return web.Response(body=await response.read(), status=response.status, headers=headers)

    proxy = FaultServer()
    async with ClientSession() as session, proxy.serve_routes([web.route("*", "/{path:.*}", forward_request)]):
        yield proxy
