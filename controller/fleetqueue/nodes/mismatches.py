"""Flavors and queues that match no machine, so that their jobs would wait without a cause."""

from collections.abc import Collection, Iterator, Mapping

from fleetqueue.api.names import NODES_ANNOTATION
from fleetqueue.nodes import gpus
from fleetqueue.nodes.model import NodeInfo
from fleetqueue.queues.config import AUTOSCALED, QueueConfig
from fleetqueue.queues.objects import Queue


def queues_without_check(config: QueueConfig, nodes: Collection[NodeInfo]) -> dict[str, str]:
    """A manager's ClusterQueues that keep their jobs, though it has no node for them."""
    check = min(filter(config.is_multikueue, config.checks), default=None)
    return {
        name: f'ClusterQueue "{name}" has no MultiKueue check, so its jobs stay on the manager, '
        f'which has no node for them; add AdmissionCheck "{check}" to it, and submit them again'
        for name, queue in config.cluster_queues.items()
        if check and not config.multikueue_check(name) and (flavors := _with_quota(queue))
        if all(_lacks_nodes(flavor, needed, config, nodes) for flavor, needed in flavors.items())
    }


def flavors_without_nodes(config: QueueConfig, nodes: Collection[NodeInfo]) -> Iterator[str]:
    reported, flavors = queues_without_check(config, nodes), dict[str, list[str]]()
    for name, queue in config.cluster_queues.items():
        if name not in reported and not config.multikueue_check(name):
            flavors |= _with_quota(queue)
    for flavor, needed in sorted(flavors.items()):
        if _lacks_nodes(flavor, needed, config, nodes):
            labels = ",".join(map("=".join, (config.flavors[flavor].node_labels or {}).items()))
            wanted = " and ".join(filter(None, (labels, " or ".join(needed))))
            yield (
                f'ResourceFlavor "{flavor}" has quota, but no node{wanted and f" has {wanted}"}; '
                f"mend its nodeLabels or, if its pool is scaled to zero, annotate it "
                f"{NODES_ANNOTATION}={AUTOSCALED}"
            )


def flavors_without_workers(
    config: QueueConfig, workers: Mapping[str, QueueConfig]
) -> Iterator[str]:
    """A group's only flavor may be meant to stand for all, unless it has node labels."""
    found = {}
    for name, queue in config.cluster_queues.items():
        fleet = config.workers_of(name)
        if not fleet or not workers.keys() >= set(fleet):
            continue  # a worker that cannot be read may have it
        theirs = {flavor for w in fleet for flavor, _ in workers[w].flavor_resources}
        for group in queue.spec.resource_groups or ():
            for flavor in (f.name for f in group.flavors if f.name in config.flavors):
                if flavor not in theirs and (
                    group.flavors[1:] or config.flavors[flavor].node_labels
                ):
                    found[flavor] = ", ".join(sorted(theirs)) or "none"
    for flavor, others in sorted(found.items()):
        yield (
            f'ResourceFlavor "{flavor}" is on no worker, so it stands for any of their flavors; '
            f"give it the same name on both (they have {others})"
        )


def worker_without_flavors(
    config: QueueConfig, workers: Mapping[str, QueueConfig], worker: str
) -> Iterator[str]:
    """It gets no job if every flavor of the manager is another worker's, and none is its own."""
    named = {name: {f for f, _ in each.flavor_resources} for name, each in workers.items()}
    charged = set()
    for name, queue in config.cluster_queues.items():
        if worker in (fleet := config.workers_of(name)) and worker in named:
            others = {flavor for other in fleet for flavor in named.get(other, ())} - named[worker]
            if not others.issuperset(flavors := {flavor for flavor, _ in queue.nominal}):
                return
            charged.update(flavors)
    if charged:
        yield (
            f"it gets no jobs, because it has none of the manager's flavors "
            f"({', '.join(sorted(charged))}); add one of its own "
            f"({', '.join(sorted(named[worker])) or 'none'}) to a ClusterQueue of the manager"
        )


def _with_quota(queue: Queue) -> dict[str, list[str]]:
    """Its flavors, each with the GPUs that it has quota for."""
    listed = [fr for fr, units in queue.nominal.items() if units]
    return {flavor: gpus.among(r for f, r in listed if f == flavor) for flavor, _ in listed}


def _lacks_nodes(
    flavor: str, needed: Collection[str], config: QueueConfig, nodes: Collection[NodeInfo]
) -> bool:
    if flavor not in config.flavors or config.node_pools.get(flavor) == AUTOSCALED:
        return False
    if config.is_provisioned(flavor):
        return False
    # No node reports the devices of DRA.
    if any(mapping.name in needed for mapping in config.settings.resources.device_class_mappings):
        needed = ()
    labels = (config.flavors[flavor].node_labels or {}).items()
    members = (node for node in nodes if labels <= node.labels.items())
    return not any(not needed or node.capacity.keys() & needed for node in members)
