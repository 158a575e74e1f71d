"""Stores logs, many in one write, and deletes those that are too old or too many."""

import asyncio
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fleetqueue.api.objects import Json
from fleetqueue.api.resources import LOG_BUNDLE
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.kube.client import ApiError
from fleetqueue.kube.controller import Controller, Watch
from fleetqueue.kube.workqueue import WorkQueue
from fleetqueue.lifecycle.attempts import bundles
from fleetqueue.lifecycle.attempts.bundles import Bundle, Shelf
from fleetqueue.lifecycle.attempts.shelves import Shelves

log = logging.getLogger(__name__)

# A batch is written once no log has come for a moment, or at the latest after the longer time.
QUIET_SECONDS = 1.0
BATCH_SECONDS = 10.0
MAX_UNWRITTEN = 16 * 2**20
# A former leader's last create may land after our list.
RELIST_SECONDS = 3600
_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_KEY = "all"


class _Unwritten(NamedTuple):
    shelf: Shelf
    logs: Sequence[Json]
    size: int
    done: Callable[[], None]


class LogBundleController(Controller):
    def __init__(self, local: LocalCluster) -> None:
        self.queue = WorkQueue("Kept logs", self.reconcile, kind="")
        self._local, self._settings = local, local.configuration.fleetqueue.logs
        self._unwritten: list[_Unwritten] = []
        self._unwritten_size = 0
        self._budget = bundles.Budget(self._settings)
        self._stored = Shelves(self._settings)
        self._quiet_at = self._due_at = 0.0
        self._hurries = 0
        self._listed_at = -math.inf

    def watches(self) -> list[Watch[Any]]:
        return []

    async def start(self, group: asyncio.TaskGroup) -> None:
        self.queue.add(_KEY)

    def add(self, shelf: Shelf, logs: Sequence[Json], done: Callable[[], None]) -> None:
        """`done` is called once they are stored, or cannot be."""
        now, size = self._local.clock.monotonic(), bundles.size_of(logs)
        is_full = self._unwritten_size > MAX_UNWRITTEN
        if not logs or is_full or not self._budget.take(shelf, size, now):
            return done()
        self._quiet_at = now + QUIET_SECONDS
        self._due_at = self._due_at if self._unwritten else now + BATCH_SECONDS
        self._unwritten.append(_Unwritten(shelf, logs, size, done))
        self._unwritten_size += size
        if self._unwritten_size > 2 * bundles.MAX_BUNDLE:
            return self.hurry()
        return self.queue.add_after(_KEY, QUIET_SECONDS)

    def hurry(self) -> None:
        self._due_at, self._hurries = 0, self._hurries + 1
        self.queue.add(_KEY)

    async def reconcile(self, _: str) -> None:
        clock = self._local.clock
        if self._unwritten and (wait := min(self._quiet_at, self._due_at) - clock.monotonic()) > 0:
            self.queue.add_after(_KEY, wait)
            return
        try:
            if clock.monotonic() >= self._listed_at + RELIST_SECONDS:
                await self._list()
            await self._write()
            await self._delete_surplus()
        except ApiError as error:
            if error.code not in (400, 403, 404, 413, 422):
                raise
            log.warning("Cannot keep logs; upgrade the chart, with its CRDs and roles: %s", error)
            self._written(self._unwritten)
            return
        if (expiry := self._stored.next_expiry) is not None:
            self.queue.add_after(_KEY, max(expiry - clock.now(), QUIET_SECONDS))

    async def _list(self) -> None:
        params = {"limit": "500"}
        found = Shelves(self._settings)
        while True:
            path = LOG_BUNDLE.collection()
            page = await self._local.client.request("GET", path, params, accept=_METADATA)
            for obj in page.get("items") or ():
                found.add(Bundle.of(obj))
            if not (token := page["metadata"].get("continue")):
                break
            params["continue"] = token
        self._stored, self._listed_at = found, self._local.clock.monotonic()

    async def _write(self) -> None:
        hurries = self._hurries
        batches: dict[Shelf, list[list[_Unwritten]]] = {}
        for each in self._unwritten:
            own = batches.setdefault(each.shelf, [])
            if not own or sum(other.size for other in own[-1]) + each.size > bundles.MAX_BUNDLE:
                own.append([])
            own[-1].append(each)
        for batch in (batch for own in batches.values() for batch in own):
            obj = bundles.new(batch[0].shelf, [log for each in batch for log in each.logs])
            try:
                self._stored.add(Bundle.of(await self._local.client.create(LOG_BUNDLE, obj)))
            except ApiError as error:
                if error.code != 409:
                    raise
                self._listed_at = -math.inf  # a reply was lost
                self.queue.add(_KEY)
            self._written(batch)
        if self._hurries == hurries:  # or it was for a log that has come meanwhile
            self._due_at = self._local.clock.monotonic() + BATCH_SECONDS

    def _written(self, batch: list[_Unwritten]) -> None:
        written = set(map(id, batch))
        self._unwritten = [each for each in self._unwritten if id(each) not in written]
        self._unwritten_size = sum(each.size for each in self._unwritten)
        for each in batch:
            each.done()

    async def _delete_surplus(self) -> None:
        now = self._local.clock.now()
        while bundle := self._stored.surplus(now):
            try:
                await self._local.client.request("DELETE", LOG_BUNDLE.path(bundle.name))
            except ApiError as error:
                if error.code != 404:
                    raise
            self._stored.remove(bundle)
