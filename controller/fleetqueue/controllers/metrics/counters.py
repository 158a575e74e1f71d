"""Counters and histograms. Those that Kueue has keep its names, labels and buckets."""

from functools import partial

from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]

ROLE = "leader"
"""Kueue's label `replica_role`. Our followers report nothing about queues."""

_WAIT_BUCKETS = (1, *(2.5 * 2**step for step in range(13)))
_BY_QUEUE = ("cluster_queue", "priority_class", "replica_role")
_BY_WORKER = ("cluster_queue", "cluster", "replica_role")
_BY_RESULT = ("result", "replica_role")


class Counters:
    def __init__(self, registry: CollectorRegistry) -> None:
        counter = partial(Counter, registry=registry)
        histogram = partial(Histogram, registry=registry)
        self.reserved = counter("kueue_quota_reserved_workloads", "Quota reservations", _BY_QUEUE)
        self.admitted = counter("kueue_admitted_workloads", "Admissions", _BY_QUEUE)
        self.finished = counter(
            "kueue_finished_workloads", "Workloads that have finished", _BY_QUEUE
        )
        self.evicted = counter(
            "kueue_evicted_workloads",
            "Evictions, counted when the quota is released",
            ("reason", "underlying_cause", *_BY_QUEUE),
        )
        self.preempted = counter(
            "kueue_preempted_workloads",
            "Preemptions, counted when the quota is released",
            ("preempting_cluster_queue", "reason", "replica_role"),
        )
        self.dispatched = counter(
            "multikueue_workloads_dispatched", "Offers to a worker", _BY_WORKER
        )
        self.placed = counter(
            "multikueue_workloads_admitted", "Offers that a worker won", _BY_WORKER
        )
        self.reservation_wait, self.admission_wait, self.checks_wait = (
            histogram(f"kueue_{name}_wait_time_seconds", text, _BY_QUEUE, buckets=_WAIT_BUCKETS)
            for name, text in (
                ("quota_reserved", "From submission or requeueing to the reservation"),
                ("admission", "From submission or requeueing to admission"),
                ("admission_checks", "From the reservation to admission"),
            )
        )
        self.dispatch_time = histogram(
            "fleetqueue_dispatch_duration_seconds",
            "From the reservation to the job's creation on a worker",
            ("cluster",),
            buckets=(0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800),
        )
        self._attempts = counter("kueue_admission_attempts", "Steps of the scheduler", _BY_RESULT)
        self._attempt_time = histogram(
            "kueue_admission_attempt_duration_seconds", "Their length", _BY_RESULT
        )

    def count_attempt(self, seconds: float, *, granted: bool) -> None:
        result = "success" if granted else "inadmissible"
        self._attempts.labels(result, ROLE).inc()
        self._attempt_time.labels(result, ROLE).observe(seconds)
