"""Copies the attempts of Workloads to the database, or to the outbox while that does not keep up.

Nothing is lost, because a Workload keeps its finalizer until one of the two has all its attempts.
Nothing is counted twice, because saving an attempt again under its name adds nothing.
"""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress

from prometheus_client import CollectorRegistry, Gauge

from fleetqueue.api.actions import Action
from fleetqueue.api.conditions import FINISHED
from fleetqueue.api.objects import namespace_of
from fleetqueue.api.times import parse_time
from fleetqueue.clusters import log_key
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.history.archive import Archive
from fleetqueue.history.errors import Unavailable
from fleetqueue.history.outbox import Outbox
from fleetqueue.history.record import Record, records_of
from fleetqueue.kube import backoff
from fleetqueue.kube.client import KubeError
from fleetqueue.kube.controller import Signal
from fleetqueue.kube.log_fields import about
from fleetqueue.lifecycle import finalizer
from fleetqueue.workload.info import WorkloadInfo
from fleetqueue.workload.model import Workload
from fleetqueue.workload.sealing import SEALED

log = logging.getLogger(__name__)

BATCH = 500
GATHER_SECONDS = 1.0
# How long the database has before the outbox is used: at most, and if a deletion waits for that.
SAVE_TIMEOUT, DELETION_TIMEOUT = 5.0, 0.5
UPKEEP_SECONDS = 60
ABANDONED_AFTER = 2.5 * UPKEEP_SECONDS


class HistoryRecorder:
    def __init__(self, local: LocalCluster, archive: Archive, registry: CollectorRegistry) -> None:
        self.stored = Signal[[str]]()
        """The key of a Workload whose finalizer may now be removed."""
        self._local, self._archive = local, archive
        self._outbox = Outbox(local.client, local.namespace)
        mappings = local.configuration.resources.device_class_mappings
        self._devices = {mapping.name for mapping in mappings}
        self._changed = {info.key for info in local.holders()}
        # It finds what an earlier leader left, and what ran before there was a database.
        self._unread = list(local.workloads.summaries)
        self._unsaved: dict[tuple[str, str], Record] = {}  # by the Workload's key and its name
        self._safe: dict[str, dict[str, int]] = {}  # by the same two, a hash of the record
        self._running: dict[str, Record] = {}
        self._held: set[str] = set()
        self._amended: set[str] = set()
        self._keeps_up, self._refusal = True, ""
        self._news, self._hurry, self._to_save, self._saved = (asyncio.Event() for _ in range(4))
        local.workloads.listeners.append(self._workload_changed)
        for name, text, value in (
            ("database_up", "1 while it takes attempts as they come", lambda: not archive.behind),
            ("outbox_configmaps", "Those that wait for the database", lambda: len(self._outbox)),
        ):
            Gauge(f"fleetqueue_history_{name}", text, registry=registry).set_function(value)

    def allowed(self, workload: Workload | None, actions: list[Action]) -> list[Action]:
        """What to do in place of `actions`. If they have to wait, `stored` will follow."""
        if not (workload and finalizer.is_removed_by(actions, workload)):
            return actions
        if self._take(workload, over=True):
            return actions
        self._held.add(workload.key)
        self._news.set()
        if workload.is_deleting:
            self._hurry.set()
        return finalizer.while_kept(workload, self._local.clock.now())

    def expect_change(self, key: str) -> None:
        """An attempt of this Workload is about to change, though it has ended."""
        self._amended.add(key)

    async def run(self) -> None:
        self._news.set()
        async with asyncio.TaskGroup() as group:
            group.create_task(self._keep_saving())
            while await self._news.wait():
                await backoff.sleep_unless(self._hurry, GATHER_SECONDS)
                self._news.clear()
                await self._read_changed()
                if self._unsaved and not await self._is_saved_in_time():
                    await self._fill_outbox()

    # Reading Workloads

    def _workload_changed(
        self, key: str, old: WorkloadInfo | None, new: WorkloadInfo | None
    ) -> None:
        if old and (new is None or new.uid != old.uid):
            self._safe.pop(key, None)
            self._held.discard(key)
            self._amended.discard(key)
            # Its finalizer was removed by force, unless a later slice has taken the attempt over.
            if (record := self._running.pop(key, None)) and not old.finished:
                self._unsaved[key, record.name] = record.presumed_over(self._local.clock.now())
                self._news.set()
        was_admitted = any(i and i.reservation and i.reservation.admitted for i in (old, new))
        # If another controller gives the quota back, the attempt is closed in a later write.
        if new and (was_admitted or key in self._running or key in self._amended):
            self._changed.add(key)
            self._news.set()

    async def _read_changed(self) -> None:
        for number, key in enumerate(list(self._changed), 1):
            self._changed.discard(key)
            if workload := self._local.workload(key):
                self._take(workload, over=False)
            if number % BATCH == 0:
                await asyncio.sleep(0)  # queueing shares the event loop

    def _take(self, workload: Workload, *, over: bool) -> bool:
        """Queue what is new in it. True if nothing is."""
        key, is_safe = workload.key, True
        self._running.pop(key, None)
        for record in self._records(workload, over=over):
            if not record.has_ended:
                self._running[key] = record
            if self._safe.get(key, {}).get(record.name) != hash(record):
                self._unsaved[key, record.name], is_safe = record, False
        return is_safe

    def _records(self, workload: Workload, *, over: bool) -> list[Record]:
        if not self._local.slices.is_shown(workload.key):
            return []
        try:
            records = records_of(workload, self._devices)
            if records and not records[-1].has_ended and (over or workload.is_finished):
                # Another controller has finished it. The time must be the same in each call.
                deleted = workload.metadata.get("deletionTimestamp")
                end = parse_time(deleted) if deleted else workload.since(FINISHED)
                records[-1] = records[-1].presumed_over(end)
        except (LookupError, TypeError, ValueError) as error:
            message = 'The attempts of Workload "%s" are malformed, and are not saved: %r'
            log.error(message, workload.key, error, extra=about("Workload", workload.key))
            return []
        return records

    def _mark_safe(self, stored: Iterable[tuple[tuple[str, str], Record]]) -> None:
        for (key, name), record in stored:
            if self._unsaved.get((key, name)) == record:
                del self._unsaved[key, name]
            if key in self._local.workloads.summaries:
                self._safe.setdefault(key, {})[name] = hash(record)
            if key in self._held:
                self._held.discard(key)
                self.stored.emit(key)

    # The outbox

    async def _is_saved_in_time(self) -> bool:
        self._saved.clear()
        self._to_save.set()
        for _ in range(round(SAVE_TIMEOUT / DELETION_TIMEOUT) if self._keeps_up else 0):
            with suppress(TimeoutError):
                return await asyncio.wait_for(self._saved.wait(), DELETION_TIMEOUT)
            if not self._keeps_up or any(map(self._is_deleting, self._held)):
                break
        self._keeps_up = False
        self._archive.behind = self._archive.behind or "the database is slow to answer"
        return False

    def _is_deleting(self, key: str) -> bool:
        workload = self._local.workload(key)
        return workload is not None and workload.is_deleting

    async def _fill_outbox(self) -> None:
        # One that is open is still on its Workload after a restart.
        ended = [each for each in self._unsaved.items() if each[1].has_ended]
        try:
            while ended:
                taken = await self._outbox.put([record for _, record in ended])
                self._mark_safe(ended[:taken])
                del ended[:taken]
                self._to_save.set()
        except KubeError as error:
            if self._refusal != str(error):
                log.warning("Workloads are kept until the history can be written: %s", error)
            self._refusal = str(error)
            await asyncio.sleep(GATHER_SECONDS)
            self._news.set()

    # The database

    async def _keep_saving(self) -> None:
        failures, upkeep_at, clock = 0, 0.0, self._local.clock
        while True:
            try:
                await self._save_unsaved()
                has_more = await self._empty_outbox() or await self._save_unread()
                if not has_more and clock.monotonic() >= upkeep_at:
                    has_more = await self._upkeep()
                    upkeep_at = upkeep_at if has_more else clock.monotonic() + UPKEEP_SECONDS
                if not (has_more or self._to_save.is_set()):
                    if failures:
                        log.info("The history has caught up")
                    failures, self._archive.behind, self._keeps_up = 0, "", True
                    await backoff.sleep_unless(self._to_save, upkeep_at - clock.monotonic())
            except Exception as error:  # whatever it is, queueing goes on
                if self._archive.behind != str(error):
                    is_fault = not isinstance(error, Unavailable | KubeError)
                    log.warning("The history cannot be written: %s", error, exc_info=is_fault)
                self._archive.behind, self._keeps_up = str(error) or repr(error), False
                await asyncio.sleep(backoff.delay(failures := failures + 1, 1, 15))

    async def _save_unsaved(self) -> None:
        self._to_save.clear()
        unsaved = list(self._unsaved.items())
        for start in range(0, len(unsaved), BATCH):
            batch = unsaved[start : start + BATCH]
            await self._save([record for _, record in batch])
            self._mark_safe(batch)
            self._keeps_up = True
        if not self._to_save.is_set():
            self._saved.set()

    async def _empty_outbox(self) -> bool:
        return await self._outbox.take_one(self._save)

    async def _save_unread(self) -> bool:
        workloads = filter(None, map(self._local.workload, self._unread[-BATCH:]))
        records = [r for w in workloads for r in self._records(w, over=False) if r.has_ended]
        await self._save(records)
        del self._unread[-BATCH:]
        return bool(self._unread)

    async def _save(self, records: list[Record]) -> None:
        now, opened = self._local.clock.now(), [*map(self._opened, records)]
        await self._archive.call(lambda store: store.save(opened, now))

    def _opened(self, record: Record) -> Record:
        """The database may outlive this cluster and its key. The outbox has the text sealed."""
        if f'"{SEALED}":'.encode() not in record.document:
            return record
        obj = record.obj
        seal = log_key.seal(self._local, namespace_of(obj), obj["spec"]["run"]["uid"])
        return Record.of(obj | {"status": seal.opened(obj["status"])})

    async def _upkeep(self) -> bool:
        """True if there is more to do."""
        await self._read_changed()  # or those that run would be taken to be abandoned
        now, kept = self._local.clock.now(), self._local.configuration.fleetqueue.history.retention
        if kept and await self._archive.call(lambda store: store.expire(now - kept)):
            return True
        running = [record.name for record in self._running.values()]
        unknown = await self._archive.call(
            lambda store: store.close_abandoned(running, now, ABANDONED_AFTER)
        )
        for key, record in self._running.items():
            if record.name in unknown:
                self._unsaved[key, record.name] = record
                self._to_save.set()
        return False
