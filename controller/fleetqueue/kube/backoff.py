"""Waiting: longer after each failure, or until something happens."""

import asyncio
import random
from contextlib import suppress


def delay(failures: int, first: float, most: float) -> float:
    """Doubles with each failure. The jitter keeps many clients from retrying in step."""
    return min(first * 2.0 ** min(failures - 1, 30), most) * random.uniform(0.8, 1.0)


async def sleep_unless(wake: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await wake.wait()
    wake.clear()
