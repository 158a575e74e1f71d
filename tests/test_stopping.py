"""The operator stops even if a task of its frame does not."""

import asyncio
from contextlib import suppress

import pytest

from fleetqueue.app import frame


@pytest.mark.looptime
async def test_a_task_that_misses_its_cancellation_is_ended_after_our_own_work():
    stop, ended = asyncio.Event(), []

    async def finish():
        ended.append("ours")

    async def watch():
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        try:
            await asyncio.Event().wait()
        finally:
            ended.append("watcher")

    async with asyncio.timeout(60), frame.sure_to_stop(stop, finish):
        watcher = asyncio.create_task(watch())
        await asyncio.sleep(30)
        assert ended == []
        stop.set()
        watcher.cancel()
        await asyncio.wait([watcher])
    assert ended == ["ours", "watcher"]
