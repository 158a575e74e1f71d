"""Gives each gated pod of an admitted Workload its topology domain.

A pod of rank r goes to the r-th place of its pod set's assignment, so that neighbours in a ring
are neighbours in the data centre. It waits for a terminating pod to leave that place. A pod
without a rank, or whose place is taken otherwise, gets any free one.
"""

import bisect
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from fleetqueue.api import names
from fleetqueue.api.objects import Json
from fleetqueue.api.times import format_time
from fleetqueue.api.topology_assignment import TopologyAssignment
from fleetqueue.lifecycle.remaining_pods import MARGIN
from fleetqueue.nodes.model import PodInfo
from fleetqueue.nodes.pinning import Pinning
from fleetqueue.workload.model import Workload

Values = tuple[str, ...]
Lost = Mapping[str, Mapping[str, int]]
"""How many places each pod set has lost on each hostname."""


class PodPatch(NamedTuple):
    """Sets these fields, by their JSON pointers, if the pod still has this resource version."""

    key: str
    version: str
    fields: Json
    subresource: str = ""


def decide(workload: Workload, pods: Sequence[PodInfo], lost: Lost, now: float) -> list[PodPatch]:
    if not workload.may_run:
        return []
    actions = []
    for name, assignment in workload.topology_assignments.items():
        members = [(pod, pod.pinning) for pod in pods if pod.pod_set == name and pod.pinning]
        free, leaving = _places(assignment, lost.get(name, {})), Counter[Values]()
        for pod, pinning in members:
            # One that is stuck on a dead node would keep its place in a rack for ever.
            if not pinning.is_gated and now < (pod.killed_at or now) + MARGIN:
                free[values := pinning.domain(assignment.levels)] -= 1
                leaving[values] += pod.killed_at is not None
        gated = sorted((pod, p) for pod, p in members if p.is_gated and pod.killed_at is None)
        preferred = _domains_by_rank(workload, name, assignment, [pinning for _, pinning in gated])
        for (pod, pinning), values in zip(gated, _grant(preferred, free, leaving), strict=True):
            if values:
                labels = dict(zip(assignment.levels, values, strict=True))
                fields = {
                    "/spec/nodeSelector": {**pinning.selector, **labels},
                    "/spec/schedulingGates": [{"name": gate} for gate in pinning.other_gates],
                }
                actions.append(PodPatch(pod.key, pinning.version, fields))
    return actions


def fail_stranded(
    workload: Workload, pods: Sequence[PodInfo], lost: Lost, now: float
) -> list[PodPatch]:
    """Fails the pods that wait for a place that is gone, so that their job replaces them."""
    message = "The node that it was assigned to has failed, takes no new pods or has no room"
    fields = _failure(message, now)
    actions = []
    for name, assignment in workload.topology_assignments.items() if workload.may_run else ():
        places = _places(assignment, lost.get(name, {}))
        members = (pod for pod in pods if pod.pod_set == name and pod.killed_at is None)
        for pod in sorted(members, key=lambda pod: (not pod.node, pod.key)):
            if pod.pinning and all(values := pod.pinning.domain(assignment.levels)):
                places[values] -= not pod.pinning.is_gated
                if places[values] < 0 and not (pod.node or pod.pinning.is_gated):
                    actions.append(PodPatch(pod.key, pod.pinning.version, fields, "/status"))
    return actions


def fail_still_pinned(pods: Sequence[PodInfo], now: float) -> list[PodPatch]:
    """For a Workload that has no quota: fails the pods that still wait for a node that it had."""
    fields = _failure("Its Workload no longer has the node that it was assigned to", now)
    return [
        PodPatch(pod.key, pinning.version, fields, "/status")
        for pod in pods
        if (pinning := pod.pinning) and names.HOSTNAME_LABEL in pinning.selector
        if not (pod.node or pinning.is_gated or pinning.other_gates)
    ]


def _failure(message: str, now: float) -> Json:
    condition = {"type": "TerminatedByKueue", "status": "True", "message": message}
    condition |= {"reason": "UnschedulableOnAssignedNode", "lastTransitionTime": format_time(now)}
    return {"/status/phase": "Failed", "/status/conditions": [condition]}


def _places(assignment: TopologyAssignment, lost: Mapping[str, int]) -> Counter[Values]:
    places = Counter[Values]()
    for values, pods in assignment.domains:
        places[values] += pods
    places.subtract({(host,): pods for host, pods in lost.items()})
    return places


def _grant(
    preferred: Sequence[Values], free: Counter[Values], leaving: Counter[Values]
) -> list[Values]:
    """The domain for each pod; empty if it must wait."""
    granted: dict[int, Values] = {}
    for number, domain in enumerate(preferred):
        if free[domain] + leaving[domain] > 0:
            granted[number] = domain if free[domain] > 0 else ()
            free[domain] -= 1
    others = free.elements()
    return [granted[n] if n in granted else next(others, ()) for n in range(len(preferred))]


def _domains_by_rank(
    workload: Workload, name: str, assignment: TopologyAssignment, pods: Sequence[Pinning]
) -> list[Values]:
    ends = list(itertools.accumulate(domain.pods for domain in assignment.domains))
    return [
        assignment.domains[bisect.bisect_right(ends, rank)].values
        if ends and rank is not None and 0 <= rank < ends[-1]
        else ()
        for rank in _ranks(workload, name, pods)
    ]


def _ranks(workload: Workload, name: str, pods: Sequence[Pinning]) -> Iterator[int | None]:
    requests = {each["name"]: each.get("topologyRequest") or {} for each in workload.pod_sets}
    request, sizes = requests.get(name, {}), workload.sizes
    group = request.get("podSetGroupName")
    members = [
        n for n, other in requests.items() if group and other.get("podSetGroupName") == group
    ]
    # Only a group of Pods numbers its leader and its workers together.
    shares_indexes = bool(members) and request.get("podIndexLabel") == names.POD_INDEX_LABEL
    leaders = int(shares_indexes and name != min(members, key=sizes.__getitem__))
    jobs, job_label = request.get("subGroupCount"), request.get("subGroupIndexLabel")
    job_size = sizes.get(name, 0) // jobs if isinstance(jobs, int) and jobs > 0 else 0
    for pod in pods:
        index = pod.indexes.get(str(request.get("podIndexLabel")))
        job = pod.indexes.get(str(job_label)) if job_label else 0
        if index is None or job is None or (job_label and index >= job_size):
            yield None
        else:
            yield index + job * job_size - pod.index_offset - leaders
