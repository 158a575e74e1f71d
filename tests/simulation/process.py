"""One operator process: the product's decisions, woken by the same events as in `loops`."""

from functools import partial

from fleetqueue.api import names
from fleetqueue.api.config import Configuration
from fleetqueue.api.objects import controller_of, join_key, namespace_of
from fleetqueue.integrations.job import Job
from fleetqueue.lifecycle import eviction, reconcile
from fleetqueue.multikueue import dispatch
from fleetqueue.scheduler.framework import Grant
from fleetqueue.scheduler.scheduler import Scheduler
from fleetqueue.webhooks import submission
from fleetqueue.workload import from_job, model
from tests.simulation.cluster import BATCH, Conflict
from tests.simulation.plumbing import Caches, Lost, WorkQueue

PRIORITIES = from_job.Priorities({"low": 0, "mid": 1, "high": 2, "top": 3})
MAX_SCHEDULER_STEPS = 1000

# With no limit, a copy whose manager is cut off would time out and be queued again for ever.
CONFIGURATION = Configuration.model_validate(
    {"waitForPodsReady": {"requeuingStrategy": {"backoffLimitCount": 1}}}
)


class Process:
    """A crash is the loss of this object."""

    def __init__(self, cluster, send, settings, strategy):
        self.cluster, self.clock, self.settings = cluster, cluster.clock, settings
        self.local = Caches(cluster, send)
        self.links = {}
        self.scheduler = Scheduler(strategy if settings.dispatcher_name == names.BEST_FIT else None)
        self.queue = WorkQueue(self.clock, self._decide, self._write, self._back_off)
        self.changed = True
        self._scheduler_wake = 0
        self._evictions = {}
        self.local.workloads.listeners.append(self._workload_changed)
        self.local.jobs.listeners.append(self._job_changed)
        cluster.webhook = self._default
        for feed in self.local.feeds:
            feed.relist()
        self.configure()

    @property
    def feeds(self):
        synced = [link.caches for link in self.links.values() if link.connected]
        return [feed for caches in (self.local, *synced) for feed in caches.feeds]

    @property
    def queues(self):
        return [self.queue, *(link.queue for link in self.links.values())]

    def configure(self):
        self.scheduler.configure(self.cluster.queue_config)
        for link in self.links.values():
            link.announce()
        self.changed = True

    def steps(self):
        steps = [step for part in (*self.feeds, *self.queues) for step in part.steps()]
        steps += [partial(self._evict, preemptor) for preemptor in self._evictions]
        if self.changed or self._scheduler_wake <= self.clock.now:
            steps.append(self._schedule)
        return steps

    def next_wake(self):
        stalls = (f.stalled_until for f in self.feeds if f.stalled_until > self.clock.now)
        return min([self._scheduler_wake, *stalls, *(queue.next_wake() for queue in self.queues)])

    def wake_mirrors(self, key):
        for link in self.links.values():
            link.wake(key)

    def _default(self, obj):
        job, queue_config = Job(BATCH, obj), self.cluster.queue_config
        if not job.queue_name:
            return obj
        prebuilt = self.local.workloads.get(job.workload_key) if job.prebuilt_workload else None
        return submission.defaulted(
            job, bool(queue_config.multikueue_configs), prebuilt, queue_config
        ).obj

    def _workload_changed(self, key, _, new):
        self.scheduler.observe(key, new)
        self.changed = True
        self.queue.add(key)
        self.wake_mirrors(key)

    def _job_changed(self, _, *keys):
        for key in filter(None, keys):
            self.queue.add(key)
            self.wake_mirrors(key)

    def _schedule(self):
        self.changed, news = False, set()
        for step, keys in enumerate(self.scheduler.run(self.clock.now)):
            assert step < MAX_SCHEDULER_STEPS, f"{self.cluster.name}'s scheduler never rests"
            news.update(keys)
        for key in sorted(news):
            self.clock.note(self.cluster.name, "verdict", key, self.scheduler.verdict(key))
            self.queue.add(key)
        self._evictions |= self.scheduler.take_evictions()
        self._scheduler_wake = self.scheduler.next_wake()

    def _evict(self, preemptor):
        victim, *rest = self._evictions.pop(preemptor)
        failed = False
        # After a conflict the product reads the victim live, which this skips to.
        workload = self.cluster.workloads.get(victim.info.key)
        try:
            for action in eviction.preempt(workload, victim, preemptor, self.clock.now):
                self.local.write(action)
        except (Conflict, Lost):
            failed = True
        if rest and not failed:
            self._evictions[preemptor] = rest
        else:
            self.scheduler.evictions_ended(preemptor, failed=failed)
            self.changed = True

    def _decide(self, key):
        workload, jobs = self.local.workloads.get(key), self.local.jobs_naming(key)
        owner = from_job.owner_uid(workload) if workload else None
        job = next((job for job in jobs if owner in (None, job.uid)), None)
        verdict = self.scheduler.verdict(key)
        situation = reconcile.Situation(
            workload,
            job,
            self.cluster.queue_config,
            self._fleet(key, workload or {}, verdict),
            PRIORITIES,
            verdict,
            owner_gone=bool(owner and job is None and self._owner_is_gone(workload)),
            strays=[other for other in jobs if other is not job],
            configuration=CONFIGURATION,
        )
        return reconcile.decide(situation, self.clock.now)

    def _owner_is_gone(self, workload):
        owner = controller_of(workload)
        live = self.cluster.jobs.get(join_key(namespace_of(workload), owner["name"]))
        return model.is_finished(workload) or not live or live["metadata"]["uid"] != owner["uid"]

    def _fleet(self, key, workload, verdict):
        queue, winner = model.cluster_queue_of(workload), model.winner_of(workload)
        if isinstance(verdict, Grant):
            queue = verdict.fit.admission["clusterQueue"]
        candidates = (
            dispatch.candidates(workload, queue, self.cluster.queue_config) if queue else []
        )
        asked = [winner] if winner and model.is_reserved(workload) else [*candidates, winner]
        views = {name: self.links[name].view(key) for name in asked if name}
        return dispatch.Fleet(self.settings, candidates, views)

    def _write(self, _, action):
        self.local.write(action)

    def _back_off(self, key, action):
        self.links[action.worker].back_off(key, action)
