"""The clock, caches and work queues of a simulated operator. Each step may be put off at will."""

import math
from functools import partial

from fleetqueue.api.actions import BackOff, Create, WakeAt, Write
from fleetqueue.api.objects import clone, key_of
from fleetqueue.api.resources import WORKLOAD
from fleetqueue.integrations.job import Job
from fleetqueue.kube.store import Store
from fleetqueue.workload import model
from tests.simulation.cluster import BATCH, Conflict

START = 1_800_000_000.0
RETRY_AFTER = 0.5


class Clock:
    def __init__(self):
        self.now = START
        self.history = []

    def note(self, *what):
        self.history.append((self.now - START, *what))


class Lost(Exception):
    """No answer came. The write may or may not have landed."""


class Feed:
    """The product's Store, following one kind's log."""

    def __init__(self, cluster, store, selects):
        self.store, self.stalled_until = store, 0
        self._cluster, self._selects = cluster, selects
        self._log, self._read = cluster.log[store.resource.kind], 0

    def follows(self, cluster, kind):
        return self._log is cluster.log[kind]

    def steps(self):
        behind = self._read < len(self._log)
        return [self._deliver] if behind and self._cluster.clock.now >= self.stalled_until else []

    def relist(self):
        self._read = len(self._log)
        with self.store.listing() as take:
            for obj in filter(
                self._selects, self._cluster.objects[self.store.resource.kind].values()
            ):
                take(clone(obj))

    def _deliver(self):
        event, obj = self._log[self._read]
        self._read += 1
        if self._selects(obj):
            self.store.observe(event, clone(obj))


class Caches:
    """One cluster as an operator sees it, and the way to write to it."""

    def __init__(self, cluster, send, selects_job=lambda _: True):
        self.cluster, self._send = cluster, send
        self.workloads = Store(WORKLOAD, model.summarize)
        self.jobs = Store(BATCH.resource, _workload_key, lambda key: key)
        self.feeds = [
            Feed(cluster, self.workloads, lambda _: True),
            Feed(cluster, self.jobs, selects_job),
        ]

    def jobs_naming(self, key):
        return [Job(BATCH, self.jobs.get(name)) for name in sorted(self.jobs.indexed(key))]

    def write(self, action):
        store = self.jobs if action.obj["kind"] == "Job" else self.workloads
        stored = self._send(self.cluster, action)
        if stored is None:
            store.remember_deleted(key_of(action.obj), action.obj["metadata"]["uid"])
        elif isinstance(action, Create):
            store.remember_created(clone(stored))
        else:
            store.remember_updated(clone(stored))


class WorkQueue:
    """Deciding is one step and each write another, so anything can happen between them."""

    def __init__(self, clock, decide, write, back_off=None):
        self._clock, self._decide, self._write, self._back_off = clock, decide, write, back_off
        self._wanted, self._timers = set(), {}
        self.in_flight = {}

    def add(self, key):
        self._wanted.add(key)

    def steps(self):
        if not (self._wanted or self._timers or self.in_flight):
            return []
        due = (key for key, time in self._timers.items() if time <= self._clock.now)
        return [partial(self.work, key) for key in sorted({*self._wanted, *due, *self.in_flight})]

    def next_wake(self):
        return min(self._timers.values(), default=math.inf)

    def work(self, key):
        if key in self.in_flight:
            write, *rest = self.in_flight.pop(key)
            try:
                self._write(key, write)
            except (Conflict, Lost):
                self._wake_at(key, self._clock.now + RETRY_AFTER)
                return
        else:
            self._wanted.discard(key)
            self._timers.pop(key, None)
            rest = self._decide(key)
        for position, action in enumerate(rest):
            if isinstance(action, Write):
                self.in_flight[key] = rest[position:]
                return
            if isinstance(action, WakeAt):
                self._wake_at(key, action.time)
            elif isinstance(action, BackOff):
                self._back_off(key, action)

    def _wake_at(self, key, time):
        self._timers[key] = min(time, self._timers.get(key, math.inf))


def _workload_key(obj):
    job = Job(BATCH, obj)
    return job.workload_key if job.queue_name else ""
