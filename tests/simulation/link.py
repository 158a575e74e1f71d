"""A manager's connection to one worker: its view of it, and the mirror that writes there."""

from fleetqueue.api import names
from fleetqueue.api.actions import BackOff, Create
from fleetqueue.api.objects import clone, key_of, labels_of
from fleetqueue.multikueue import sync
from fleetqueue.multikueue.shared_workers import Identity
from fleetqueue.multikueue.worker_view import WorkerView, refused
from fleetqueue.scheduler.workers import Facts
from fleetqueue.workload import from_job
from tests.simulation.cluster import Conflict
from tests.simulation.plumbing import Caches, WorkQueue


def is_ours(obj):
    return names.ORIGIN_LABEL in labels_of(obj)


class Link:
    def __init__(self, process, cluster, send, *, readable, lost_since):
        self.name, self.lost_since = cluster.name, lost_since
        self.connected = None
        self.caches = Caches(cluster, send, is_ours)
        self.queue = WorkQueue(process.clock, self._decide, self._write, self.back_off)
        self._process, self._readable = process, readable
        self._copies, self._refusals, self._in_doubt = set(), {}, {}
        self.caches.workloads.listeners.append(self._workload_changed)
        self.caches.jobs.listeners.append(self._job_changed)

    def notice(self, connected):
        for feed in self.caches.feeds if connected else ():
            feed.relist()
        self.connected = connected
        self.lost_since = None if connected else self.lost_since or self._process.clock.now
        self.announce()

    def announce(self):
        process = self._process
        queue_config = self.caches.cluster.queue_config if self._readable else None
        facts = Facts(
            process.cluster.queue_config.clusters[self.name], self.connected, queue_config
        )
        process.scheduler.configure_place(self.name, facts)
        process.changed = True
        remote = {
            *self._copies,
            *self._refusals,
            *self._in_doubt,
            *self.caches.jobs.summaries.values(),
        }
        for key in remote:
            process.wake_mirrors(key)
        for key, info in process.local.workloads.summaries.items():
            if info.reservation and info.winner in (None, self.name):
                self._changed(key)

    def view(self, key):
        if not self.connected:
            lost_since = None if self.connected is None else self.lost_since
            return WorkerView(synced=False, lost_since=lost_since)
        return WorkerView(
            copy=self.caches.workloads.get(key) if key in self._copies else None,
            job=next(iter(self.caches.jobs_naming(key)), None),
            refusal=self._refusals.get(key),
            job_in_doubt=key in self._in_doubt,
        )

    def wake(self, key):
        info = self._process.local.workloads.summaries.get(key)
        has_any = key in self._copies or key in self._refusals or self.caches.jobs.indexed(key)
        if self.connected and (
            has_any or key in self._in_doubt or (info and self.name in info.workers)
        ):
            self.queue.add(key)

    def back_off(self, key, action):
        earlier = self._refusals.get(key)
        self._refusals[key] = refused(earlier, action.message, self._process.clock.now)
        if self._refusals[key] is not earlier:
            self._process.scheduler.shun(key, self.name)
            self._process.changed = True
            self._changed(key)

    def _changed(self, key):
        self._process.queue.add(key)
        self._process.wake_mirrors(key)

    def _workload_changed(self, key, _, new):
        was_ours, ours = key in self._copies, bool(new and is_ours(self.caches.workloads.get(key)))
        (self._copies.add if ours else self._copies.discard)(key)
        self._process.scheduler.places.observe(self.name, key, new, ours=ours)
        self._process.changed = True
        if was_ours or ours:
            self._changed(key)

    def _job_changed(self, name, old, new):
        namesake = None if new else self._process.local.jobs.summaries.get(name)
        for key in filter(None, (old, new, namesake)):
            self._changed(key)

    def _decide(self, key):
        if not self.connected:
            return []
        process, local = self._process, self._process.local
        if sent := self._in_doubt.pop(key, None):
            if (found := self.caches.cluster.stored(sent)) and is_ours(found):
                self.caches.jobs.remember_created(clone(found))
            process.queue.add(key)
        info, workload = local.workloads.summaries.get(key), local.workloads.get(key)
        if info is None or not (info.reservation or info.waiting):
            self._refusals.pop(key, None)
        owner = from_job.owner_uid(workload) if workload else None
        job = next((job for job in local.jobs_naming(key) if job.uid == owner), None)
        rivals = [link for link in process.links.values() if link is not self and link.connected]
        situation = sync.Mirror(
            self.name,
            Identity(process.settings.origin, process.cluster.name),
            self.view(key),
            workload,
            job,
            name_taken=bool(job and key_of(job.obj) in self.caches.jobs.summaries),
            rival_copy=any(key in rival._copies for rival in rivals),
            rival_job=any(rival.caches.jobs.indexed(key) for rival in rivals),
        )
        return sync.decide(situation, process.clock.now)

    def _write(self, key, action):
        if isinstance(action, Create) and self.caches.jobs.resource.describes(action.obj):
            self._in_doubt[key] = action.obj
        try:
            self.caches.write(action)
            self._in_doubt.pop(key, None)
        except Conflict:
            if not isinstance(action, Create) or is_ours(self.caches.cluster.stored(action.obj)):
                raise
            self.back_off(key, BackOff(self.name, "it already exists there and is not ours"))
        if isinstance(action, Create):
            self._process.wake_mirrors(key)
