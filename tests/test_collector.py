"""Frozen objects are spared by collections, but their cycles do not stay for ever."""

import asyncio
import gc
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
