import asyncio

from bot.store.write_batches import WriteBatcher


async def test_concurrent_writes_are_batched_in_order_and_a_failing_item_is_isolated():
    batcher, written_batches = WriteBatcher(), []

    async def write_batch(items):
        await asyncio.sleep(0)
        if "bad" in items:
            raise ValueError
        written_batches.append("".join(items))

    async def write_item(item):
        await batcher.write_item(item, write_batch)
        return item in "".join(written_batches)

    assert await asyncio.gather(*map(write_item, "abcd")) == [True] * 4
    results = await asyncio.gather(*map(write_item, ["e", "f", "bad", "g", "h"]), return_exceptions=True)
    assert [result is True for result in results] == [True, True, False, True, True]
    assert written_batches == ["a", "bcd", "e", "f", "gh"]
