"""What a team has, uses and lacks. The figures change with every job, so none is stored."""

import itertools
from collections.abc import Callable, Collection, Iterable, Sequence

from fleetqueue.api.objects import Json, put, split_key
from fleetqueue.api.quantity import format_units, ratio
from fleetqueue.api.view import Fit
from fleetqueue.nodes import filters
from fleetqueue.queues.config import QueueConfig
from fleetqueue.queues.quota_tree import QuotaNode, QuotaTree
from fleetqueue.scheduler.flavor_assigner import MAX_COMBINATIONS, Choices, Option, assign, scarcest
from fleetqueue.scheduler.requests import PodSetRequests, Requests
from fleetqueue.scheduler.status import Status
from fleetqueue.scheduler.workers import WorkerStatus
from fleetqueue.workload.info import FlavorResource, Usage, WorkloadInfo


def tree_of(config: QueueConfig, workloads: Iterable[WorkloadInfo]) -> QuotaTree:
    (tree := QuotaTree()).reshape(config)
    for info in workloads:
        if info.reservation:
            tree[info.reservation.cluster_queue].charge(info.reservation.usage)
    return tree


def why_unknown(local_queue: str, config: QueueConfig) -> str:
    """Why a LocalQueue shows no quota. A namespace's admin can point one at any ClusterQueue."""
    namespace, name = split_key(local_queue)
    if local_queue not in config.local_queues:
        return f"LocalQueue {name} doesn't exist"
    queue = config.local_queues[local_queue].cluster_queue
    if queue not in config.cluster_queues:
        return f"ClusterQueue {queue} doesn't exist"
    if not config.admits_namespace(queue, namespace):
        return f"ClusterQueue {queue} takes no jobs from namespace {namespace}"
    return ""


def figures(queue: QuotaNode, fr: FlavorResource) -> Json:
    nominal, reserved = queue.quota.get(fr, 0), queue.used.get(fr, 0)
    available = queue.available(fr)
    amounts = {
        "nominal": nominal,
        "reserved": reserved,
        "borrowed": max(reserved - nominal, 0) if queue.parent else 0,
        "lent": max(nominal - reserved - available, 0),
        "available": available,
        "maximum": queue.capacity(fr),
    }
    formatted = {name: format_units(fr[1], units) for name, units in amounts.items()}
    return {"flavor": fr[0], "resource": fr[1], **formatted}


class Shortfall:
    """One job's requests against its ClusterQueue, as the scheduler's flavor assigner sees them."""

    def __init__(
        self,
        requests: Requests,
        queue: QuotaNode,
        config: QueueConfig,
        workers: Collection[WorkerStatus],
    ) -> None:
        smallest = requests.without(requests.slack)
        self._queue = queue
        self._choices = Choices(smallest, queue, config)
        pod_sets = {pod_set.name: pod_set for pod_set in smallest.pod_sets}
        for part in self._choices.parts:
            part.options[:] = (
                _on_workers(o, pod_sets[part.pod_set], workers) for o in part.options
            )

    @property
    def fit(self) -> Fit:
        if not isinstance(assign(self._choices), Status):
            return Fit.NOW
        never = isinstance(assign(self._choices, when_empty=True), Status)
        return Fit.NEVER if never else Fit.LATER

    def flavors(self) -> list[Json]:
        """In the queue's order. Each has what the job would need of it."""
        listed = []
        for name in (flavor.name for flavor in self._choices.spec.flavors):
            if options := self._options_in(name):
                entry: Json = {"name": name}
                put(entry, "podSets", [pod_set for pod_set, o in options if not o.mismatch])
                put(entry, "mismatch", next((o.mismatch for _, o in options if o.mismatch), None))
                asked = self._requested(name).items()
                put(entry, "resources", [self._row(fr, units) for fr, units in asked])
                listed.append(entry)
        return listed

    def holders(self, tree: QuotaTree, workloads: Iterable[WorkloadInfo]) -> list[WorkloadInfo]:
        """Those that hold what is missing, the largest first: the queue's own, and borrowers."""
        own, missing = self._queue, self._missing()
        if self.fit is not Fit.LATER or not missing:
            return []
        # Where its own borrowing limit is what stops it, no borrower is in the way.
        shared = [
            fr for fr in missing if own.available(fr) < own.capacity(fr) - own.used.get(fr, 0)
        ]
        contested = {
            name: [fr for fr in shared if tree[name].borrows([fr])]
            for name in tree.relatives(own.name)
        } | {own.name: missing}
        first, found = scarcest(missing)[1], []
        for info in workloads:
            if held := info.reservation:
                frs = [fr for fr in contested.get(held.cluster_queue, ()) if held.usage.get(fr)]
                sizes = [(fr[1] == first, ratio(held.usage[fr], own.capacity(fr))) for fr in frs]
                found += [(max(sizes), -held.since, info.key, info)] if sizes else []
        return [info for *_, info in sorted(found, reverse=True)]

    def _options_in(self, flavor: str) -> Sequence[tuple[str, Option]]:
        parts = self._choices.parts
        return [(part.pod_set, o) for part in parts for o in part.options if o.flavor == flavor]

    def _requested(self, flavor: str) -> Usage:
        """The sum for the pod sets that it suits, less those that are better off in another."""
        suitable = ([o for o in part.options if not o.mismatch] for part in self._choices.parts)
        parts = [options for options in suitable if any(o.flavor == flavor for o in options)]
        whole = _sum(o for options in parts for o in options if o.flavor == flavor)
        splits = [
            (here, _sum(o for o in options if o.flavor != flavor))
            for options in itertools.islice(itertools.product(*parts), MAX_COMBINATIONS)
            # That it would hold a launcher says nothing of its GPUs.
            if (here := _sum(o for o in options if o.flavor == flavor)) and scarcest(whole) in here
        ]
        queue = self._queue

        def excess(usage: Usage, limit: Callable[[FlavorResource], int]) -> float:
            return sum(max(n - limit(fr), 0) / whole.get(fr, n) for fr, n in usage.items() if n)

        def cost(split: tuple[Usage, Usage]) -> tuple[bool, bool, float]:
            here, elsewhere = split
            never = excess(here | elsewhere, queue.capacity) > 0
            return never, excess(elsewhere, queue.available) > 0, excess(here, queue.available)

        return min([(whole, Usage()), *splits], key=cost)[0]

    def _missing(self) -> list[FlavorResource]:
        """Leaves out the flavors that could not hold it even when empty."""
        queue, missing = self._queue, []
        for part in self._choices.parts:
            for option in (option for option in part.options if not option.mismatch):
                if all(units <= queue.capacity(fr) for fr, units in option.usage.items()):
                    asked = self._requested(option.flavor)
                    missing += [fr for fr in option.usage if asked.get(fr, 0) > queue.available(fr)]
        return list(dict.fromkeys(missing))

    def _row(self, fr: FlavorResource, units: int) -> Json:
        missing = max(units - self._queue.available(fr), 0)
        amounts = {"requested": format_units(fr[1], units), "missing": format_units(fr[1], missing)}
        return figures(self._queue, fr) | amounts | {"fit": self._fit_of(fr, units)}

    def _fit_of(self, fr: FlavorResource, units: int) -> Fit:
        if units <= self._queue.available(fr):
            return Fit.NOW
        return Fit.LATER if units <= self._queue.capacity(fr) else Fit.NEVER


def _sum(options: Iterable[Option]) -> Usage:
    total: Usage = {}
    for option in options:
        total |= {fr: total.get(fr, 0) + units for fr, units in option.usage.items()}
    return total


def _on_workers(option: Option, pods: PodSetRequests, workers: Collection[WorkerStatus]) -> Option:
    """A manager's flavor often has no labels. The workers' flavors of that name then decide."""
    if option.mismatch or any(worker.flavors is None for worker in workers):
        return option
    specs = (
        spec for w in workers for fr, spec in (w.flavors or {}).items() if fr[0] == option.flavor
    )
    causes = [filters.mismatch(pods.pod, option.flavor, spec) if spec else None for spec in specs]
    return option._replace(mismatch=causes[0]) if causes and all(causes) else option
