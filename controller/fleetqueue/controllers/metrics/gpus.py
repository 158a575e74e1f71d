"""Gauges of GPUs: by node for this cluster, and by flavor for each worker."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily

from fleetqueue.api.objects import Json
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.workers import Workers
from fleetqueue.nodes.filters import NAME_FIELD
from fleetqueue.visibility.gpu_usage import Reporter
from fleetqueue.visibility.gpus import node_use
from fleetqueue.visibility.gpus.idle import Idle

PAUSE = GaugeMetricFamily("pause", "No metric: a point at which a scrape lets other tasks run")
WORKERS_A_TURN = 10

_BY_NODE, _BY_WORKER = ("node", "flavor", "resource"), ("cluster", "flavor", "resource")
_OF_NODES = {
    "total": ("gpus", "The GPUs that it has"),
    "reserved": ("reserved_gpus", "Those that the pods of queued jobs hold"),
    "running": ("running_gpus", "Those of them whose pods have started"),
    "other": ("other_gpus", "Those that pods outside the queues hold"),
    "free": ("free_gpus", "Those that no pod holds"),
}
_OF_WORKERS = {
    "quota": ("gpu_quota", "The GPU quota of its queues"),
    "reserved": ("reserved_gpus", "The part of it that Workloads have reserved"),
    "total": _OF_NODES["total"],
    "free": ("free_gpus", "Those that are neither reserved nor held by other pods"),
}


def collect(local: LocalCluster, workers: Workers) -> Iterator[GaugeMetricFamily]:
    """The caches may change at any yield."""
    reporter, by_worker = Reporter(local, workers), []
    yield from (PAUSE for _ in reporter.prepare())
    by_node = [(row["name"], row) for row in reporter.of_this_cluster()["nodes"]]
    for number, (name, worker) in enumerate(list(workers.by_name.items()), 1):
        if number % WORKERS_A_TURN == 0:
            yield PAUSE
        # From its summary, so that a scrape costs the worker no request.
        summary = worker.node_summary
        unknown = {NAME_FIELD, *summary.omitted_labels} if summary else ()
        nodes = node_use.of_summary(summary, local.configuration.resources) if summary else None
        status = reporter.of_worker(worker, nodes, unknown)
        by_worker += [(name, _unreserved(row)) for row in status["flavors"]] if status else []
    for subject, labels, fields, rows in (
        ("node", _BY_NODE, _OF_NODES, by_node),
        ("worker", _BY_WORKER, _OF_WORKERS, by_worker),
    ):
        for field, (suffix, text) in fields.items():
            gauge = GaugeMetricFamily(f"fleetqueue_{subject}_{suffix}", text, labels=labels)
            for name, row in rows:
                if field in row:
                    gauge.add_metric([name, row["flavor"], row["resource"]], row[field])
            yield gauge
        text = "The free GPUs, by why they are idle"
        gauge = GaugeMetricFamily(
            f"fleetqueue_{subject}_idle_gpus", text, labels=[*labels, "reason"]
        )
        for name, row in rows:
            for idle in row.get("idle", ()):
                gauge.add_metric(
                    [name, row["flavor"], row["resource"], idle["reason"]], idle["gpus"]
                )
        yield gauge


def _unreserved(row: Json) -> Json:
    """A summary lags behind the pods that start, so what is reserved counts as taken."""
    idle = [each for each in row.get("idle", ()) if each["reason"] != Idle.Reserved.name]
    return row | {"idle": idle, "free": sum(e["gpus"] for e in idle)} if "idle" in row else row
