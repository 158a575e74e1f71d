"""Takes a slice that is to grow a running job from its queue to its admission.

Whatever goes wrong with it ends the growth alone, and the job runs on at its present size.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fleetqueue.api import conditions
from fleetqueue.api.actions import Action, Update, WakeAt
from fleetqueue.api.topology_assignment import TopologyAssignment, assignments_in
from fleetqueue.lifecycle import eviction
from fleetqueue.multikueue import worker_lost
from fleetqueue.multikueue.worker_view import WorkerView
from fleetqueue.nodes.model import PodInfo
from fleetqueue.provisioning import check as provisioning
from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler.plan import Grant, Verdict, Waiting
from fleetqueue.workload import info, model, slices
from fleetqueue.workload.model import AnyWorkload, Workload
from fleetqueue.workload.status import StatusUpdate

WITHDRAWN = "GrowthWithdrawn"


class Growth(NamedTuple):
    workload: Workload
    verdict: Verdict | None = None
    view: WorkerView | None = None
    """Of the worker that runs the job, if one does."""
    requests: provisioning.Observed = provisioning.Observed()


class JobState(NamedTuple):
    current: Workload
    queue_config: QueueConfig
    pods: Sequence[PodInfo]
    running: Mapping[str, int]
    needed: Mapping[str, int] | None
    """The pods that the job wants, if that is known."""


def advance(growth: Growth, job_state: JobState, now: float) -> list[Action]:
    workload = growth.workload
    if workload.is_deleting:
        return []
    update = StatusUpdate(workload, now)
    follow_ups: list[Action] = []
    if not workload.is_reserved:
        follow_ups = _wait_for_quota(update, growth.verdict, job_state)
    elif _is_admitted_on_worker(update, growth.view, job_state):
        pass  # and has replaced the copy before it there, so there is no way back
    elif workload.is_stopping:
        # Its copy goes first, or an autoscaler there could use quota that was given back here.
        if growth.view is None or (growth.view.synced and growth.view.copy is None):
            update.release()
    elif _is_rejected(workload) and workload.is_active:
        return [Update(workload.with_spec(active=False).stored)]
    elif cause := _why_withdrawn(update, growth.verdict, job_state):
        update.evict(*cause)
    if update.workload.phase is model.Phase.RESERVED:
        follow_ups = _request_nodes(update, growth.requests, job_state)
        _pass_checks(update, growth.view, job_state)
    return [*update.write(), *follow_ups]


def explain(growth: Workload, current: Workload) -> str:
    """For the Run of its job."""
    state = growth.state_of(conditions.QUOTA_RESERVED)
    cause = _unready_checks(growth) or (state.message if state else "")
    sizes = (sum(each.pods_left.values()) for each in (current, growth))
    text = "It runs with {} pod(s), and waits to grow to {}".format(*sizes)
    return f"{text}: {cause}" if cause else text


def all_domains(
    current: Workload, added: Mapping[str, TopologyAssignment], pods: Sequence[PodInfo]
) -> dict[str, TopologyAssignment]:
    """Given those that were chosen for the added pods."""
    result = {}
    for name, new in added.items():
        pinned = (pod.pinning for pod in pods if pod.pod_set == name and pod.pinning)
        occupied = Counter(pinning.domain(new.levels) for pinning in pinned)
        result[name] = slices.joined(current, name, new, occupied)
    return result


def _wait_for_quota(
    update: StatusUpdate, verdict: Verdict | None, job_state: JobState
) -> list[Action]:
    workload, current = update.workload, job_state.current
    if not workload.is_active:
        if not workload.is_true(conditions.EVICTED):
            update.wait("Inadmissible", "The workload is deactivated")
    elif cause := slices.why_waiting(workload, current, job_state.running):
        update.wait("Pending", cause)
    elif (due := update.requeue_at) is not None:
        if update.now < due:
            return [WakeAt(due)]
        update.requeue()
    elif isinstance(verdict, Waiting):
        update.wait(*verdict)
    elif isinstance(verdict, Grant):
        granted = verdict.assignment.admission
        if admission := slices.full_admission(workload, current, granted):
            update.reserve(admission)
            update.reassign(all_domains(current, assignments_in(granted), job_state.pods))
            update.inherit(current)
    return []


def _is_rejected(workload: Workload) -> bool:
    return any(check["state"] == "Rejected" for check in workload.checks)


def _why_withdrawn(
    update: StatusUpdate, verdict: Verdict | None, job_state: JobState
) -> eviction.Cause | None:
    workload, held = update.workload, job_state.current.pods_left
    if not workload.is_active:
        cause = eviction.deactivation_cause(update)
        return "Deactivated", cause[1] if cause else "The workload is deactivated"
    if not job_state.current.may_run:
        return WITHDRAWN, "The job is being stopped"
    wanted = job_state.needed or workload.sizes
    if any(pods > max(wanted[name], held[name]) for name, pods in workload.sizes.items()):
        return WITHDRAWN, "The job no longer asks for that many pods"
    if isinstance(verdict, Waiting):
        return "NoWorkerFits", verdict.message
    return eviction.eviction_cause(workload, None, job_state.queue_config)


def _request_nodes(
    update: StatusUpdate, seen: provisioning.Observed, job_state: JobState
) -> list[Action]:
    """Provisioning checks see the added pods alone."""
    config, actions = job_state.queue_config, []
    for name in filter(config.is_provisioning, [each["name"] for each in update.workload.checks]):
        reduced = StatusUpdate(slices.added(update.workload, job_state.current), update.now)
        actions += provisioning.advance(reduced, name, config, seen)
        update.take_checks(reduced.workload)
    return actions


def _pass_checks(update: StatusUpdate, view: WorkerView | None, job_state: JobState) -> None:
    workload, worker = update.workload, job_state.current.winner
    assert workload.admission
    if (queue := workload.cluster_queue or "") in job_state.queue_config.cluster_queues:
        flavors = {flavor for flavor, _ in info.usage_of(workload.admission)}
        update.require_checks(job_state.queue_config.required_checks(queue, flavors))
    if promise := worker_lost.fence_promise(workload):
        update.promise_fence(promise)
    if worker and view and not workload.winner:
        check = _multikueue_check(workload, job_state.queue_config)
        is_due = all(each["state"] == "Ready" for each in workload.checks if each["name"] != check)
        update.nominate([worker] if is_due and check else [])
        if is_due and check:
            state = "Rejected" if _has_rejected(view) else "Pending"
            update.set_check(check, state, f'Worker "{worker}" {_answer(view)}')
        return
    update.admit_if_ready()
    update.inherit(job_state.current)


def _is_admitted_on_worker(
    update: StatusUpdate, view: WorkerView | None, job_state: JobState
) -> bool:
    workload, worker = update.workload, job_state.current.winner
    copy, check = view and view.copy, _multikueue_check(workload, job_state.queue_config)
    if not (worker and copy and check and workload.admission and slices.has_taken_over(copy)):
        return False
    update.reserve(workload.admission)  # which takes back an eviction
    for each in workload.checks:
        update.set_check(each["name"], "Ready", each["message"])
    update.assign(worker, check)
    update.settle_topology(copy.topology_assignments)
    update.promise_fence(job_state.current.state_of(model.FENCED))
    update.admit_if_ready()
    update.inherit(job_state.current)
    return True


def _multikueue_check(workload: Workload, queue_config: QueueConfig) -> str | None:
    return next(filter(queue_config.is_multikueue, (c["name"] for c in workload.checks)), None)


def _has_rejected(view: WorkerView) -> bool:
    return view.copy is not None and not (view.copy.is_active or view.copy.is_reserved)


def _answer(view: WorkerView) -> str:
    state = view.copy.state_of(conditions.QUOTA_RESERVED) if view.copy else None
    if view.lost_since is not None:
        return "is unreachable"
    if view.copy is None and view.backoff:
        return f"has refused it: {view.backoff.message}"
    if state and not state.holds:
        cause = "has rejected it" if _has_rejected(view) else "has no room for it"
        return f"{cause}: {state.message}"
    if view.copy and (unready := _unready_checks(view.copy)):
        return f"has quota for it: {unready}"
    return "has yet to admit it"


def _unready_checks(workload: AnyWorkload) -> str:
    unready = (c for c in workload.checks if c["state"] != "Ready" and workload.is_reserved)
    return "; ".join(c["message"] or f'Waiting for AdmissionCheck "{c["name"]}"' for c in unready)
