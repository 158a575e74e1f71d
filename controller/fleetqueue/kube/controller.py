"""What every controller is: a table of what wakes it, and a function that reconciles one key."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, ParamSpec, Protocol

from fleetqueue.kube.workqueue import WorkQueue

log = logging.getLogger(__name__)

P = ParamSpec("P")


class Source(Protocol[P]):
    """Calls its listeners on every change, as a Store does."""

    listeners: list[Callable[P, None]]


class Signal(Generic[P]):
    """A source of changes that no Store shows."""

    def __init__(self) -> None:
        self.listeners: list[Callable[P, None]] = []

    def emit(self, *args: P.args, **kwargs: P.kwargs) -> None:
        for listener in self.listeners:
            try:
                listener(*args, **kwargs)
            except Exception:
                log.exception("A change could not be handled")  # the others must still hear of it


@dataclass(frozen=True)
class Watch(Generic[P]):
    source: Source[P]
    keys: Callable[P, Iterable[str]]
    """Maps a change to the keys that it concerns. It may also take note of the change."""
    after: float = 0
    """Changes are gathered for this many seconds."""
    lazily: bool = False
    """For keys that come by the thousand and can wait."""

    def listener(self, queue: WorkQueue) -> Callable[P, None]:
        add: Callable[[str], None] = queue.add_lazily if self.lazily else queue.add
        if self.after:
            add = partial(queue.add_after, seconds=self.after)

        def enqueue(*args: P.args, **kwargs: P.kwargs) -> None:
            for key in self.keys(*args, **kwargs):
                add(key)

        return enqueue


def its_key(key: str, *_: object) -> list[str]:
    """For a Watch of the Store of the controller's own kind."""
    return [key]


class Controller(Protocol):
    queue: WorkQueue
    """Calls `reconcile`."""

    def watches(self) -> Iterable[Watch[Any]]:
        """Everything that wakes it, apart from its own timers."""
        ...

    async def reconcile(self, key: str, /) -> None:
        """After an exception, the key is tried again with back-off."""
        ...

    async def start(self, group: asyncio.TaskGroup) -> None:
        """Queue what exists already, and start any other tasks. The watches are in place."""
        return

    async def run(self) -> None:
        with ExitStack() as subscriptions:
            for watch in self.watches():
                watch.source.listeners.append(listener := watch.listener(self.queue))
                subscriptions.callback(watch.source.listeners.remove, listener)
            async with asyncio.TaskGroup() as group:
                await self.start(group)
                await self.queue.run()
