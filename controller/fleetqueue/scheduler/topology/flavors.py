"""Which flavors a pod set may get, by what it asks of a topology and what they have."""

import itertools
from collections.abc import Mapping

from fleetqueue.api.models.topology import TopologyRequest
from fleetqueue.api.objects import Json
from fleetqueue.nodes.model import is_accelerator
from fleetqueue.nodes.pinning import PodTopology
from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler.requests import PodSetRequests

_UNCONSTRAINED = TopologyRequest()


def mismatch(asked: TopologyRequest | None, flavor: str, queue: str, config: QueueConfig) -> str:
    """Why this flavor of the ClusterQueue does not suit the request; empty if it does."""
    topology = config.flavors[flavor].topology_name
    if asked is None and not topology:
        return ""
    others = [
        config.flavors[f.name].topology_name for f in config.cluster_queues[queue].spec.flavors
    ]
    if asked is None:
        return "" if all(others) else f"flavor {flavor} is only for jobs that request a topology"
    if not topology:
        # A manager need not know of topologies. Its workers' flavors then decide.
        is_open = config.multikueue_check(queue) and not any(others)
        return "" if is_open else f"flavor {flavor} has no Topology, and the job requests one"
    levels = config.levels_of(flavor)
    if unknown := [level for level in asked.levels if levels and level not in levels]:
        return f'Topology "{topology}" of flavor {flavor} has no level {unknown[0]}'
    for wider, narrower in itertools.pairwise(asked.levels if levels else ()):
        if levels.index(narrower) < levels.index(wider):
            return f'the level of its slices, {narrower}, is above {wider} in Topology "{topology}"'
    return ""


def pinning(
    asked: TopologyRequest | None, flavors: Mapping[str, str], config: QueueConfig
) -> tuple[str, PodTopology] | None:
    """The flavor whose Topology places a pod set that has these `flavors`, by resource."""
    placing = [(name, resource) for resource, name in flavors.items() if config.levels_of(name)]
    if not placing:
        return None
    flavor, _ = max(sorted(placing), key=lambda each: is_accelerator(each[1]))
    levels = config.levels_of(flavor)
    # A running job's Topology may have been made again, with other levels.
    request = asked if asked and set(asked.levels) <= set(levels) else _UNCONSTRAINED
    return flavor, PodTopology(levels, request)


def of_group(
    pod_set: PodSetRequests | None, pod_sets: Mapping[str, PodSetRequests], admission: Json
) -> Json:
    """A leader that requests no resource has no flavor, and goes with that of its workers."""
    name = pod_set and pod_set.topology and pod_set.topology.pod_set_group_name
    for assignment in admission["podSetAssignments"] if name else ():
        other = pod_sets.get(assignment["name"])
        is_member = other and other.topology and other.topology.pod_set_group_name == name
        if is_member and (flavors := assignment.get("flavors")):
            return dict(flavors)
    return {}
