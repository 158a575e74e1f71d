"""Why the free GPUs of a node are idle."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from enum import Enum

from fleetqueue.nodes import filters, model
from fleetqueue.nodes.model import EXCLUSIVE
from fleetqueue.queues.config import QueueConfig
from fleetqueue.visibility.gpus.demand import Waiting
from fleetqueue.visibility.gpus.node_use import NodeUse

# Of a pod on a kind of node. Queueing shares the event loop, so later jobs are left out.
MAX_TRIALS = 10_000


class Idle(Enum):
    """Of the waiting jobs' reasons, which begin at NothingWaits, the last is shown."""

    Cordoned = "cordoned"
    NotReady = "not ready"
    Unhealthy = "unhealthy"
    Draining = "the worker is draining or out of service"
    NoFlavor = "in no flavor of a ClusterQueue"
    Reserved = "reserved for pods that have no node yet"
    NothingWaits = "nothing waits for them"
    Tainted = "tainted against what waits"
    TooFew = "too few for what waits"
    Fragmented = "too fragmented for what waits"
    NoCPU = "no CPU left on the node"
    NoMemory = "no memory left on the node"
    NoOtherResource = "the node is out of another resource"
    NoQuota = "no quota left for what waits"
    Blocked = "what would fit waits for another cause"


_ORDER = {reason: number for number, reason in enumerate(Idle)}
_BY_RESOURCE = {"cpu": Idle.NoCPU, "memory": Idle.NoMemory}


def of_state(node: NodeUse) -> Idle | None:
    states = {"": None, model.CORDONED: Idle.Cordoned, model.NOT_READY: Idle.NotReady}
    return states.get(node.info.unavailable, Idle.Tainted)


def why_unused(
    nodes: Sequence[NodeUse],
    resource: str,
    flavors: Mapping[str, Sequence[str]],
    waiting: Iterable[Waiting],
    config: QueueConfig,
    unknown_labels: Collection[str],
) -> dict[str, Idle]:
    """For nodes in service that have free GPUs. `flavors` are those of each node."""
    wanting = [each for each in waiting if each.pods.count and each.pods.on_node.get(resource)]
    groups = _alike(nodes, flavors, wanting)
    found = dict.fromkeys((group[0].name for group in groups), Idle.NothingWaits)
    pools: dict[str, list[NodeUse]] = {}
    for group in groups:
        for flavor in flavors[group[0].name]:
            pools.setdefault(flavor, []).append(
                replace(group[0], count=sum(n.count for n in group))
            )
    for each in wanting[: MAX_TRIALS // (len(groups) + 1) + 1]:
        for flavor, pool in pools.items():
            for name, why in _in_pool(each, resource, flavor, pool, config, unknown_labels):
                # Mending anything else would not give it a flavor that it may not have.
                if flavor in each.flavors or why is Idle.NoQuota:
                    found[name] = max(found[name], why, key=_ORDER.__getitem__)
    return {node.name: found[group[0].name] for group in groups for node in group}


def _alike(
    nodes: Iterable[NodeUse], flavors: Mapping[str, Sequence[str]], waiting: Sequence[Waiting]
) -> list[list[NodeUse]]:
    """Groups the nodes that no waiting pod could tell apart."""
    resources = sorted({name for each in waiting for name in each.pods.on_node})
    keys: set[str] = set()
    for wanted in (each.pods.shape_in((), {}).filter for each in waiting):
        terms = (test for t in wanted.any_of for test in (*t.match_expressions, *t.match_fields))
        keys.update(test.key for test in (*wanted.required, *terms))
    groups: dict[object, list[NodeUse]] = {}
    for node in nodes:
        labels = (node.name if k == filters.NAME_FIELD else node.info.labels.get(k) for k in keys)
        amounts = ((node.free(name), node.info.capacity.get(name)) for name in resources)
        likeness = (*flavors[node.name], node.info.taints, *labels, *amounts)
        groups.setdefault(likeness, []).append(node)
    return list(groups.values())


def _in_pool(
    waiting: Waiting,
    resource: str,
    flavor: str,
    pool: Sequence[NodeUse],
    config: QueueConfig,
    unknown_labels: Collection[str],
) -> Iterator[tuple[str, Idle]]:
    """Quota is named last, because a worker's quota runs out whenever its GPUs do."""
    pods, labels = waiting.pods, config.flavors[flavor].model_copy(update={"node_taints": None})
    if filters.mismatch(pods.pod, flavor, labels):
        return
    wanted, gpus = pods.shape_in([flavor], config.flavors).filter, pods.on_node[resource]
    needs = {name: n for name, n in pods.on_node.items() if not name.startswith(EXCLUSIVE)}
    usable, total = [], Counter[str]()
    for node in pool:
        if gpus > node.info.capacity[resource] or not wanted.selects(
            node.name, node.info, unknown_labels
        ):
            continue
        if wanted.untolerated(node.info.taints):
            yield node.name, Idle.Tainted
            continue
        usable.append(node)
        total["split"] += node.free(resource) < node.info.capacity[resource]
        total["free"] += node.free(resource) * node.count
        total["slots"] += min(node.free(name) // n for name, n in needs.items() if n) * node.count
    for node in usable:
        short = [name for name, units in needs.items() if node.free(name) < units]
        if total["free"] < gpus * pods.min_count:
            yield node.name, Idle.TooFew
        elif short and resource not in short:
            yield node.name, _BY_RESOURCE.get(min(short), Idle.NoOtherResource)
        elif short or total["slots"] < pods.min_count:
            yield node.name, Idle.Fragmented if total["split"] else Idle.TooFew
        else:
            yield node.name, Idle.Blocked if waiting.flavors.get(flavor) else Idle.NoQuota
