"""A Run: where a Workload's job is, or why it is nowhere yet."""

from collections import Counter
from collections.abc import Iterable

from fleetqueue.api import conditions, quantity
from fleetqueue.api.conditions import ADMITTED, EVICTED, FINISHED, QUOTA_RESERVED, REQUEUED, State
from fleetqueue.api.objects import Json, controller_of, dig, key_of, labels_of
from fleetqueue.api.view import RUN, RunState
from fleetqueue.integrations.job import GROUP_UID, Job
from fleetqueue.workload import from_job, model

FIELDS = ("spec.job.name", "spec.queue", "spec.clusterQueue", "status.state", "status.cluster")

_MILESTONES = (EVICTED, REQUEUED, QUOTA_RESERVED, ADMITTED, FINISHED)


def job_of(workload: Json, naming: Iterable[Job]) -> Job | None:
    """Pick the job that owns the Workload. Any other job can name it as prebuilt."""
    return next((job for job in naming if job.uid == from_job.owner_uid(workload)), None)


def describe(
    workload: Json,
    job: Job | None,
    *,
    feeds: str | None = None,
    position: int | None = None,
    link: State | None = None,
) -> Json:
    """Build a Run. `feeds` names its ClusterQueue; `link` is its worker's Active condition."""
    metadata, owner = workload["metadata"], controller_of(workload)
    if owner and from_job.owner_uid(workload) == GROUP_UID:
        owner = owner | {"name": metadata["name"], "uid": GROUP_UID}
    state, reason = _state(workload, job)
    cluster = model.winner_of(workload)
    if stranded := conditions.find_true(workload, conditions.WORKER_UNREACHABLE):
        reason = stranded["message"]
    elif link and not model.is_finished(workload) and (trouble := _trouble(link)):
        reason = f'Worker "{cluster}" {trouble}, so this may be out of date: {link.message}'
    return RUN.new(
        key_of(workload),
        metadata=_present(
            uid=metadata["uid"],
            creationTimestamp=metadata["creationTimestamp"],
            labels=labels_of(job.obj if job else workload),
            # Without an owner, a GitOps tool would take it for its own by those labels, and prune.
            ownerReferences=[_reference(controller_of(workload) or workload | metadata)],
        ),
        spec=_present(
            job=owner and _reference(owner),
            queue=workload["spec"].get("queueName"),
            clusterQueue=model.cluster_queue_of(workload) or feeds,
            priority=workload["spec"].get("priority", 0),
            pods=sum(pod_set["count"] for pod_set in workload["spec"]["podSets"]),
            requests=_requests(workload),
        ),
        status=_present(
            state=state.value,
            cluster=cluster,
            reason=reason,
            timeline=_timeline(workload),
            position=position,
        ),
    )


def _reference(to: Json) -> Json:
    return {field: to[field] for field in ("apiVersion", "kind", "name", "uid")}


def _trouble(link: State) -> str:
    if link.reason in (conditions.WATCH_FAILED, conditions.PARTLY_WATCHED):
        return "cannot be watched in full"
    return "" if link.holds else "is unreachable"


def job_name(run: Json) -> str:
    """A Workload that belongs to no job goes by its own name."""
    return str(dig(run, "spec", "job", "name") or run["metadata"]["name"])


def _state(workload: Json, job: Job | None) -> tuple[RunState, str]:
    if end := conditions.find_true(workload, FINISHED):
        succeeded = end["reason"] == "Succeeded"
        return RunState.SUCCEEDED if succeeded else RunState.FAILED, end["message"]
    if pods := conditions.find_true(workload, model.WAITING_FOR_PODS):
        found = filter(None, (conditions.find_true(workload, EVICTED), pods))
        return RunState.STOPPING, ". ".join(each["message"] for each in found)
    if model.is_stopping(workload):
        return RunState.STOPPING, _message(workload, EVICTED)
    if not model.is_active(workload):
        state = RunState.STOPPING if model.is_reserved(workload) else RunState.HELD
        evicted = conditions.is_true(workload, EVICTED)
        return state, _message(workload, EVICTED) if evicted else "The workload is deactivated"
    if not model.is_reserved(workload):
        due = dig(workload, "status", "requeueState", "requeueAt")
        waits = _message(workload, QUOTA_RESERVED)
        return RunState.PENDING, f"Backing off until {due}. {waits}" if due else waits
    if not conditions.is_true(workload, ADMITTED):
        unready = (c for c in model.checks_of(workload) if c["state"] != "Ready")
        causes = (c.get("message") or f'Waiting for AdmissionCheck "{c["name"]}"' for c in unready)
        return RunState.PLACING, "; ".join(causes)
    # Between its last pod and its result a job has no pods, and is not starting again.
    started = job is None or job.has_pods or job.decided
    return RunState.RUNNING if started else RunState.STARTING, ""


def _message(workload: Json, kind: str) -> str:
    state = conditions.state_of(workload, kind)
    return state.message if state else ""


def _requests(workload: Json) -> dict[str, str]:
    granted = dig(workload, "status", "admission", "podSetAssignments") or ()
    asked = dig(workload, "status", "resourceRequests") or ()
    total: Counter[str] = Counter()
    for amounts in [p.get("resourceUsage") for p in granted] or [p.get("resources") for p in asked]:
        for resource, amount in (amounts or {}).items():
            total[resource] += quantity.parse_units(resource, amount)
    return {name: quantity.format_units(name, total[name]) for name in sorted(total)}


def _timeline(workload: Json) -> list[Json]:
    """List the steps of the latest attempt. Conditions keep only their last transition."""
    steps = [_present(time=workload["metadata"]["creationTimestamp"], event="Submitted")]
    for kind in _MILESTONES:
        if found := conditions.find_true(workload, kind):
            message = found.get("message")
            if kind == ADMITTED and (cluster := model.winner_of(workload)):
                message = f'Admitted on worker "{cluster}"'
            steps.append(_present(time=found["lastTransitionTime"], event=kind, message=message))
    return sorted(steps, key=lambda step: step["time"])


def _present(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value or value == 0}
