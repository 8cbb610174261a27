"""Starts the bot's web application outside pytest."""

from aiohttp import web
from aiohttp.test_utils import TestServer


async def start_test_server(app: web.Application, port: int) -> TestServer:
    """Serve `app` on loopback, in place of the `aiohttp_server` fixture that `BotHarness` uses in tests."""
    server = TestServer(app, port=port)
    await server.start_server()
    return server
