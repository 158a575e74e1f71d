"""An event loop without I/O, whose time jumps to the next timer whenever everything waits.

asyncio's own handles, which it compares in Python, would take a sixth of a simulation's time.
"""

import asyncio
import itertools
from contextvars import copy_context
from functools import partial
from heapq import heappop, heappush


class _Handle(list):
    """The time, a serial number for ties, the callback, its arguments and its context."""

    __slots__ = ()

    def cancel(self):
        self[2:] = None, None, None


class EventLoop(asyncio.BaseEventLoop):
    def __init__(self):
        super().__init__()
        self.now = 0.0
        self._due, self._timers, self._serials = [], [], itertools.count()
        # Every future calls these. As they are, they run no Python code.
        self.get_debug, self.create_future = bool, partial(asyncio.Future, loop=self)

    def time(self):
        return self.now

    def call_soon(self, callback, *arguments, context=None):
        context = copy_context() if context is None else context
        self._due.append(handle := _Handle((0, 0, callback, arguments, context)))
        return handle

    call_soon_threadsafe = call_soon

    def call_at(self, when, callback, *arguments, context=None):
        context = copy_context() if context is None else context
        handle = _Handle((when, next(self._serials), callback, arguments, context))
        heappush(self._timers, handle)
        return handle

    def call_later(self, delay, callback, *arguments, context=None):
        context = copy_context() if context is None else context
        handle = _Handle((self.now + delay, next(self._serials), callback, arguments, context))
        heappush(self._timers, handle)
        return handle

    def run_in_executor(self, _, function, *arguments):
        """A thread would finish at another moment in each run."""
        future = self.create_future()
        try:
            outcome = future.set_result, function(*arguments)
        except Exception as error:
            outcome = future.set_exception, error
        self.call_soon(lambda: future.cancelled() or outcome[0](outcome[1]))
        return future

    def _run_once(self):
        """All turns until it is stopped."""
        timers = self._timers
        while not self._stopping:
            due, self._due = self._due, []
            if not due:
                while timers and timers[0][2] is None:
                    heappop(timers)
                assert timers, "everything waits, and no timer is set"
                self.now = max(self.now, timers[0][0])
            while timers and timers[0][0] <= self.now:
                due.append(heappop(timers))
            for _, _, callback, arguments, context in due:
                try:
                    if callback is not None:
                        context.run(callback, *arguments)
                except (SystemExit, KeyboardInterrupt):
                    raise
                except BaseException as error:
                    self.call_exception_handler({"message": repr(callback), "exception": error})
