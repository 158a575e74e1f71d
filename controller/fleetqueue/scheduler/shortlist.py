"""The workers whose quota has room for a job now, found without a dry run on each.

Workers whose queues differ only in their amounts count a job alike, so it is counted once for all
of them. A shortlist may hold workers that would refuse the job, but lacks none that would start it.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from fleetqueue.api.objects import split_key
from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler.flavor_assigner import MAX_COMBINATIONS, Assignment, Choice, Choices
from fleetqueue.scheduler.plan import QueuedWorkload
from fleetqueue.scheduler.requests import MAX_REMEMBERED_CLASSES, requests_of
from fleetqueue.scheduler.workers import WorkerInfo, ways_to_count


class WorkerQueue:
    """One ClusterQueue of a worker, with its quota as of one version of that cluster."""

    def __init__(self, worker: WorkerInfo, name: str) -> None:
        self.worker, self.cluster, self.edition = worker, worker.cluster, worker.edition
        self.config, self.node = worker.cluster.queue_config, worker.cluster.quota[name]
        self.weight, self.has_cohort = worker.status.spec.weight, self.node.parent is not None
        self.capacity = {fr: self.node.capacity(fr) for fr in self.node.quotas.nominal}
        self._kinds: dict[str, Hashable] = {}
        self.refresh()

    def refresh(self) -> None:
        self.version = self.cluster.version + self.cluster.dry_runs
        self.is_firm = self.cluster.is_firm
        self.available = {fr: self.node.available(fr) for fr in self.capacity}

    def kind(self, namespace: str) -> Hashable:
        """Equal for queues that count and flavor a job alike. None if that is not enough."""
        namespace = namespace if namespace in self.config.particular_namespaces else ""
        if namespace not in self._kinds:
            self._kinds[namespace] = _kind(self.config, self.node.name, namespace)
        return self._kinds[namespace]


@dataclass
class Shortlist:
    """The queues that have the quota for one choice of flavors."""

    choice: Choice
    queues: Sequence[WorkerQueue]

    @cached_property
    def assignments(self) -> list[tuple[WorkerInfo, Assignment]]:
        admission, usage, pod_sets = self.choice
        return [
            (
                each.worker,
                Assignment(
                    admission | {"clusterQueue": each.node.name},
                    usage,
                    each.node.borrowing_depth(usage) if each.has_cohort else 0,
                    pod_sets,
                ),
            )
            for each in self.queues
        ]


class WorkerIndex:
    def __init__(self) -> None:
        self._queues: dict[tuple[WorkerInfo, str], WorkerQueue] = {}
        # By LocalQueue and our ClusterQueue: where a job would go on each worker.
        self._fleets: dict[tuple[str, str], dict[Hashable, list[WorkerQueue]]] = {}
        self._editions: dict[str, list[object]] = {}

    def shortlists(
        self, workload: QueuedWorkload, workers: Sequence[WorkerInfo]
    ) -> tuple[list[Shortlist], list[WorkerInfo]]:
        """With the workers of which only a dry run can tell."""
        key, found, unsure = workload.info.key, [], []
        for kind, queues in self._by_kind(workload, workers).items():
            choices = _choices(workload, queues[0]) if kind else None
            plain = []
            for each in queues:
                cluster = each.cluster
                if each.version != cluster.version + cluster.dry_runs:
                    each.refresh()
                if choices is not None and each.is_firm and key not in cluster.holders:
                    plain.append(each)
                else:
                    unsure.append(each.worker)
            for choice in choices or ():
                fitting = plain
                for fr, units in choice.usage.items():
                    fitting = [each for each in fitting if units <= each.available[fr]]
                found += [Shortlist(choice, fitting)] if fitting else []
        return found, unsure

    def _by_kind(
        self, workload: QueuedWorkload, workers: Sequence[WorkerInfo]
    ) -> dict[Hashable, list[WorkerQueue]]:
        key = workload.info.local_queue, workload.queue
        edition = [worker.edition for worker in workers]
        if edition != self._editions.get(workload.queue):
            self._editions[workload.queue] = edition
            self._fleets = {k: v for k, v in self._fleets.items() if k[1] != workload.queue}
        if key not in self._fleets:
            if len(self._fleets) >= MAX_REMEMBERED_CLASSES:
                self._fleets.clear()
            by_kind = self._fleets[key] = defaultdict(list)
            for queue in self._queues_for(*key, workers):
                by_kind[queue.kind(split_key(key[0])[0])].append(queue)
        return self._fleets[key]

    def _queues_for(
        self, local_queue: str, ours: str, workers: Sequence[WorkerInfo]
    ) -> Iterator[WorkerQueue]:
        for worker in workers:
            config = worker.cluster.queue_config
            known = config.local_queues.get(local_queue)
            name = known.cluster_queue if known else config.counterpart(ours)
            if name and name in config.cluster_queues:
                queue = self._queues.get((worker, name))
                if queue is None or queue.edition is not worker.edition:
                    queue = self._queues[worker, name] = WorkerQueue(worker, name)
                yield queue


def _kind(config: QueueConfig, queue: str, namespace: str) -> Hashable:
    groups = config.cluster_queues[queue].spec.resource_groups or ()
    flavors = [flavor.name for group in groups for flavor in group.flavors]
    # Where pods are pinned, an assignment depends on the nodes too.
    if any(name not in config.flavors or config.flavors[name].topology_name for name in flavors):
        return None
    templates = {k: v for k, v in config.claim_templates.items() if split_key(k)[0] == namespace}
    return repr(
        (
            [(group.covered_resources, [each.name for each in group.flavors]) for group in groups],
            [config.flavors[name].model_dump_json() for name in flavors],
            config.settings.resources.model_dump_json(),
            config.limit_ranges_in.get(namespace),
            templates and (templates, config.resource_slices),
            config.runtime_classes,
            config.device_classes,
            sorted(config.provisioned_flavors.get(queue, ())),
            config.multikueue_check(queue),
        )
    )


def _choices(workload: QueuedWorkload, queue: WorkerQueue) -> list[Choice] | None:
    """Whatever the amounts of quota. None if there are too many."""
    info, found = workload.info, list[Choice]()
    for config in ways_to_count(queue.config):
        try:
            requests = requests_of(info.equivalence_key, split_key(info.key)[0], config)
        except ValueError:
            continue
        choices = Choices(requests.bound_to(workload.binding), queue.node, config)
        flavors = [[o.flavor for o in part.options if not o.mismatch] for part in choices.parts]
        if math.prod(map(len, flavors)) > MAX_COMBINATIONS:
            return None
        found += map(choices.choice, itertools.product(*flavors))
    return found
