"""Keeps Python's collector from stopping the process for a time that grows with the caches.

A collection visits every object that is not frozen. So the survivors are frozen once visiting them
takes a while. Reference counts still free those, unless they end in a cycle. Only a collection of
everything finds such cycles, and it is run when they may have begun to cost memory.
"""

import asyncio
import gc
import resource
import sys
import time
from collections.abc import Callable

PAUSE = 0.1
CPU_BETWEEN_COLLECTIONS = 0.3
FREEZE_AFTER = 0.005
"""Seconds that a collection may take."""
HURRY_AFTER = 0.01
"""After a collection that took longer, objects are being made fast, and the next comes sooner."""
THAW_INTERVAL = 600.0
THAW_AT_GROWTH = 1.25
"""Since the last thaw, of the number of objects or of the peak memory. The peak shows a few large
objects, but never falls, so by that alone each thaw would wait for a higher one."""


def peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


async def run() -> None:
    await asyncio.gather(collect_young(), collect_frozen())


async def collect_young() -> None:
    """Python's own trigger counts net growth, and so misses objects that replace frozen ones."""
    due = CPU_BETWEEN_COLLECTIONS
    while True:
        await asyncio.sleep(PAUSE)
        if (began := time.thread_time()) >= due:
            gc.collect()
            if (took := time.thread_time() - began) > FREEZE_AFTER:
                gc.freeze()
            due = began + took + CPU_BETWEEN_COLLECTIONS / (4 if took > HURRY_AFTER else 1)


async def collect_frozen(peak: Callable[[], int] = peak_memory) -> None:
    await asyncio.sleep(THAW_INTERVAL)  # the caches fill meanwhile
    blocks, memory = sys.getallocatedblocks(), peak()
    while True:
        await asyncio.sleep(THAW_INTERVAL)
        if sys.getallocatedblocks() > THAW_AT_GROWTH * blocks or peak() > THAW_AT_GROWTH * memory:
            gc.unfreeze()
            gc.collect()
            gc.freeze()
            blocks, memory = sys.getallocatedblocks(), peak()
