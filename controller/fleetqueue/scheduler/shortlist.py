"""The workers that have quota available for a job now, found without a dry run on each.

Workers whose queues differ only in their amounts count a job alike, so it is counted once for all
of them. A shortlist may hold workers that would refuse the job, but lacks none that would start it.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from fleetqueue.api.objects import split_key
from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler.flavor_assigner import MAX_COMBINATIONS, Assignment, Choice, Choices
from fleetqueue.scheduler.journal import Journal
from fleetqueue.scheduler.plan import QueuedWorkload
from fleetqueue.scheduler.requests import requests_of
from fleetqueue.scheduler.workers import WorkerInfo, ways_to_count

MAX_LOCAL_QUEUES = 256

_Row = tuple[int, WorkerInfo, str]
"""A worker's place, the worker, and one of its ClusterQueues."""


class QueueTable:
    """ClusterQueues of one kind, a row for each worker. Columns scan faster than objects."""

    def __init__(self, rows: Sequence[_Row], journal: Journal) -> None:
        self.rows = rows
        self.places = [place for place, _, _ in rows]
        """Where each worker stands in the MultiKueueConfig."""
        self.workers = [worker for _, worker, _ in rows]
        self.nodes = [worker.cluster.quota[name] for _, worker, name in rows]
        self.weights = [worker.status.spec.weight for worker in self.workers]
        self.has_cohorts = any(node.parent for node in self.nodes)
        frs = self.nodes[0].quotas.nominal
        self.capacity = {fr: [node.capacity(fr) for node in self.nodes] for fr in frs}
        self.available = {fr: [0] * len(rows) for fr in frs}
        self._journal, self._serial = journal, journal.serial
        self._row_of: dict[Hashable, int] = {w.cluster: row for row, w in enumerate(self.workers)}
        self._yielding: set[int] = set()
        self._read(range(len(rows)))

    def refresh(self, key: str) -> set[int]:
        """Returns the rows in which this Workload may get more than is available."""
        changed = self._journal.changed_since(self._serial)
        self._read(self._row_of[cluster] for cluster in changed if cluster in self._row_of)
        self._serial = self._journal.serial
        workers = self.workers if key in self._journal.held else ()
        return self._yielding | {row for row, w in enumerate(workers) if key in w.cluster.holders}

    def _read(self, rows: Iterable[int]) -> None:
        for row in rows:
            (self._yielding.discard if self.workers[row].cluster.is_firm else self._yielding.add)(
                row
            )
            for fr, column in self.available.items():
                column[row] = self.nodes[row].available(fr)


@dataclass
class Shortlist:
    """The rows of a table that have the quota for one choice of flavors."""

    choice: Choice
    table: QueueTable
    rows: Sequence[int]

    @property
    def workers(self) -> list[WorkerInfo]:
        return [self.table.workers[row] for row in self.rows]

    @property
    def borrowing_depths(self) -> list[int]:
        nodes, usage = self.table.nodes, self.choice.usage
        if not self.table.has_cohorts:
            return [0] * len(self.rows)
        return [nodes[row].borrowing_depth(usage) for row in self.rows]

    @cached_property
    def assignments(self) -> dict[WorkerInfo, Assignment]:
        (admission, usage, pod_sets), table, made = self.choice, self.table, {}
        alike: dict[tuple[str, int], Assignment] = {}
        for row, depth in zip(self.rows, self.borrowing_depths, strict=True):
            if (key := (table.nodes[row].name, depth)) not in alike:
                theirs = admission | {"clusterQueue": key[0]}
                alike[key] = Assignment(theirs, usage, depth, pod_sets)
            made[table.workers[row]] = alike[key]
        return made


class QuotaIndex:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        # By LocalQueue and our ClusterQueue: where a job would go on each worker, by kind.
        self._tables: dict[tuple[str, str], dict[Hashable, QueueTable]] = {}
        self._editions: dict[str, list[object]] = {}

    def shortlists(
        self, workload: QueuedWorkload, workers: Sequence[WorkerInfo]
    ) -> tuple[list[Shortlist], list[int]]:
        """With the places of the workers of which only a dry run can tell."""
        found, others = [], []
        for kind, table in self._tables_for(workload, workers).items():
            if not kind or (choices := _choices(workload, table)) is None:
                others += table.places
                continue
            unsure = table.refresh(workload.info.key) if choices else set()
            others += [table.places[row] for row in unsure]
            for choice in choices:
                rows: Sequence[int] = range(len(table.workers))
                rows = [row for row in rows if row not in unsure] if unsure else rows
                for fr, units in choice.usage.items():
                    available = table.available[fr]
                    rows = [row for row in rows if units <= available[row]]
                found += [Shortlist(choice, table, rows)] if rows else []
        return found, others

    def catch_up(self, queue: str, workers: Sequence[WorkerInfo]) -> None:
        """Call it first. `workers` are those of this ClusterQueue of the manager."""
        editions = [worker.edition for worker in workers]
        if editions != self._editions.get(queue):
            self._editions[queue] = editions
            self._tables = {key: each for key, each in self._tables.items() if key[1] != queue}

    def _tables_for(
        self, workload: QueuedWorkload, workers: Sequence[WorkerInfo]
    ) -> dict[Hashable, QueueTable]:
        key = local_queue, ours = workload.info.local_queue, workload.queue
        if key not in self._tables:
            if len(self._tables) >= MAX_LOCAL_QUEUES:
                del self._tables[next(iter(self._tables))]
            namespace, by_kind = split_key(local_queue)[0], defaultdict(list)
            for place, worker in enumerate(workers):
                config = worker.cluster.queue_config
                known = config.local_queues.get(local_queue)
                name = known.cluster_queue if known else config.counterpart(ours)
                if name and name in config.cluster_queues:
                    by_kind[_kind(config, name, namespace)].append((place, worker, name))
            self._tables[key] = {kind: self._table(ours, kind, by_kind[kind]) for kind in by_kind}
        return self._tables[key]

    def _table(self, ours: str, kind: Hashable, rows: Sequence[_Row]) -> QueueTable:
        """LocalQueues that lead to the same queues on the workers share one."""
        for (_, queue), tables in self._tables.items():
            if queue == ours and kind in tables and tables[kind].rows == rows:
                return tables[kind]
        return QueueTable(rows, self._journal)


def _kind(config: QueueConfig, queue: str, namespace: str) -> Hashable:
    """Equal for queues that count and flavor a job alike. None if that is not enough."""
    key = _kind, queue, namespace if namespace in config.particular_namespaces else ""
    if key not in config.memo:
        config.memo[key] = _describe(config, *key[1:])
    found: Hashable = config.memo[key]
    return found and (found, config.multikueue_check(queue))


def _describe(config: QueueConfig, queue: str, namespace: str) -> Hashable:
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
        )
    )


def _choices(workload: QueuedWorkload, table: QueueTable) -> list[Choice] | None:
    """Whatever the amounts of quota. None if there are too many."""
    info, found = workload.info, list[Choice]()
    for config in ways_to_count(table.workers[0].cluster.queue_config):
        try:
            requests = requests_of(info.equivalence_key, split_key(info.key)[0], config)
        except ValueError:
            continue
        choices = Choices(requests.bound_to(workload.binding), table.nodes[0], config)
        flavors = [[o.flavor for o in part.options if not o.mismatch] for part in choices.parts]
        if math.prod(map(len, flavors)) > MAX_COMBINATIONS:
            return None
        found += map(choices.choice, itertools.product(*flavors))
    return found
