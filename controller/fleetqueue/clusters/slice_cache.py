"""Which slice of each elastic job is current, on one cluster.

The other caches are kept in step with that, so that their readers see one Workload for each job:
the job and its pods name the current slice, and a slice's summary has only what it is charged.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from fleetqueue.api import names
from fleetqueue.api.objects import Json, controller_of, dig, join_key, key_of, namespace_of
from fleetqueue.clusters.job_cache import JobCache
from fleetqueue.integrations.interface import Elastic
from fleetqueue.integrations.job import Job
from fleetqueue.kube.store import Store
from fleetqueue.nodes.model import PodInfo
from fleetqueue.workload import slices
from fleetqueue.workload.info import Role, Slice, WorkloadInfo
from fleetqueue.workload.model import Workload


class _Index(dict[str, set[str]]):
    def move(self, key: str, old: str | None, new: str | None) -> None:
        if old and old != new:
            self[old].discard(key)
            if not self[old]:
                del self[old]
        if new:
            self.setdefault(new, set()).add(key)


class SliceCache:
    """Make it first, let the stores call `summarize` and `pod`, and then `follow` those."""

    def __init__(self, summarize: Callable[[Json], WorkloadInfo]) -> None:
        self.slices: dict[str, Slice] = {}
        self._summarize = summarize
        self._by_chain, self._by_job, self._successors = _Index(), _Index(), _Index()
        self._pods_of = _Index()
        self._running: dict[str, Counter[str]] = defaultdict(Counter)
        self._pods: Store[PodInfo] | None = None

    def follow(
        self,
        workloads: Store[Any],
        jobs: JobCache,
        pods: Store[PodInfo] | None = None,
        info_in: Callable[[Any], WorkloadInfo] = lambda summary: summary,
    ) -> None:
        """Before anything else listens to them."""
        self._workloads, self._jobs, self._pods = workloads, jobs, pods
        workloads.listeners.append(lambda key, _, new: self._changed(key, new and info_in(new)))
        jobs.key_of = self._key_of
        for entry in jobs.entries:
            resource = entry.kind.scaled_through if isinstance(entry.kind, Elastic) else None
            for child in (each for each in jobs.entries if each.kind.resource == resource):
                child.store.listeners.append(partial(self._scaled_changed, entry, child))
        if pods:
            pods.listeners.append(self._pod_changed)

    # Questions.

    def role(self, key: str) -> Role:
        """Any other Workload is the current one of its job."""
        return self.slices[key].role if key in self.slices else Role.CURRENT

    def is_shown(self, key: str) -> bool:
        return self.role(key) is Role.CURRENT

    def current(self, chain: str) -> str | None:
        """`chain` is the key of a job's first slice, which may have gone."""
        return self._current_of(self._by_chain.get(chain, ()))

    def chain(self, key: str) -> list[str]:
        """All the slices of this one's job, the oldest first."""
        keys = self._by_chain[self.slices[key].chain] if key in self.slices else ()
        return sorted(keys, key=lambda each: (self.slices[each].created, each))

    def growths(self, key: str) -> list[str]:
        """The slices that wait to replace this one."""
        return sorted(k for k in self._successors.get(key, ()) if self.role(k) is Role.GROWTH)

    def decided_with(self, key: str) -> str:
        """The current slice, for one that is about to replace it or to be finished by it."""
        if self.role(key) is Role.GROWTH:
            return self.slices[key].replaces
        if self.role(key) is Role.REPLACED and not self.slices[key].finished:
            return next((k for k in self._successors[key] if self.slices[k].takes_over), key)
        return key

    def running(self, key: str) -> Mapping[str, int]:
        """The job's pods that are past their gate and have not ended, by pod set."""
        return self._running.get(self.slices[key].chain, {}) if key in self.slices else {}

    def added(self, workload: Workload) -> Workload:
        """A slice that is to grow its job, as a Workload of the added pods alone."""
        current = self._predecessor(workload) if self.role(workload.key) is Role.GROWTH else None
        return slices.added(workload, current) if current else workload

    # For the stores.

    def summarize(self, obj: Json) -> WorkloadInfo:
        marks = obj["metadata"].get("annotations") or ()
        is_slice = names.SLICE_NAME_ANNOTATION in marks or names.REPLACEMENT_ANNOTATION in marks
        if not (is_slice or (self._successors and key_of(obj) in self._successors)):
            return self._summarize(obj)
        workload = Workload(obj)
        predecessor = self._predecessor(workload)
        found = self._describe(workload, predecessor)
        running: Mapping[str, int] = self._running.get(found.chain, {})
        if found.role is Role.GROWTH and predecessor:
            info = self._as_growth(workload, predecessor, running)
        elif found.role is Role.REPLACED:
            info = replace(self._summarize(obj), reservation=None, waiting=False, finished=True)
        elif workload.is_reserved and slices.is_shrinking(found.left, running):
            info = self._summarize(slices.with_pods(workload, running).stored)
        else:
            info = self._summarize(obj)
        return replace(info, slice=found)

    def pod(self, obj: Json) -> PodInfo:
        pod = PodInfo.of(obj)
        return pod._replace(workload=self.current(pod.chain) or pod.chain) if pod.chain else pod

    def _as_growth(
        self, workload: Workload, current: Workload, running: Mapping[str, int]
    ) -> WorkloadInfo:
        info = self._summarize(slices.added(workload, current).stored)
        # It ranks behind its own job, which it could otherwise choose to preempt.
        rank = self._summarize(current.stored).rank
        behind = rank._replace(sequence=rank.sequence + 1, key=workload.key)
        waiting = info.waiting and not slices.why_waiting(workload, current, running)
        return replace(info, rank=max(info.rank, behind), waiting=waiting)

    def _describe(self, workload: Workload, predecessor: Workload | None) -> Slice:
        takes_over = predecessor is not None and slices.has_taken_over(workload)
        successors = (self.slices[key] for key in self._successors.get(workload.key, ()))
        if workload.is_replaced or any(successor.takes_over for successor in successors):
            role = Role.REPLACED
        elif predecessor and not takes_over:
            role = Role.REPLACED if workload.is_finished else Role.GROWTH
        else:
            role = Role.CURRENT
        owner = workload.controller
        return Slice(
            role,
            chain=join_key(workload.namespace, workload.slice_name),
            replaces=workload.replaces or "",
            takes_over=takes_over,
            admitted=slices.has_taken_over(workload),
            finished=workload.is_finished,
            origin_uid=workload.origin_uid,
            job_uid=workload.owner_uid,
            job=join_key(workload.namespace, owner["name"]) if owner else "",
            created=dig(workload.metadata, "creationTimestamp"),
            left=workload.pods_left,
        )

    def _predecessor(self, workload: Workload) -> Workload | None:
        obj = self._workloads.get(workload.replaces or "")
        found = Workload(obj) if obj else None
        return found if found and slices.can_replace(workload, found) else None

    def _current_of(self, keys: Iterable[str]) -> str | None:
        """A job has two only by a race, or once a withdrawn growth has been finished."""

        def precedence(key: str) -> tuple[bool, bool, str, str]:
            found = self.slices[key]
            return not found.finished, found.admitted, found.created, key

        return max(filter(self.is_shown, keys), key=precedence, default=None)

    def _key_of(self, job: Job) -> str:
        key = job.workload_key
        if not self.slices:
            return key
        named = self.slices.get(key) if job.prebuilt_workload else None
        found = self.current(named.chain) if named else None
        return found or self._current_of(self._by_job.get(job.uid, ())) or key

    def _changed(self, key: str, info: WorkloadInfo | None) -> None:
        old, new = self.slices.get(key), info.slice if info else None
        if not (old or new or key in self._successors):
            return
        self.slices.pop(key, None)
        if new:
            self.slices[key] = new
        for index, field in (
            (self._by_chain, "chain"),
            (self._by_job, "job_uid"),
            (self._successors, "replaces"),
        ):
            index.move(key, getattr(old, field, None), getattr(new, field, None))
        known = [each for each in (old, new) if each]
        for other in sorted({*self._successors.get(key, ()), *(each.replaces for each in known)}):
            self._workloads.refresh(other)
        for chain in {each.chain for each in known}:
            self._repoint(chain, key, {each.job for each in known})

    def _repoint(self, chain: str, changed: str, jobs: set[str]) -> None:
        members = {changed, *self._by_chain.get(chain, ())}
        for entry in self._jobs.entries:
            if isinstance(entry.kind, Elastic):
                for job in sorted(jobs.union(*map(entry.store.indexed, members))):
                    entry.store.refresh(job)
        if self._pods:
            current = self.current(chain) or chain
            for key in list(self._pods_of.get(chain, ())):
                self._pods.revise(key, self._pods.summaries[key]._replace(workload=current))

    def _pod_changed(self, key: str, old: PodInfo | None, new: PodInfo | None) -> None:
        before, after = (pod.chain if pod else "" for pod in (old, new))
        if not (before or after):
            return
        self._pods_of.move(key, before, after)
        change = Counter[tuple[str, str]]()
        for pod, sign in ((old, -1), (new, 1)):
            if pod and pod.chain and not pod.elastic_gate:
                change[pod.chain, pod.pod_set] += sign
        for (chain, pod_set), pods in change.items():
            running = self._running[chain]
            running[pod_set] += pods
            if pods and (current := self.current(chain)):
                most = max(running[pod_set], running[pod_set] - pods)
                if most > self.slices[current].left.get(pod_set, most):
                    for each in (current, *self.growths(current)):
                        self._workloads.refresh(each)
            if not running.total():
                del self._running[chain]

    def _scaled_changed(
        self, parents: JobCache.Entry, children: JobCache.Entry, key: str, *_: object
    ) -> None:
        """A change of the object that has a job's size counts as a change of the job."""
        obj = children.store.get(key) if self.slices else None
        if obj and (owner := controller_of(obj)) and parents.kind.resource.describes(owner):
            parent = join_key(namespace_of(obj), owner["name"])
            if parents.store.summaries.get(parent) in self.slices:
                parents.store.announce(parent)
