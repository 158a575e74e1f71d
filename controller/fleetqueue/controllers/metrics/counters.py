"""Counters and histograms. Those that Kueue has keep its names, labels and buckets."""

import platform
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from importlib.metadata import version
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics

from fleetqueue.api.conditions import ADMITTED, EVICTED, QUOTA_RESERVED, REQUEUED
from fleetqueue.api.names import GROUP_WORKLOAD_ANNOTATION
from fleetqueue.api.objects import dig, labels_of, split_key
from fleetqueue.api.times import parse_time
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.integrations.job import Job
from fleetqueue.workload.model import PODS_NOT_STARTED, PODS_READY, PODS_READY_TIMEOUT, Workload

disable_created_metrics()  # type: ignore[no-untyped-call]

ROLE = "leader"
"""Kueue's label `replica_role`. Our followers report nothing about queues."""

_BY_CLASS = ("priority_class", "replica_role")
_BY_CAUSE = ("reason", "underlying_cause")
_BY_WORKER = ("cluster_queue", "cluster", "replica_role")
_VERSION = f"fleetqueue-{version('fleetqueue')}"
_BY_RESULT = ("result", "replica_role")


def is_reported(local: LocalCluster, local_queue: str) -> bool:
    """Whether a LocalQueue has metrics of its own."""
    rules, store = local.configuration.metrics.local_queue_metrics, local.queue_config.local_queues
    if not (rules.enable and local_queue in store.summaries):
        return False
    selector = rules.local_queue_selector
    return selector is None or selector.matches(labels_of(store.get(local_queue) or {}))


def _wait_buckets(count: int = 14) -> Sequence[float]:
    return (1, *(2.5 * 2**step for step in range(count - 1)))


class _ByQueue(NamedTuple):
    """One metric, as it is kept for ClusterQueues and for LocalQueues."""

    cluster: Any
    local: Any


class Counters:
    def __init__(self, local: LocalCluster, registry: CollectorRegistry) -> None:
        self._local = local
        self._of_local_queue: dict[str, set[tuple[Any, tuple[str, ...]]]] = defaultdict(set)
        self._cohorts: set[str] = set()
        self.deleted_cohorts: set[str] = set()
        """Those that queues still name. Their series return with the next admission below them."""
        self._of_cluster_queues: list[tuple[Any, str]] = []

        def new(kind: Any, name: str, text: str, labels: Sequence[str], **more: Any) -> Any:
            metric = kind(name, text, labels, registry=registry, **more)
            self._of_cluster_queues += [(metric, x) for x in labels if x.endswith("cluster_queue")]
            return metric

        counter, histogram = partial(new, Counter), partial(new, Histogram)
        timer = partial(histogram, buckets=_wait_buckets())

        def by_queue(make: Any, name: str, text: str, *labels: str, **more: Any) -> _ByQueue:
            return _ByQueue(
                make(f"kueue_{name}", text, ("cluster_queue", *labels, *_BY_CLASS), **more),
                make(f"kueue_local_queue_{name}", text, ("namespace", "name", *labels, *_BY_CLASS)),
            )

        def wait(name: str, text: str, **more: Any) -> _ByQueue:
            return by_queue(timer, f"{name}_wait_time_seconds", text, **more)

        self._reserved = by_queue(counter, "quota_reserved_workloads", "Quota reservations")
        self._admitted = by_queue(counter, "admitted_workloads", "Admissions")
        self._finished = by_queue(counter, "finished_workloads", "Workloads that have finished")
        self._evicted = by_queue(counter, "evicted_workloads", "Evictions", *_BY_CAUSE)
        since = "From submission or requeueing to"
        self._reservation_wait = wait("quota_reserved", f"{since} the reservation")
        self._admission_wait = wait("admission", f"{since} admission", buckets=_wait_buckets(16))
        self._checks_wait = wait("admission_checks", "From the reservation to admission")
        self._ready_wait = wait("ready", f"{since} all pods being ready")
        self._start_wait = wait("admitted_until_ready", "From admission to all pods being ready")
        self._admitted_below = counter(
            "kueue_cohort_subtree_admitted_workloads",
            "Admissions in the queues below a cohort",
            ("cohort", *_BY_CLASS),
        )
        self._evicted_once = counter(
            "kueue_evicted_workloads_once",
            "Workloads that were evicted for a reason, however often",
            ("cluster_queue", *_BY_CAUSE, *_BY_CLASS),
        )
        self._ready_for = timer(
            "kueue_pods_ready_to_evicted_time_seconds",
            "How long an evicted Workload's pods had been ready",
            ("cluster_queue", *_BY_CAUSE, "replica_role"),
        )
        self._stop_time = timer(
            "kueue_workload_eviction_latency_seconds",
            "From an eviction to the release of the quota",
            ("cluster_queue", "reason", "replica_role"),
        )
        self.preempted = counter(
            "kueue_preempted_workloads",
            "Preemptions",
            ("preempting_cluster_queue", "reason", "replica_role"),
        )
        self.lost_work = counter(
            "fleetqueue_preempted_gpu_seconds",
            "The GPUs of preempted jobs, times how long they had run",
            ("cluster_queue", "preempting_cluster_queue", "reason"),
        )
        self.replaced = counter(
            "kueue_replaced_workload_slices",
            "Workloads that a larger one of the same elastic job has replaced",
            ("cluster_queue", "replica_role"),
        )
        self.dispatched = counter(
            "multikueue_workloads_dispatched", "Offers to a worker", _BY_WORKER
        )
        self.placed = counter(
            "multikueue_workloads_admitted", "Offers that a worker won", _BY_WORKER
        )
        self.dispatch_time = histogram(
            "fleetqueue_dispatch_duration_seconds",
            "From the reservation to the job's creation on a worker",
            ("cluster",),
            buckets=(0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800),
        )
        self._creation_time = histogram(
            "kueue_workload_creation_latency_seconds",
            "From the creation of a job that nobody has edited to that of its Workload",
            ("job_kind", "replica_role"),
            buckets=[0.01 * 2**step for step in range(11)],
        )
        self._ungating_time = histogram(
            "kueue_pod_scheduling_gate_removal_seconds",
            "From admission to the removal of a pod's scheduling gate",
            ("name", "cluster_queue", "is_group", "replica_role"),
        )
        build = new(Gauge, "kueue_build_info", "1, with the version", ("git_version", "platform"))
        build.labels(_VERSION, f"linux/{platform.machine()}").set(1)
        self._attempts = counter("kueue_admission_attempts", "Steps of the scheduler", _BY_RESULT)
        self._attempt_time = histogram(
            "kueue_admission_attempt_duration_seconds", "Their length", _BY_RESULT
        )

    def count_attempt(self, seconds: float, *, granted: bool) -> None:
        result = "success" if granted else "inadmissible"
        self._attempts.labels(result, ROLE).inc()
        self._attempt_time.labels(result, ROLE).observe(seconds)

    def count_creation(self, job: Job) -> None:
        """Of its Workload. A job that has been edited may have been unfit for one until then."""
        metadata = job.obj["metadata"]
        if metadata.get("generation", 1) == 1:
            seconds = self._since(parse_time(metadata["creationTimestamp"]))
            self._creation_time.labels(job.obj["kind"], ROLE).observe(seconds)

    def count_ungating(self, workload: Workload, gate: str) -> None:
        is_group = str(GROUP_WORKLOAD_ANNOTATION in workload.annotations).lower()
        series = self._ungating_time.labels(gate, workload.cluster_queue, is_group, ROLE)
        series.observe(self._since(workload.since(ADMITTED)))

    def count_reservation(self, workload: Workload, queue: str) -> None:
        self._count(self._reserved, workload, queue)
        self._time(self._reservation_wait, workload, queue, _queued_at(workload))

    def count_admission(self, workload: Workload, queue: str) -> None:
        self._count(self._admitted, workload, queue)
        self._time(self._admission_wait, workload, queue, _queued_at(workload))
        if workload.checks:
            self._time(self._checks_wait, workload, queue, workload.since(QUOTA_RESERVED))
        config = self._local.queue_config.current
        if (known := config.cluster_queues.get(queue)) and known.spec.cohort_name:
            for cohort in set(config.lineage(known.spec.cohort_name)):
                self._cohorts.add(cohort)
                self.deleted_cohorts.discard(cohort)
                self._admitted_below.labels(cohort, _class_of(workload), ROLE).inc()

    def count_start(self, workload: Workload, queue: str) -> None:
        self._time(self._ready_wait, workload, queue, _queued_at(workload))
        self._time(self._start_wait, workload, queue, workload.since(ADMITTED))

    def count_finish(self, workload: Workload, queue: str) -> None:
        self._count(self._finished, workload, queue)

    def count_release(self, workload: Workload, queue: str) -> None:
        """Of an evicted Workload's quota."""
        seconds = self._since(workload.since(EVICTED))
        self._stop_time.labels(queue, _cause_of(workload)[0], ROLE).observe(seconds)

    def count_eviction(self, workload: Workload, queue: str) -> None:
        """When it begins."""
        reason, cause = _cause_of(workload)
        if workload.is_true(PODS_READY):
            seconds = max(workload.since(EVICTED) - workload.since(PODS_READY), 0)
            self._ready_for.labels(queue, reason, cause, ROLE).observe(seconds)
        self._count(self._evicted, workload, queue, reason, cause)
        counted = dig(workload.status, "schedulingStats", "evictions") or ()
        alike = (
            e for e in counted if e["reason"] == reason and cause in ("", e["underlyingCause"])
        )
        if sum(each["count"] for each in alike) == 1:
            self._evicted_once.labels(queue, reason, cause, _class_of(workload), ROLE).inc()

    def forget(self, local_queue: str) -> None:
        """LocalQueues come and go with their namespaces, and each has many series."""
        for metric, labels in self._of_local_queue.pop(local_queue, ()):
            metric.remove(*labels)

    def forget_cluster_queue(self, name: str) -> None:
        for metric, label in self._of_cluster_queues:
            metric.remove_by_labels({label: name})

    def forget_cohort(self, name: str) -> None:
        self.deleted_cohorts.add(name)
        self._admitted_below.remove_by_labels({"cohort": name})

    def forget_empty_cohorts(self) -> None:
        """A cohort needs no object, so it ends when the last queue or Cohort below it leaves."""
        config = self._local.queue_config.current
        named = {queue.spec.cohort_name for queue in config.cluster_queues.values()}
        left = {c for name in filter(None, {*named, *config.cohorts}) for c in config.lineage(name)}
        self.deleted_cohorts.intersection_update(left.difference(config.cohorts))
        for cohort in self._cohorts - left:
            self._cohorts.remove(cohort)
            self._admitted_below.remove_by_labels({"cohort": cohort})

    def _count(self, metric: _ByQueue, workload: Workload, queue: str, *labels: str) -> None:
        for series in self._series(metric, workload, queue, *labels):
            series.inc()

    def _time(self, metric: _ByQueue, workload: Workload, queue: str, began: float) -> None:
        for series in self._series(metric, workload, queue):
            series.observe(self._since(began))

    def _since(self, time: float) -> float:
        return max(self._local.clock.now() - time, 0)

    def _series(self, metric: _ByQueue, workload: Workload, queue: str, *more: str) -> list[Any]:
        rest, key = (*more, _class_of(workload), ROLE), workload.local_queue
        found = [metric.cluster.labels(queue, *rest)]
        if is_reported(self._local, key):
            self._of_local_queue[key].add((metric.local, labels := (*split_key(key), *rest)))
            found.append(metric.local.labels(*labels))
        return found


def _class_of(workload: Workload) -> str:
    return dig(workload.spec, "priorityClassRef", "name") or ""


def _cause_of(workload: Workload) -> tuple[str, str]:
    eviction = workload.state_of(EVICTED)
    reason, _, cause = (eviction.reason if eviction else "").partition("DueTo")
    if reason == PODS_READY_TIMEOUT:
        has_started = (workload.state_of(PODS_READY) or PODS_NOT_STARTED).reason != "WaitForStart"
        return reason, "WaitForRecovery" if has_started else "WaitForStart"
    return reason, cause


def _queued_at(workload: Workload) -> float:
    return max(parse_time(workload.metadata["creationTimestamp"]), workload.since(REQUEUED))
