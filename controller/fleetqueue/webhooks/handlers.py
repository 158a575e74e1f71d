"""Kopf's admission handlers. They answer from the caches, and confirm a miss with a live read."""

import secrets
from collections.abc import Iterable
from typing import Any

import kopf
from pydantic import ValidationError

from fleetqueue.api import names, unsupported
from fleetqueue.api.documents import first_fault
from fleetqueue.api.models.cohort import CohortSpec
from fleetqueue.api.models.queues import ClusterQueueSpec, LocalQueueSpec
from fleetqueue.api.objects import (
    Json,
    finalizers_of,
    is_deleting,
    join_key,
    namespace_of,
    with_metadata,
)
from fleetqueue.api.resources import (
    ADMISSION_CHECK,
    CLUSTER_QUEUE,
    COHORT,
    LOCAL_QUEUE,
    RESOURCE_FLAVOR,
    WORKLOAD,
)
from fleetqueue.clusters import managed_by, runtimes
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.integrations import child_jobs, elastic
from fleetqueue.integrations.job import Integration, Job
from fleetqueue.integrations.registry import ALL as BUILT_IN
from fleetqueue.multikueue import late_writes, worker_lost
from fleetqueue.queues.objects import Check, Queue
from fleetqueue.webhooks import (
    malformed,
    queue_faults,
    registration,
    submission,
    updates,
    workload_edits,
    workload_faults,
)
from fleetqueue.webhooks.refusal import FORBIDDEN, INVALID, refuse_if
from fleetqueue.webhooks.serving_handlers import ServingAdmission
from fleetqueue.webhooks.submitter import (
    always,
    has_queue_label,
    is_marked_job,
    stamp_cron_job,
    stamping,
)
from fleetqueue.workload import from_job
from fleetqueue.workload.model import Workload

ROUTING_RESOURCE = WORKLOAD
"""Kopf answers only for kinds that existed when it started, but job kinds may come later. So every
review is presented to it as being of this kind; the handlers go by the path and the object."""

_IF_FOR_FLEET = (
    "if its queue is to send it to a worker, submit it again once that exists, "
    f"or with managedBy: {names.MULTIKUEUE_CONTROLLER}"
)


class Admission:
    def __init__(self, local: LocalCluster) -> None:
        self._local = local
        self._up_to_date: set[Integration] = set()

    def register(self, registry: kopf.OperatorRegistry) -> None:
        kind = ROUTING_RESOURCE.group, ROUTING_RESOURCE.version, ROUTING_RESOURCE.plural
        serving = ServingAdmission(self._local, self._goes_to_fleet)
        is_queued = always if self._local.scope.unlabelled_jobs else is_marked_job
        for name, handler in (
            (registration.MARK_TEMPLATES, stamping(has_queue_label, serving.mark_templates)),
            (registration.JOIN_GROUP, serving.join_group),
            (registration.ADD_FINALIZER, self._add_finalizer),
            (registration.CHECK_AMOUNTS, self._check_amounts),
            (registration.DEFAULT_JOB, stamping(is_queued, self._default_job)),
            (registration.GUARD_JOB, stamping(is_queued, self._guard_job)),
            (registration.STAMP_JOB, stamping(has_queue_label)),
            (registration.STAMP_CRON_JOB, stamp_cron_job),
            (registration.STAMP_WORKLOAD, stamping(always)),
            (registration.PRUNE_TEMPLATE, self._prune_template),
        ):
            kopf.on.mutate(*kind, id=name, registry=registry)(handler)
        kopf.on.mutate(*kind, id=registration.GUARD_STATUS, subresource="*", registry=registry)(
            self._guard_status
        )
        for name, handler in (
            (registration.VALIDATE_JOB, self._validate_job),
            (registration.VALIDATE_RESIZE, self._validate_resize),
            (registration.VALIDATE_SCALE, serving.validate_scale),
            (registration.VALIDATE_STATUS, self._validate_status),
            (registration.WARN_OF_KIND, self._warn_of_kind),
            (registration.VALIDATE_QUEUE, self._validate_queue),
            (registration.GUARD_WORKLOAD, self._guard_workload),
            (registration.VALIDATE_WORKLOAD, self._validate_workload),
        ):
            kopf.on.validate(*kind, id=name, subresource="*", registry=registry)(handler)

    async def _add_finalizer(self, **review: Any) -> None:
        held = finalizers_of(dict(review["body"]))
        if names.IN_USE_FINALIZER not in held:
            review["patch"].metadata["finalizers"] = [*held, names.IN_USE_FINALIZER]

    async def _check_amounts(self, **review: Any) -> None:
        obj = dict(review["body"])
        refuse_if(next(queue_faults.negative_amounts(obj.get("spec"), "spec"), None), obj)

    async def _default_job(self, **review: Any) -> None:
        local, obj = self._local, dict(review["body"])
        if obj["metadata"].get("creationTimestamp"):  # as in a manifest that has been exported
            obj = with_metadata(obj, creationTimestamp=None)
        if (job := self._job(obj)) is None:
            return
        self._ungate_if_cleanup(job, review["patch"])
        unnamed = submission.may_get_default_queue(job) and await self._has_default_queue(job)
        may_be_queued = unnamed or local.scope.asks_for_queue(job)
        if not may_be_queued or await self._runs_as_child(job, review["warnings"]):
            return
        if unnamed and local.jobs.parent_of(obj) is None:
            job = submission.with_default_queue(job)
            review["patch"].metadata.labels[names.QUEUE_LABEL] = job.queue_name
        if not local.scope.asks_for_queue(job):
            return
        job = await self._checked(job)
        prebuilt = await self._prebuilt_for(job)
        warnings: list[str] = review["warnings"]
        try:
            local.priorities.spec_for(job)
        except from_job.UnknownPriorityClass as error:
            warnings.append(str(error))
        queue = job.queue_name
        if prebuilt and not queue and not late_writes.is_from_manager(job):
            queue = prebuilt.spec.get("queueName", "")
        for_fleet = await self._goes_to_fleet(job, queue, warnings)
        if for_fleet is None:
            queue_config = local.queue_config.current
            for_fleet = job.kind.supports_multikueue and submission.unknown_queue_leads_to_fleet(
                queue_config
            )
            warnings += [] if for_fleet or job.delegated or job.is_plain_pods else [_IF_FOR_FLEET]
        refuse_if(submission.fleet_fault(job) if for_fleet else None, obj)
        warnings += submission.job_warnings(job)
        wanted = submission.defaulted(job, for_fleet, prebuilt, local.queue_config.current)
        # By this stamp, `fleetqueue submit` tells that a kind which it does not know is queued.
        if wanted.delegated or wanted.kind not in BUILT_IN:
            wanted = submission.stamped(wanted, secrets.token_hex(8))
        dispatcher = local.configuration.multi_kueue.dispatcher_name
        warnings += submission.cluster_affinity_warnings(wanted, dispatcher)
        stored = submission.stored_object(obj, wanted)
        review["patch"].fns.append(
            lambda body: body.update(metadata=stored["metadata"], spec=stored["spec"])
        )

    def _ungate_if_cleanup(self, job: Job, patch: kopf.Patch) -> None:
        """Ray cleans up Redis with its head's template, when no slice is left to lift that gate."""
        if parent := self._local.jobs.parent_of(job.obj):
            entry, owner = parent
            found = entry.store.get(join_key(namespace_of(job.obj), owner["name"]))
            if found and is_deleting(found) and elastic.runs_on_slices(Job(entry.kind, found)):
                spec = elastic.with_gates(job, gated=False).obj["spec"]
                patch.fns.append(lambda body: body.update({"spec": spec}))

    async def _guard_job(self, **review: Any) -> None:
        local, (old, new) = self._local, self._edit(review)
        if not (old and new and local.scope.asks_for_queue(old)):
            return
        # Without `suspend` and what admission added, it may look like a job that is spared.
        if not local.scope.asks_for_queue(new.with_run_policy(suspend=True)):
            return
        if await local.jobs.is_child(new.obj, local.client):
            return
        stored, warning = updates.guarded(old, new, local.workload(local.jobs.key_of(old)))
        review["warnings"] += [warning] if warning else []
        if stored != new:
            review["patch"].fns.append(lambda body: body.update(spec=stored.obj["spec"]))

    async def _guard_status(self, **review: Any) -> None:
        """It comes before the schema, which refuses both of these while no operator answers."""
        old, new = (Workload(dict(review[state])) for state in ("old", "body"))
        if old.is_reserved and new.cluster_queue not in (None, old.cluster_queue):
            refuse_if(workload_faults.ADMISSION_IS_FIXED, dict(review["body"]))
        if new.winner and not old.winner and new.nominees and new.nominees == old.nominees:
            # A dispatcher owns these, so whoever names the winner cannot remove them by an apply.
            review["patch"].fns.append(lambda body: body["status"].pop("nominatedClusterNames"))

    async def _prune_template(self, **review: Any) -> None:
        old, new = (dict(review[state])["spec"]["template"] for state in ("old", "body"))
        template = child_jobs.pruned(old, new, self._local.queue_config.current.flavors.values())
        review["patch"].fns.append(lambda body: body["spec"].update(template=template))

    async def _validate_job(self, **review: Any) -> None:
        local, (old, new) = self._local, self._edit(review)
        if not (old and new):
            return
        if await local.jobs.is_child(new.obj, local.client):
            if old.suspended and not new.suspended:
                await self._runs_as_child(new)
            return
        workload = local.workload(local.jobs.key_of(old))
        leaves = bool(old.queue_name and not new.queue_name) and await self._has_default_queue(new)
        refuse_if(updates.fault(old, new, workload, has_default_queue=leaves), new.obj)
        if not local.scope.asks_for_queue(new):
            return
        # What an earlier release let in can still be edited.
        known = submission.job_fault(old) if local.scope.asks_for_queue(old) else None
        if not new.lacks_runtime and (fault := submission.job_fault(new)) != known:
            refuse_if(fault, new.obj)
        if new.queue_name not in ("", old.queue_name) and not new.outcome:
            for_fleet = await self._goes_to_fleet(new, new.queue_name, review["warnings"])
            refuse_if(None if for_fleet is None else updates.move_fault(new, for_fleet), new.obj)

    async def _validate_resize(self, **review: Any) -> None:
        old, new = self._edit(review)
        if old and new:
            workload = self._local.workload(old.workload_key)
            refuse_if(updates.resize_fault(old, new, workload), new.obj)

    async def _warn_of_kind(self, **review: Any) -> None:
        obj, jobs = dict(review["body"]), self._local.jobs
        if await jobs.is_child(obj, self._local.client):
            return
        if job := self._job(obj):
            refuse_if(submission.other_version_fault(job), obj)
        else:
            review["warnings"].append(submission.disabled_kind_warning(obj["kind"]))

    async def _validate_queue(self, **review: Any) -> None:
        obj = dict(review["body"])
        refuse_if(_first_new(queue_faults.of(obj), queue_faults.of(review["old"] or {})), obj)
        if RESOURCE_FLAVOR.describes(obj):
            return
        model = CohortSpec if COHORT.describes(obj) else ClusterQueueSpec
        try:
            model.model_validate(obj.get("spec", {}))
        except ValidationError as error:
            code = INVALID if queue_faults.borrows_without_cohort(obj) else FORBIDDEN
            refuse_if(first_fault(error, "spec"), obj, code)
        refuse_if(worker_lost.policy_fault(obj), obj)
        review["warnings"] += unsupported.messages(obj)

    async def _validate_status(self, **review: Any) -> None:
        cause = "status: is copied from the job's worker, because it is managed by MultiKueue"
        refuse_if(cause, dict(review["body"]))

    async def _guard_workload(self, **review: Any) -> None:
        obj = dict(review["body"])
        refuse_if(workload_edits.fault(Workload(dict(review["old"])), Workload(obj)), obj)

    async def _validate_workload(self, **review: Any) -> None:
        old = Workload(dict(review["old"])) if review["old"] else None
        obj = dict(review["body"])
        new = Workload(obj)
        if old and not review["subresource"]:
            refuse_if(next(workload_faults.of_fixed_fields(old, new), None), obj, INVALID)
        if not review["subresource"]:
            refuse_if(submission.workload_fault(new, old), obj)
            review["warnings"] += unsupported.messages(obj)
        refuse_if(_first_new(workload_faults.of(new), workload_faults.of(old) if old else ()), obj)
        refuse_if(next(workload_faults.of_edit(old, new), None) if old else None, obj)

    def _job(self, obj: Json) -> Job | None:
        entry = self._local.jobs.entry_for(obj)
        if entry and entry.informer.missing:
            entry.informer.recheck()  # its CRD has evidently been installed
        return Job.of(entry.kind, obj) if entry else None

    async def _checked(self, job: Job) -> Job:
        """Returns a new job with its runtime, if its kind has one. Refuses a faulty job."""
        try:
            job = await runtimes.recorded(self._local.client, job)
        except runtimes.RuntimeNotFound as error:
            refuse_if(str(error), job.obj)
        fault = submission.job_fault(job)
        if fault in (None, submission.NO_POD_SETS):  # which waits, with a warning, for an edit
            fault = await self._outdated_crd(job.kind)
        client, resource = self._local.client, job.kind.resource
        refuse_if(await malformed.located(fault, job.obj, resource, client), job.obj)
        return job

    async def _outdated_crd(self, kind: Integration) -> str | None:
        if not kind.required_field or kind in self._up_to_date:
            return None
        if await managed_by.keeps(self._local.client, kind, kind.required_field):
            self._up_to_date.add(kind)
            return None
        return f"its CRD has no {'.'.join(kind.required_field)}, {kind.if_outdated}"

    async def _prebuilt_for(self, job: Job) -> Workload | None:
        """Returns the job's prebuilt Workload. Refuses a manager's job whose copy has gone."""
        found = self._local.workload(job.workload_key) if job.prebuilt_workload else None
        if not late_writes.is_from_manager(job):
            return found
        # The cache may lack a new copy or, if its watch has died, still show one that is gone.
        is_trusted = late_writes.may_trust_cache(found, self._local.clock.now())
        if not is_trusted or late_writes.late_fault(job, found):
            obj = await self._local.client.get(WORKLOAD, job.workload_key)
            found = Workload(obj) if obj else None
            # It may be the repeat of a create that has landed. After a 409 a manager looks
            # again, where any other refusal would make it move a job that runs.
            refuse_if(late_writes.late_fault(job, found), job.obj, code=409)
        return found

    def _edit(self, review: Json) -> tuple[Job | None, Job | None]:
        return self._job(dict(review["old"] or {})), self._job(dict(review["body"]))

    async def _runs_as_child(self, job: Job, warnings: list[str] | None = None) -> bool:
        """True if an ancestor's quota covers the job. Refuses it if that ancestor has none.

        With `warnings`, a labelled job whose owner has gone is let in, to be held like any new job.
        """
        jobs, client = self._local.jobs, self._local.client
        found = await jobs.queued_ancestor(job.obj, client)
        if found and submission.child_fault(job, found[0]):
            found = await jobs.queued_ancestor(job.obj, client, live=True)
            fault = submission.child_fault(job, found[0]) if found else None
            if fault and found[0] is None and job.queue_name and warnings is not None:
                warnings.append(submission.OWNER_GONE)
                return False
            refuse_if(None if not fault or await self._is_starting(found[0]) else fault, job.obj)
        refuse_if(found[0].kind.child_fault(job.obj) if found and found[0] else None, job.obj)
        return bool(found)

    async def _is_starting(self, owner: Job | None) -> bool:
        """True if it has been admitted here, and has yet to be unsuspended."""
        if owner is None or owner.delegated or owner.outcome:
            return False
        obj = await self._local.client.get(WORKLOAD, self._local.jobs.key_of(owner))
        return obj is not None and Workload(obj).may_run and Workload(obj).owner_uid == owner.uid

    async def _has_default_queue(self, job: Job) -> bool:
        local, key = self._local, join_key(namespace_of(job.obj), names.DEFAULT_QUEUE)
        known = key in local.queue_config.current.local_queues
        return known or await local.client.get(LOCAL_QUEUE, key) is not None

    async def _goes_to_fleet(self, job: Job, name: str, warnings: list[str]) -> bool | None:
        """True if the queue sends jobs to workers, and None if it does not exist."""
        # `managedBy` cannot be set later, so each cache miss is confirmed by a live read.
        queue_config, client = self._local.queue_config.current, self._local.client
        key = join_key(namespace_of(job.obj), name)
        if not name:
            return False
        lq = queue_config.local_queues.get(key)
        if lq is None and (obj := await client.get(LOCAL_QUEUE, key)):
            lq = LocalQueueSpec.model_validate(obj["spec"])
        queue = queue_config.cluster_queues.get(lq.cluster_queue) if lq else None
        if lq and queue is None and (obj := await client.get(CLUSTER_QUEUE, lq.cluster_queue)):
            queue = Queue.of(obj)
        if queue is None:
            missing = f'ClusterQueue "{lq.cluster_queue}"' if lq else f'LocalQueue "{key}"'
            warnings.append(f"{missing} does not exist, so the job waits")
            return None
        for rule in queue.spec.checks:
            check = queue_config.checks.get(rule.name)
            if check is None and (obj := await client.get(ADMISSION_CHECK, rule.name)):
                check = Check.of(obj)
            if check and check.is_multikueue:
                return True
        return False


def _first_new(faults: Iterable[str], earlier: Iterable[str]) -> str | None:
    """What an earlier release let in can still be edited."""
    known = set(earlier)
    return next((fault for fault in faults if fault not in known), None)
