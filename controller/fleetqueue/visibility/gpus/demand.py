"""The pods that wait for GPUs, and the flavors in which they could have quota now."""

import heapq
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from fleetqueue.api.objects import split_key
from fleetqueue.nodes import devices, gpus
from fleetqueue.queues.config import QueueConfig
from fleetqueue.queues.quota_tree import QuotaTree
from fleetqueue.scheduler import eligibility
from fleetqueue.scheduler.requests import PodSetRequests, Requests, requests_of
from fleetqueue.scheduler.workers import WorkerStatus
from fleetqueue.visibility import quota
from fleetqueue.workload.info import Rank, WorkloadInfo

MAX_CLASSES = 64
WORKLOADS_A_STEP = 5000


class Waiting(NamedTuple):
    pods: PodSetRequests
    flavors: Mapping[str, bool]
    """Those that they may have where they would run, and whether each has enough quota left."""


class _Class(NamedTuple):
    local_queue: str
    cluster_queue: str
    requests: Requests


class Queues:
    """One cluster's queues and Workloads at one moment."""

    def __init__(self, config: QueueConfig, workloads: Iterable[WorkloadInfo]) -> None:
        self.config, self.workloads = config, list(workloads)
        self._unscanned = iter(self.workloads)
        self._first: dict[tuple[str, str], tuple[Rank, str, str]] = {}

    def scan(self) -> Iterator[None]:
        """Finds the first of each class, for a caller that must pause in a long backlog."""
        while batch := list(islice(self._unscanned, WORKLOADS_A_STEP)):
            for info in batch:
                if info.waiting and info.local_queue in self.config.local_queues:
                    key = info.local_queue, info.equivalence_key
                    if key not in self._first or info.rank < self._first[key][0]:
                        self._first[key] = info.rank, *key
            if len(batch) == WORKLOADS_A_STEP:
                yield

    @cached_property
    def classes(self) -> list[_Class]:
        """The equivalence classes that wait for GPUs. Of very many, the first in line."""
        for _ in self.scan():
            pass
        found: list[_Class] = []
        heap = list(self._first.values())
        heapq.heapify(heap)  # only the first few are needed
        while heap:
            _, local_queue, equivalence_key = heapq.heappop(heap)
            with suppress(ValueError):  # it cannot be counted, which its Workload says
                requests = requests_of(equivalence_key, split_key(local_queue)[0], self.config)
                requests = replace(
                    requests, pod_sets=list(map(self._as_charged, requests.pod_sets))
                )
                if any(gpus.among(pod_set.on_node) for pod_set in requests.pod_sets):
                    queue = self.config.local_queues[local_queue].cluster_queue
                    found.append(_Class(local_queue, queue, requests))
            if len(found) == MAX_CLASSES:
                break
        return found

    def _as_charged(self, pods: PodSetRequests) -> PodSetRequests:
        """With the GPUs that it claims under their quota's name, as a NodeUse has them."""
        claimed = {name: pods.claimed[name] for name in gpus.among(pods.claimed)}
        return replace(pods, on_node=devices.with_devices(pods.on_node, claimed), _shapes={})

    def flavors_for(self, pods: PodSetRequests, queue: str) -> dict[str, bool]:
        """The queue's flavors of the pods' GPUs, and whether each has enough quota left."""
        known = self.config.cluster_queues.get(queue)
        listed, wanted = known.nominal if known else {}, gpus.among(pods.on_node)
        return {
            flavor: all(
                units * pods.min_count <= self._quota[queue].available((flavor, resource))
                for resource, units in pods.each.items()
                if (flavor, resource) in listed
            )
            for flavor, resource in listed
            if resource in wanted and pods.flavors.get(resource, flavor) == flavor
        }

    @cached_property
    def _quota(self) -> QuotaTree:
        return quota.tree_of(self.config, self.workloads)


def on_cluster(cluster: Queues) -> Iterator[Waiting]:
    """Those in the cluster's own queues, which include a manager's copies."""
    for _, queue, requests in cluster.classes:
        for pods in () if requests.delegated else requests.pod_sets:
            yield Waiting(pods, cluster.flavors_for(pods, queue))


class OnManager:
    """The manager's waiting jobs. What holds for all its workers is worked out once."""

    def __init__(
        self, manager: Queues, statuses: Mapping[str, WorkerStatus], *, creates_queues: bool
    ) -> None:
        self._manager, self._statuses, self._creates_queues = manager, statuses, creates_queues
        self._fleets: dict[str, tuple[set[str], set[str]]] = {}

    def sendable_to(self, name: str, worker: Queues) -> Iterator[Waiting]:
        """They need quota on both."""
        for local_queue, queue, requests in self._manager.classes:
            fleet, named = self._fleet_of(queue)
            there = worker.config.counterpart(queue) if self._creates_queues else None
            if local_queue in worker.config.local_queues:
                there = worker.config.local_queues[local_queue].cluster_queue
            if (
                name not in fleet
                or not there
                or eligibility.refusal(requests.constraints, self._statuses[name])
            ):
                continue
            for pods in requests.pod_sets:
                ours, flavors = self._manager.flavors_for(pods, queue), {}
                for_all = ours.keys() - named
                for flavor, left in worker.flavors_for(pods, there).items():
                    if charged := [ours[f] for f in (flavor, *for_all) if f in ours]:
                        flavors[flavor] = left and any(charged)
                yield Waiting(pods, flavors)

    def _fleet_of(self, queue: str) -> tuple[set[str], set[str]]:
        """Its workers, and the flavors that any of them has."""
        if queue not in self._fleets:
            workers = set(self._manager.config.workers_of(queue))
            statuses = filter(None, map(self._statuses.get, workers))
            flavors = {flavor for each in statuses for flavor, _ in each.flavors or ()}
            self._fleets[queue] = workers, flavors
        return self._fleets[queue]
