"""A Run: where a Workload's job is, or why it is nowhere yet."""

from collections import Counter
from collections.abc import Iterable

from fleetqueue.api import conditions, quantity
from fleetqueue.api.conditions import ADMITTED, EVICTED, FINISHED, QUOTA_RESERVED, REQUEUED, State
from fleetqueue.api.objects import Json, dig, labels_of
from fleetqueue.api.resources import POD
from fleetqueue.api.times import format_time
from fleetqueue.api.view import RUN, RunState
from fleetqueue.integrations.job import Job
from fleetqueue.lifecycle import pods_ready
from fleetqueue.visibility import attempts
from fleetqueue.workload import model
from fleetqueue.workload.model import GROUP_UID, AnyWorkload, Workload, WorkloadCopy

FIELDS = ("spec.job.name", "spec.queue", "spec.clusterQueue", "status.state", "status.cluster")

_MILESTONES = (EVICTED, REQUEUED, QUOTA_RESERVED, ADMITTED, FINISHED)


def job_of(workload: Workload, naming: Iterable[Job]) -> Job | None:
    """Pick the job that owns the Workload. Any other job can name it as prebuilt."""
    return next((job for job in naming if job.uid == workload.owner_uid), None)


def describe(
    workload: Workload,
    job: Job | None,
    *,
    feeds: str | None = None,
    position: int | None = None,
    link: State | None = None,
    copy: WorkloadCopy | None = None,
) -> Json:
    """Build a Run. `feeds` names its ClusterQueue; `link` is its worker's Active condition."""
    metadata, owner = workload.metadata, workload.controller
    if owner and workload.owner_uid == GROUP_UID and POD.describes(owner):
        owner = owner | {"name": metadata["name"], "uid": GROUP_UID}
    state, reason = _state(workload, job)
    cluster, flavors = workload.winner, _flavors(workload)
    if never := state is RunState.PENDING and workload.is_true(model.UNSCHEDULABLE):
        reason = f"It can never fit: {reason}"
    if stranded := workload.true_state(conditions.WORKER_UNREACHABLE):
        reason = stranded.message
    elif gap := workload.true_state(conditions.UNCHARGED):
        reason = ". ".join(filter(None, (gap.message, reason)))
    elif link and not workload.is_finished and (trouble := _trouble(link)):
        reason = f'Worker "{cluster}" {trouble}, so this may be out of date: {link.message}'
    return RUN.new(
        workload.key,
        metadata=_present(
            uid=metadata["uid"],
            creationTimestamp=_created(workload),
            labels=labels_of(job.obj) if job else workload.labels,
            # Without an owner, a GitOps tool would take it for its own by those labels, and prune.
            ownerReferences=[_reference(workload.controller or workload.reference)],
        ),
        spec=_present(
            job=owner and _reference(owner),
            queue=workload.spec.get("queueName"),
            clusterQueue=workload.cluster_queue or feeds,
            priority=workload.priority,
            pods=sum(workload.sizes.values()),
            requests=_requests(workload),
        ),
        status=_present(
            state=state.value,
            cluster=cluster,
            flavors=flavors,
            workerFlavors=_flavors(copy) if copy and _flavors(copy) != flavors else None,
            unschedulable=never or None,
            reason=reason,
            timeline=_timeline(workload),
            attempts=attempts.describe(workload, copy),
            position=position,
        ),
    )


def _created(workload: Workload) -> str:
    """A later slice of an elastic job is as old as the job."""
    own: str = workload.metadata["creationTimestamp"]
    return format_time(workload.submitted_at) if workload.replaces else own


def _flavors(workload: AnyWorkload) -> list[str]:
    assignments = dig(workload.admission, "podSetAssignments") or ()
    return sorted({name for each in assignments for name in (each.get("flavors") or {}).values()})


def _reference(to: Json) -> Json:
    return {field: to[field] for field in ("apiVersion", "kind", "name", "uid")}


def _trouble(link: State) -> str:
    if link.reason in (conditions.WATCH_FAILED, conditions.PARTLY_WATCHED):
        return "cannot be watched in full"
    return "" if link.holds else "is unreachable"


def job_name(run: Json) -> str:
    """A Workload that belongs to no job goes by its own name."""
    return str(dig(run, "spec", "job", "name") or run["metadata"]["name"])


def _state(workload: Workload, job: Job | None) -> tuple[RunState, str]:
    if end := workload.true_state(FINISHED):
        state = RunState.SUCCEEDED if end.reason == "Succeeded" else RunState.FAILED
        return state, attempts.with_failure(workload, end.message)
    if pods := workload.true_state(model.WAITING_FOR_PODS):
        found = filter(None, (workload.true_state(EVICTED), pods))
        return RunState.STOPPING, ". ".join(each.message for each in found)
    if workload.is_stopping:
        return RunState.STOPPING, _message(workload, EVICTED)
    if not workload.is_active:
        state = RunState.STOPPING if workload.is_reserved else RunState.HELD
        evicted = workload.is_true(EVICTED)
        return state, _message(workload, EVICTED) if evicted else "The workload is deactivated"
    if not workload.is_reserved:
        due = dig(workload.status, "requeueState", "requeueAt")
        waits = _message(workload, QUOTA_RESERVED)
        return RunState.PENDING, f"Backing off until {due}. {waits}" if due else waits
    if not workload.is_true(ADMITTED):
        unready = (c for c in workload.checks if c["state"] != "Ready")
        causes = (c.get("message") or f'Waiting for AdmissionCheck "{c["name"]}"' for c in unready)
        nodes = workload.true_state(model.WAITING_FOR_NODES)
        return RunState.PLACING, f"Waiting for nodes: {nodes.message}" if nodes else "; ".join(
            causes
        )
    if pending := workload.true_state(model.PODS_PENDING):
        return RunState.STARTING, pending.message
    if job is None or job.decided:
        return RunState.RUNNING, ""
    # A pod that has just ended is not ready, and its job is not starting again.
    was_ready = workload.is_true(model.PODS_READY) or pods_ready.has_lost_a_pod(workload)
    if job.pods_running or (was_ready and not job.pods_ready):
        return RunState.RUNNING, ""
    return RunState.STARTING, "Waiting for its pods to start"


def _message(workload: Workload, kind: str) -> str:
    state = workload.state_of(kind)
    return state.message if state else ""


def _requests(workload: Workload) -> dict[str, str]:
    granted = dig(workload.status, "admission", "podSetAssignments") or ()
    asked = dig(workload.status, "resourceRequests") or ()
    total: Counter[str] = Counter()
    for amounts in [p.get("resourceUsage") for p in granted] or [p.get("resources") for p in asked]:
        for resource, amount in (amounts or {}).items():
            total[resource] += quantity.parse_units(resource, amount)
    return {name: quantity.format_units(name, total[name]) for name in sorted(total)}


def _timeline(workload: Workload) -> list[Json]:
    """List the steps of the latest attempt. Conditions keep only their last transition."""
    steps = [_present(time=_created(workload), event="Submitted")]
    for kind in _MILESTONES:
        if found := workload.true_state(kind):
            message = found.message or None
            if kind == ADMITTED and (cluster := workload.winner):
                message = f'Admitted on worker "{cluster}"'
            steps.append(
                _present(time=format_time(workload.since(kind)), event=kind, message=message)
            )
    return sorted(steps, key=lambda step: step["time"])


def _present(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value or value == 0}
