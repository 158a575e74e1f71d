"""The status of a GPUUsage: one cluster's GPUs, by flavor and by node."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from fleetqueue.api.objects import Json
from fleetqueue.nodes import gpus
from fleetqueue.visibility.gpus import idle
from fleetqueue.visibility.gpus.demand import Queues, Waiting
from fleetqueue.visibility.gpus.idle import Idle
from fleetqueue.visibility.gpus.node_use import NodeUse
from fleetqueue.workload.info import FlavorResource

_AMOUNTS = ("total", "running", "other", "free")


@dataclass(frozen=True)
class Snapshot:
    queues: Queues
    nodes: Sequence[NodeUse] | None
    """None if they cannot be read."""
    waiting: Iterable[Waiting] = ()
    draining: bool = False
    unknown_labels: Collection[str] = ()


def status(snapshot: Snapshot) -> Json:
    quota, reserved = _books(snapshot.queues)
    flavors: dict[FlavorResource, Json] = {}

    def row_of(fr: FlavorResource) -> Json:
        row = {"flavor": fr[0], "resource": fr[1], "quota": quota[fr], "reserved": reserved[fr]}
        counted = {"nodes": 0, **dict.fromkeys(_AMOUNTS, 0), "idle": Counter()}
        return flavors.setdefault(fr, row if snapshot.nodes is None else row | counted)

    rows, waiting = [], list(snapshot.waiting)
    for resource in gpus.among({name for n in snapshot.nodes or () for name in n.info.capacity}):
        for node, row in _node_rows(snapshot, resource, waiting, quota, reserved):
            summed = row_of((row["flavor"], resource))
            summed["nodes"] += node.count
            for name in _AMOUNTS:
                summed[name] += row[name] * node.count
            summed["idle"] += row["idle"]
            rows.append(row)
    for fr in +quota | reserved:
        row_of(fr)
    listed = [flavors[fr] for fr in sorted(flavors)]
    for row in (row for row in (*listed, *rows) if "idle" in row):
        counts = row["idle"].most_common()
        row["idle"] = [{"reason": r.name, "message": r.value, "gpus": n} for r, n in counts if n]
    return {"flavors": listed, "nodes": rows}


def _books(queues: Queues) -> tuple[Counter[FlavorResource], Counter[FlavorResource]]:
    """GPU quota and its reservations, without those of queues whose jobs run elsewhere."""
    config, quota, reserved = queues.config, Counter[FlavorResource](), Counter[FlavorResource]()
    own = {name for name in config.cluster_queues if not config.multikueue_check(name)}
    cohorts = {config.cluster_queues[name].spec.cohort_name or "" for name in own} - {""}
    for name in own:
        quota.update(config.cluster_queues[name].nominal)
    for name in {
        above for each in cohorts for above in config.lineage(each)
    } & config.cohorts.keys():
        quota.update(config.cohorts[name].quotas.nominal)
    for info in queues.workloads:
        if info.reservation and info.reservation.cluster_queue in own:
            reserved.update(info.reservation.usage)
    return _of_gpus(quota), _of_gpus(reserved)


def _of_gpus(amounts: Counter[FlavorResource]) -> Counter[FlavorResource]:
    return Counter({fr: units for fr, units in amounts.items() if gpus.among([fr[1]])})


def _node_rows(
    snapshot: Snapshot,
    resource: str,
    waiting: Sequence[Waiting],
    quota: Counter[FlavorResource],
    reserved: Counter[FlavorResource],
) -> list[tuple[NodeUse, Json]]:
    config = snapshot.queues.config
    nodes = [node for node in snapshot.nodes or () if resource in node.info.capacity]
    listed = [f for f, r in quota if r == resource and f in config.flavors]
    labels = {name: (config.flavors[name].node_labels or {}).items() for name in listed}
    # A flavor for CPU nodes may select every node, and must list its group's GPUs with no quota.
    listed = [name for name in listed if labels[name] or quota[name, resource]]
    listed.sort(key=lambda name: (-len(labels[name]), name))
    flavors = {n.name: [f for f in listed if labels[f] <= n.info.labels.items()] for n in nodes}
    open_nodes = [node for node in nodes if node.free(resource) and not node.info.unavailable]
    reasons: dict[str, Idle] = {}
    for through_dra in (False, True):  # a pod of one style cannot have the GPUs of the other
        alike = [node for node in open_nodes if (resource in node.claimed) == through_dra]
        wanting = [each for each in waiting if (resource in each.pods.claimed) == through_dra]
        reasons |= idle.why_unused(
            alike, resource, flavors, wanting, config, snapshot.unknown_labels
        )
    unplaced = Counter({flavor: units for (flavor, r), units in reserved.items() if r == resource})
    for node in nodes:
        _take(unplaced, flavors[node.name], node.queued[resource] * node.count)
    rows = []
    # Nobody knows yet which nodes those pods will get. The emptiest are the likeliest.
    for node in sorted(nodes, key=lambda node: -node.free(resource)):
        free, own = node.free(resource) * node.count, flavors[node.name]
        causes = Counter[Idle]()
        if state := idle.of_state(node):
            causes[state] = free + node.unhealthy(resource) * node.count
        else:
            causes[Idle.Unhealthy] = node.unhealthy(resource) * node.count
            causes[Idle.Reserved] = _take(unplaced, own, free)
            why = reasons.get(node.name, Idle.NothingWaits) if own else Idle.NoFlavor
            causes[Idle.Draining if snapshot.draining else why] = free - causes[Idle.Reserved]
        row = {
            "name": node.name,
            "flavor": next(iter(own), ""),
            "resource": resource,
            "total": node.info.capacity[resource],
            "reserved": node.queued[resource],
            "running": node.running[resource],
            "other": node.others[resource],
            "free": node.free(resource) + node.unhealthy(resource),
            "idle": +causes,
        }
        rows.append((node, row))
    return sorted(rows, key=lambda each: (each[1]["flavor"], each[0].name))


def _take(amounts: Counter[str], flavors: Iterable[str], wanted: int) -> int:
    taken = 0
    for flavor in flavors:
        amounts[flavor] -= (part := min(amounts[flavor], wanted - taken))
        taken += part
    return taken
