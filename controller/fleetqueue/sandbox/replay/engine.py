"""Plays jobs through a manager's and its workers' schedulers, or through one cluster's.

It stands in for the controllers and for Kubernetes, and none of their steps takes any time.
"""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from fleetqueue.api.config import Configuration
from fleetqueue.queues.objects import MultiKueueCluster
from fleetqueue.queues.usage_history import UsageHistory
from fleetqueue.sandbox.replay.cluster import Cluster
from fleetqueue.sandbox.replay.clusters import ClusterSpec
from fleetqueue.sandbox.replay.trace import Job
from fleetqueue.sandbox.replay.workloads import Workloads
from fleetqueue.scheduler import flavor_binding
from fleetqueue.scheduler.backfill.forecast import Forecast
from fleetqueue.scheduler.plan import Grant, Verdict, Waiting
from fleetqueue.scheduler.scheduler import Scheduler
from fleetqueue.scheduler.workers import WorkerStatus
from fleetqueue.workload.info import WorkloadInfo

# How long the schedulers may go on waking themselves after the last job has come or gone.
QUIET_SECONDS = 3600.0
_NEVER_AGES = 10.0**12


@dataclass(slots=True)
class Outcome:
    job: Job
    info: WorkloadInfo
    pods: int
    gpus: int
    left: float
    """The seconds of work that it has yet to do."""
    started: float | None = None
    """For the first time."""
    cluster: str = ""
    preemptions: int = 0
    timed_out: bool = False
    estimate: float | None = None
    """The first start that was forecast for it."""
    promise: float | None = None
    """The first start that was reserved for it."""
    why_not: str = ""
    running_since: float | None = None
    ends_at: float | None = None


class Sample(NamedTuple):
    """GPUs, from this time on."""

    time: float
    running: int
    not_running: int
    """Of jobs that hold quota, but do not have all their nodes."""
    waiting: int


class Replay:
    def __init__(
        self,
        jobs: Sequence[Job],
        clusters: Sequence[ClusterSpec],
        settings: Configuration,
        *,
        packs: bool = False,
        quota_only: bool = False,
    ) -> None:
        """Jobs go to the first cluster. `quota_only` hides nodes, limits and waits from it."""
        self.now, self.samples = jobs[0].submitted, list[Sample]()
        self._made = Workloads(clusters)
        self.outcomes: dict[str, Outcome] = {}
        for number, job in enumerate(jobs):
            seen = job._replace(limit=None) if quota_only else job
            info = self._made.of(seen, number, job.submitted + _NEVER_AGES * quota_only)
            pods, each = self._made.size(job)
            self.outcomes[info.key] = Outcome(seen, info, pods, pods * each, job.duration)
        placement, rules = settings.fleetqueue.placement, settings.admission_fair_sharing
        first = Scheduler(
            placement.strategy,
            creates_queues=placement.create_namespaces,
            usage_history=UsageHistory(rules, (), self.now) if rules else None,
        )
        self._first, *workers = self._all = [
            Cluster(
                _with_queues_of(clusters[0], spec) if placement.create_namespaces else spec,
                Scheduler() if number else first,
                packs=packs,
                sees_nodes=not quota_only,
            )
            for number, spec in enumerate(clusters)
        ]
        self._workers = {worker.spec.name: worker for worker in workers}
        for name, worker in self._workers.items():
            queues = worker.spec.queues
            spec = MultiKueueCluster(labels=worker.spec.labels)
            first.observe_status(name, WorkerStatus(spec, flavors=queues.flavor_resources), queues)
            first.observe_summary(name, worker.node_summary(self.now))
        self._ends: list[tuple[float, str]] = []
        self._running = self._holding = self._present = 0

    def steps(self) -> Iterator[list[Outcome]]:
        """Yields, each time that the schedulers have come to rest, the jobs that have just come."""
        to_come, last_news = list(self.outcomes.values())[::-1], self.now
        while self.now < math.inf:
            come = []
            while self._ends and self._ends[0][0] <= self.now:
                time, key = heapq.heappop(self._ends)
                if self.outcomes[key].ends_at == time:
                    self._stop(self.outcomes[key], for_good=True)
                    last_news = self.now
            while to_come and to_come[-1].job.submitted <= self.now:
                come.append(outcome := to_come.pop())
                self._present, last_news = self._present + outcome.gpus, self.now
                self._first.set(outcome.info.key, outcome.info)
            self._settle()
            counts = self._running, self._holding - self._running, self._present - self._holding
            if not self.samples or self.samples[-1][1:] != counts:
                self.samples.append(Sample(self.now, *counts))
            yield come
            news = min(
                self._ends[0][0] if self._ends else math.inf,
                to_come[-1].job.submitted if to_come else math.inf,
            )
            wake = max(min(each.scheduler.next_wake() for each in self._all), self.now + 0.01)
            is_over = news == math.inf and wake > last_news + QUIET_SECONDS
            self.now = math.inf if is_over else min(news, wake)
        for key, why in self._first.scheduler.explain(self._first.workloads, last_news):
            verdict = self._first.scheduler.verdict(key)
            stuck = "Its pods found no nodes"
            stored = verdict.message if isinstance(verdict, Waiting) else stuck
            self.outcomes[key].why_not = why.current if why else stored

    def forecast(self) -> Forecast:
        """Notes on each waiting job what it is first told."""
        found = self._first.scheduler.outlook.forecast_at_once(self.now)
        for key, estimate in found.estimates.items():
            if (outcome := self.outcomes[key]).started is None:
                outcome.estimate = outcome.estimate or estimate.start
                outcome.promise = outcome.promise or (estimate.start if estimate.reserved else None)
        return found

    def _settle(self) -> None:
        due = [c for c in self._all if c.has_changed or c.scheduler.next_wake() <= self.now]
        while due:
            for cluster in due:
                for key, verdict in cluster.decide(self.now):
                    self._follow(cluster, self.outcomes[key], verdict)
                self._evict(cluster)
                for key in cluster.machines.bind():
                    cluster.moved.add(key)
                    self._start(self.outcomes[key], cluster)
                for error in cluster.scheduler.faults.values():
                    raise error
            asked = self._first.scheduler.summaries_wanted
            for name, worker in self._workers.items():
                if name in asked or (worker.moved and worker.is_crowded):
                    self._first.scheduler.observe_summary(name, worker.node_summary(self.now))
                    self._first.has_changed = True
            asked.clear()
            due = [cluster for cluster in self._all if cluster.has_changed]

    def _follow(self, cluster: Cluster, outcome: Outcome, verdict: Verdict | None) -> None:
        key, first = outcome.info.key, self._first
        if isinstance(verdict, Grant) and cluster is first:
            self._holding += outcome.gpus
            is_sent = first.spec.queues.multikueue_check(verdict.assignment.queue) is not None
            first.reserve(key, verdict.assignment, self.now, admits=not is_sent)
            if is_sent:
                self._nominate(outcome, verdict.workers)
        elif isinstance(verdict, Grant):
            cluster.reserve(key, verdict.assignment, self.now, admits=True)
            name, info = cluster.spec.name, first.workloads[key]
            first.scheduler.workers.observe(name, key, cluster.workloads[key], ours=True)
            self._nominate(outcome, (name,))
            assert info.reservation
            admitted = replace(info.reservation, admitted=True, admitted_at=self.now)
            first.set(key, replace(info, reservation=admitted, winner=name, nominees=()))
        elif cluster is not first:
            if cluster.moved:  # a guess may have brought this copy here
                first.scheduler.summaries_wanted.add(cluster.spec.name)
        elif verdict is not None and first.workloads[key].reservation:
            if isinstance(verdict, Waiting):
                self._stop(outcome, for_good=False)
            else:
                self._nominate(outcome, verdict.workers)

    def _nominate(self, outcome: Outcome, names: tuple[str, ...]) -> None:
        key, first = outcome.info.key, self._first
        info = first.workloads[key]
        for name in (name for name in self._workers if name in (*info.workers, *names)):
            if (name in names) == (key in self._workers[name].workloads):
                continue
            copy = None
            if name in names and info.reservation:
                statuses = [worker.status for worker in first.scheduler.workers.values()]
                flavors = flavor_binding.binding_of(info.reservation.admission, statuses)
                copy = self._made.copy_of(outcome.job, info, flavors)
                queue = first.spec.queues.cluster_queues[info.reservation.cluster_queue]
                copy = replace(copy, min_run_time=queue.min_run_time)
            self._workers[name].set(key, copy)
            first.scheduler.workers.observe(name, key, copy, ours=True)
        first.set(key, replace(info, nominees=names))

    def _evict(self, cluster: Cluster) -> None:
        for preemptor, victims in cluster.scheduler.take_evictions().items():
            for victim in victims:
                if (info := cluster.workloads.get(victim.info.key)) and info.reservation:
                    self.outcomes[info.key].preemptions += 1
                    self._stop(self.outcomes[info.key], for_good=False)
            cluster.scheduler.evictions_ended(preemptor, failed=False)
            cluster.has_changed = True

    def _start(self, outcome: Outcome, cluster: Cluster) -> None:
        self._running += outcome.gpus
        outcome.started = self.now if outcome.started is None else outcome.started
        outcome.cluster, outcome.running_since = cluster.spec.name, self.now
        held = cluster.workloads[outcome.info.key].reservation
        assert held
        allowed = max(held.since + outcome.info.limit - outcome.info.stop_seconds - self.now, 0)
        outcome.timed_out = outcome.left > allowed
        outcome.ends_at = self.now + min(outcome.left, allowed)
        heapq.heappush(self._ends, (outcome.ends_at, outcome.info.key))

    def _stop(self, outcome: Outcome, *, for_good: bool) -> None:
        """A job that comes back has kept its work."""
        self._holding -= outcome.gpus
        self._present -= outcome.gpus * for_good
        if outcome.running_since is not None:
            self._running -= outcome.gpus
            ran, outcome.running_since = self.now - outcome.running_since, None
            outcome.left -= ran
            outcome.info = replace(outcome.info, limit=outcome.info.limit - ran)
        outcome.ends_at = None
        if self._first.workloads[outcome.info.key].workers:
            self._nominate(outcome, ())
        self._first.set(outcome.info.key, None if for_good else outcome.info)


def _with_queues_of(manager: ClusterSpec, worker: ClusterSpec) -> ClusterSpec:
    """With the namespaces and LocalQueues that the manager would create there."""
    ours, theirs = manager.queues, worker.queues
    made = {
        key: queue.model_copy(update={"cluster_queue": name})
        for key, queue in ours.local_queues.items()
        if (name := theirs.counterpart(queue.cluster_queue))
    }
    local_queues, namespaces = (
        made | {**theirs.local_queues},
        {**ours.namespaces, **theirs.namespaces},
    )
    return worker._replace(queues=replace(theirs, local_queues=local_queues, namespaces=namespaces))
