"""The database as the event loop sees it: every call runs in a thread, even the import."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from fleetqueue.history.errors import Unavailable

if TYPE_CHECKING:
    from fleetqueue.history.sql.store import Store

T = TypeVar("T")

READS_AT_ONCE = 3
READ_SECONDS = 15


def in_thread(function: Callable[[], T]) -> Awaitable[T]:
    """Not in a pool, whose threads would keep the process from ending while the database hangs."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="history", daemon=True).start()
    return asyncio.wrap_future(future)


class Archive:
    def __init__(
        self, url: str, run: Callable[[Callable[[], Any]], Awaitable[Any]] = in_thread
    ) -> None:
        self.behind = ""
        """Why the latest attempts are not in it, if that has lasted."""
        self._url, self._run = url, run
        self._turns = asyncio.Semaphore(READS_AT_ONCE)

    async def call(self, work: Callable[["Store"], T]) -> T:
        """It may take for ever. Raises Unavailable."""
        result: T = await self._run(lambda: work(self._store))
        return result

    async def read(self, work: Callable[["Store"], T]) -> T:
        """For users, who can be many. A thread keeps its turn after its user has given up."""
        try:
            async with asyncio.timeout(READ_SECONDS):
                await self._turns.acquire()
                reading = asyncio.create_task(self.call(work))
                reading.add_done_callback(self._end_turn)
                return await asyncio.shield(reading)
        except TimeoutError:
            raise Unavailable(f"it has not answered in {READ_SECONDS} s") from None

    def _end_turn(self, reading: asyncio.Task[Any]) -> None:
        self._turns.release()
        if not reading.cancelled():
            reading.exception()  # or asyncio would log it, if the user has gone

    @cached_property
    def _store(self) -> "Store":
        from fleetqueue.history.sql.store import Store

        return Store(self._url)
