"""Spreads out the work of connecting to many workers, which shares the event loop with webhooks."""

import asyncio
from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")

# A busy event loop stretches this, so connections open no faster than it can serve them.
GAP = 0.001


class Pacer:
    """One for all workers. None waits for an answer in its turn, so a slow one delays no other."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._first_turn = asyncio.Lock()

    async def first_turn(self) -> None:
        """Waits to begin a connection. Those already begun go first, so that some finish early."""
        async with self._first_turn, self._turn:
            await asyncio.sleep(GAP)

    async def each(self, items: Iterable[T], start: Callable[[T], object]) -> None:
        async with self._turn:
            for item in items:
                start(item)
                await asyncio.sleep(GAP)
