"""`wavegate serve`."""

import gc
import os
import sys

lazy import structlog
lazy from aiohttp import web

from bot.cli.common import exit_with_error, report_operator_errors
lazy from bot.app import create_app
lazy from bot.cli import log_config
lazy from bot.settings import read_settings


def run_server() -> None:
    """Run the bot. Its settings are the WAVEGATE_* variables."""
    with report_operator_errors():
        settings = read_settings(os.environ)
        log_config.configure_logging(sys.stderr, log_config.list_secrets(settings, os.environ))
        log = structlog.get_logger()
        app = create_app(settings, os.environ)
        host, port = settings.listen

        def handle_startup(_banner: str) -> None:
            gc.collect()
            # Otherwise each full collection traverses every imported object, and blocks requests for 100 ms.
            gc.freeze()
            log.info(
                "listening",
                address=f"{host}:{port}",
                forges=list(settings.get_forge_arguments()),
                repos=list(settings.repos),
            )
            if settings.sandbox == "off":
                log.warning("the sandbox is off: pull requests' code can read the bot's secrets")

        try:
            web.run_app(app, host=host, port=port, print=handle_startup, access_log=None, shutdown_timeout=10)
        except OSError as error:
            exit_with_error(f"Cannot serve on {host}:{port} (WAVEGATE_LISTEN): {error.strerror or error}.")
        log.info("stopped")
