"""Frozen objects are spared by collections, but their cycles do not stay for ever."""

import asyncio
import gc
import sys
import weakref

import pytest

from fleetqueue.app import collector


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.mark.looptime
async def test_a_frozen_cycle_is_freed_once_the_peak_of_memory_has_risen(monkeypatch):
    monkeypatch.setattr(collector, "CPU_BETWEEN_COLLECTIONS", 0)
    monkeypatch.setattr(collector, "FREEZE_AFTER", -1)
    monkeypatch.setattr(collector, "PAUSE", collector.THAW_INTERVAL)
    peak, cycle = 100, Cycle()
    seen = weakref.ref(cycle)
    gc.freeze()  # spares this test a visit to all that other tests have made
    young = weakref.ref(Cycle())
    tasks = asyncio.gather(collector.collect_young(), collector.collect_frozen(lambda: peak))
    try:
        del cycle
        await asyncio.sleep(2.5 * collector.THAW_INTERVAL)
        assert young() is None
        assert seen() is not None
        peak = 130
        await asyncio.sleep(collector.THAW_INTERVAL)
        assert seen() is None
    finally:
        tasks.cancel()
        await asyncio.wait([tasks])
        gc.unfreeze()


@pytest.mark.looptime
async def test_frozen_cycles_are_freed_again_and_again_without_a_new_peak(monkeypatch):
    """If each thaw waited for a new peak, every peak would be higher than the last."""
    monkeypatch.setattr(collector, "THAW_AT_GROWTH", 1 + 20_000 / sys.getallocatedblocks())
    gc.freeze()
    thawing = asyncio.create_task(collector.collect_frozen(lambda: 100))
    try:
        await asyncio.sleep(1.5 * collector.THAW_INTERVAL)
        for _ in range(2):
            cycle = Cycle()
            cycle.held, seen = [object() for _ in range(200_000)], weakref.ref(cycle)
            gc.freeze()
            del cycle
            await asyncio.sleep(collector.THAW_INTERVAL)
            assert seen() is None
    finally:
        thawing.cancel()
        await asyncio.wait([thawing])
        gc.unfreeze()
