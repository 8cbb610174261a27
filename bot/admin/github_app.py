"""GitHub's manifest flow: a browser posts the manifest, and returns with a code to exchange for credentials."""

import asyncio
import html
import json
import secrets
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from aiohttp import web

from bot.admin.forge_clients import get_oauth_callback_url, get_webhook_url, load_app_manifest
from bot.settings import Settings, SettingsError
from forges.errors import ForgeError

LISTEN_HOST = "127.0.0.1"
REGISTRATION_TIMEOUT_SECONDS = 3600
"""GitHub's own limit, in seconds."""
_MAX_APP_NAME_LENGTH = 34
_PAGE_TEMPLATE = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="color-scheme" content="light dark">
<title>Register Wavegate</title>
<body style="font: 1rem/1.5 system-ui; max-width: 36rem; margin: 4rem auto">
<h1>Register Wavegate</h1>
<p>GitHub will ask you to name the App. It sends webhooks to <code>{hook}</code>, and asks for:
<ul>{permissions}</ul>
<form method="post" action="{action}">
<input type="hidden" name="manifest" value="{manifest}">
<button autofocus style="font: inherit">Continue to GitHub</button>
</form>
"""


def build_manifest(settings: Settings, owner: str | None) -> dict[str, Any]:
    template = load_app_manifest()
    return template | {
        # A name must be unique across GitHub.
        "name": f"{template['name']} {owner or ''}"[:_MAX_APP_NAME_LENGTH].strip(" -"),
        "url": settings.public_url,
        "hook_attributes": {"url": get_webhook_url(settings, "github")},
        "callback_urls": [get_oauth_callback_url(settings, "github")],
    }


async def register_app(
    manifest: Mapping[str, Any],
    form_url: str,
    port: int,
    announce_url: Callable[[str], None],
    exchange_code: Callable[[str], Awaitable[str]],
) -> str:
    """Serve the form that posts `manifest` to `form_url`, and wait for GitHub's redirect.

    `exchange_code` takes GitHub's code and returns the URL to redirect the browser to, which is also returned here.
    """
    state, form_path = secrets.token_urlsafe(24), f"/{secrets.token_urlsafe(12)}"
    redirect_url: asyncio.Future[str] = asyncio.get_running_loop().create_future()
    exchange_lock = asyncio.Lock()

    async def handle_form(request: web.Request) -> web.Response:
        # Use the request's origin, which differs from the listen address behind a forwarded port.
        submitted_manifest = {**manifest, "redirect_url": f"{request.url.origin()}/registered"}
        page = _PAGE_TEMPLATE.format(
            hook=html.escape(manifest["hook_attributes"]["url"]),
            permissions="".join(f"<li>{name}: {level}" for name, level in manifest["default_permissions"].items()),
            action=html.escape(f"{form_url}?state={state}"),
            manifest=html.escape(json.dumps(submitted_manifest)),
        )
        return web.Response(text=page, content_type="text/html", headers={"Referrer-Policy": "no-referrer"})

    async def handle_redirect(request: web.Request) -> web.Response:
        if not secrets.compare_digest(request.query.get("state", "").encode(errors="replace"), state.encode()):
            raise web.HTTPForbidden(text="The state parameter is not the one that `wavegate setup github` issued.")
        async with exchange_lock:
            if not redirect_url.done():
                try:
                    redirect_url.set_result(await exchange_code(request.query.get("code", "")))
                except ForgeError as error:
                    raise web.HTTPBadGateway(text=f"{error}\nReload this page to try again.") from None
                except Exception as error:
                    redirect_url.set_exception(error)
        if redirect_url.exception():
            raise web.HTTPInternalServerError(text="Setup failed. See the error in the terminal.")
        raise web.HTTPSeeOther(redirect_url.result())

    app = web.Application()
    app.add_routes([web.get(form_path, handle_form), web.get("/registered", handle_redirect)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, LISTEN_HOST, port).start()
        except OSError:
            raise SettingsError(f"Port {port} cannot be used. Pass another with --port.") from None
        announce_url(f"http://{LISTEN_HOST}:{runner.addresses[0][1]}{form_path}")
        return await asyncio.wait_for(redirect_url, REGISTRATION_TIMEOUT_SECONDS)
    except TimeoutError:
        raise SettingsError("The App was not registered within an hour. Run this again.") from None
    finally:
        await runner.cleanup()
