"""Time that passes only while everything waits, and clocks that read it."""

import asyncio
import contextvars
import traceback

from tests.simulation.event_loop import EventLoop

EPOCH = 1_800_000_000.0
MAX_READS_AT_ONE_INSTANT = 20_000


class VirtualTime:
    def __init__(self):
        self.loop = EventLoop()
        self.loop.set_exception_handler(self._unhandled)
        self._failure = None
        self._waiting = None

    @property
    def now(self):
        """Seconds since the start."""
        return self.loop.now

    def later(self, seconds, function, *arguments):
        self.loop.call_later(seconds, function, *arguments, context=contextvars.Context())

    def spawn(self, coroutine):
        return self.loop.create_task(coroutine, context=contextvars.Context())

    def run(self, coroutine):
        """Lets everything run until the coroutine ends. Raises the first failure meanwhile."""
        self._waiting = self.spawn(coroutine)
        if self._failure:
            self._waiting.cancel()
        try:
            return self.loop.run_until_complete(self._waiting)
        finally:
            if self._failure:
                raise self._failure

    def fail(self, error):
        """For code that the product calls, or might: it would catch an exception and go on."""
        self._failure = self._failure or error
        if self._waiting:
            self._waiting.cancel()

    def close(self):
        while tasks := asyncio.all_tasks(self.loop):
            for task in tasks:
                task.cancel()
            self.loop.run_until_complete(asyncio.wait(tasks))
        self.loop.run_until_complete(self.loop.shutdown_asyncgens())
        self.loop.close()

    def _unhandled(self, _, context):
        self.fail(context.get("exception") or AssertionError(context["message"]))


class Spinning(BaseException):
    """No Exception, which a controller would catch."""


class Clock:
    """One cluster's. Code that never waits would stop virtual time, so this ends it."""

    def __init__(self, time, skew=0.0):
        self._time, self._skew = time, skew
        self._instant, self._reads = None, 0

    def now(self):
        return EPOCH + self._skew + self._read()

    def monotonic(self):
        # It creeps, or a wait for a rounding error would never be over.
        return 1000 + self._read() + self._reads * 1e-11

    def _read(self):
        now = self._time.loop.now
        self._instant, self._reads = now, self._reads + 1 if now == self._instant else 0
        if self._reads > MAX_READS_AT_ONE_INSTANT:
            where = "".join(traceback.format_stack(limit=4))
            self._time.fail(AssertionError(f"an operator spins, and never waits:\n{where}"))
            raise Spinning
        return now
