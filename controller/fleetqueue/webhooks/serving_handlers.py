"""Kopf's admission handlers for Deployments, StatefulSets, LeaderWorkerSets and their pods."""

from collections.abc import Awaitable, Callable
from typing import Any

from fleetqueue.api import names
from fleetqueue.api.objects import Json, annotations_of, join_key, key_of, namespace_of, split_key
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.integrations.job import Job
from fleetqueue.integrations.pods import serving as groups
from fleetqueue.integrations.serving import ServingKind, StatefulSet, WithGroups, parent_framework
from fleetqueue.webhooks import malformed, serving, serving_orphans, serving_revisions, submission
from fleetqueue.webhooks.refusal import refuse_if
from fleetqueue.workload import from_job
from fleetqueue.workload.model import Workload

GoesToFleet = Callable[[Job, str, list[str]], Awaitable[bool | None]]


class ServingAdmission:
    def __init__(self, local: LocalCluster, goes_to_fleet: GoesToFleet) -> None:
        self._local, self._goes_to_fleet = local, goes_to_fleet
        self._cache = local.jobs.serving

    async def mark_templates(self, **review: Any) -> None:
        obj, old = dict(review["body"]), dict(review["old"]) if review["old"] else None
        kind = self._cache.kind_of(obj)
        if kind is None or any(each.has_made(obj) for each in self._cache.kinds):
            return
        if await self._local.jobs.is_child(obj, self._local.client):
            return
        if (entry := self._cache.entry_for(obj)) and entry.informer.missing:
            entry.informer.recheck()  # its CRD has evidently been installed
        # What runs outside its queue, or was let in earlier, can still be edited.
        known = serving.form_fault(kind, old) if old and serving.queue_of(old) else None
        fault = serving.form_fault(kind, obj)
        if fault != known and serving.queue_of(obj):
            refuse_if(await malformed.located(fault, obj, kind.resource, self._local.client), obj)
        if fault == submission.malformed(obj["kind"]):
            return  # its schema refuses it
        if old:
            refuse_if(serving.update_fault(kind, old, obj, self._workloads_of(kind, old)), obj)
        stored, warning = serving.marked(kind, old, obj)
        review["warnings"] += [warning] if warning else []
        if serving.queue_of(obj) and kind.is_marked(stored):
            is_known = (
                old and kind.is_marked(old) and serving.queue_of(old) == serving.queue_of(obj)
            )
            refuse_if(None if is_known else fault, obj)
            await self._check_queue(kind, old if is_known else None, obj, review["warnings"])
            stored = self._true_to_its_pods(kind, old, stored)
        review["patch"].fns.append(
            lambda body: body.update(metadata=stored["metadata"], spec=stored["spec"])
        )

    def _true_to_its_pods(self, kind: ServingKind, old: Json | None, new: Json) -> Json:
        """The object as it should be stored, given the pods and revisions that it has or adopts."""
        if not isinstance(kind, WithGroups):
            return new
        if old:
            refuse_if(serving_revisions.edit_fault(kind, old, new), new)
            first = annotations_of(old).get(names.FIRST_UID_ANNOTATION)
            return serving_orphans.with_first_uid(serving_revisions.stamped(kind, old, new), first)
        orphans = self._orphans_for(kind, new)
        refuse_if(serving_orphans.fault(kind, new, orphans), new)
        return serving_orphans.adopting(kind, new, orphans)

    def _orphans_for(self, kind: WithGroups, obj: Json) -> list[Workload]:
        found = []
        for info in self._local.holders():
            namespace, name = split_key(info.key)
            if (named := kind.named_by(name)) and join_key(namespace, named[0]) == key_of(obj):
                found.append(self._local.workload(info.key))
        return [each for each in found if each and serving_orphans.is_orphan(each)]

    async def join_group(self, **review: Any) -> None:
        pod = dict(review["body"])
        kinds = (entry.kind for entry in self._cache.entries)
        kind = next((kind for kind in kinds if kind.framework == parent_framework(pod)), None)
        if kind is None or (name := kind.parent_name(pod)) is None:
            return
        # The group's name has the parent's UID in it, and the cache may have an earlier namesake.
        parent = await self._local.client.get(kind.resource, join_key(namespace_of(pod), name))
        if parent and not serving.queue_of(parent):
            return
        if parent is None or (member := groups.joined(kind, parent, pod)) is None:
            refuse_if(f'it is not a pod of the present {kind.resource.kind} "{name}"', pod)
            return
        refuse_if(serving_revisions.pod_fault(kind, parent, pod), pod)
        review["patch"].fns.append(
            lambda body: body.update(metadata=member["metadata"], spec=member["spec"])
        )

    async def validate_scale(self, **review: Any) -> None:
        scale = dict(review["body"])
        for kind, _, store in self._cache.entries:
            if isinstance(kind, StatefulSet) and (obj := store.get(key_of(scale))):
                replicas = scale["spec"].get("replicas", 0)
                refuse_if(serving.scale_fault(obj, replicas, self._workloads_of(kind, obj)), obj)

    async def _check_queue(
        self, kind: ServingKind, old: Json | None, obj: Json, warnings: list[str]
    ) -> None:
        job = groups.without_pods(kind, obj)
        for_fleet = await self._goes_to_fleet(job, job.queue_name, warnings)
        if for_fleet and (fault := kind.fleet_fault(obj)) != (old and kind.fleet_fault(old)):
            refuse_if(fault, obj)
        try:
            self._local.priorities.spec_for(job)
        except from_job.UnknownPriorityClass as error:
            warnings.append(str(error))
        warnings += submission.job_warnings(job)
        dispatcher = self._local.configuration.multi_kueue.dispatcher_name
        placed = job.as_delegated() if for_fleet else job
        warnings += submission.cluster_affinity_warnings(placed, dispatcher)

    def _workloads_of(self, kind: ServingKind, obj: Json) -> list[Workload]:
        if not isinstance(kind, WithGroups):
            return []
        # One that has just been scaled to zero still has its first.
        keys = {*kind.workload_keys(obj), kind.workload_key(obj, 0)}
        return list(filter(None, map(self._local.workload, keys)))
