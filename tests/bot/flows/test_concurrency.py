import asyncio

from structlog.testing import capture_logs

from bot.flows import concurrency


async def test_cancellation_poll_logs_an_outage_once_and_keeps_polling(monkeypatch):
    monkeypatch.setattr(concurrency, "POLL_INTERVAL_SECONDS", 0)
    errors = [OSError(), OSError(), OSError()]

    async def is_cancelled():
        if errors:
            raise errors.pop()
        return True

    with capture_logs() as log_lines:
        assert await concurrency.run_until_cancelled(is_cancelled, asyncio.sleep(60, "finished")) is None
    assert [(line["log_level"], line["error"]) for line in log_lines] == [("warning", "OSError")]
