"""All pods or none: a job whose pods do not all become ready gives its quota back."""

import zlib
from collections.abc import Iterator

from fleetqueue.api import conditions
from fleetqueue.api.actions import Action, WakeAt
from fleetqueue.api.conditions import State
from fleetqueue.api.config.queueing import Requeuing, WaitForPodsReady
from fleetqueue.api.objects import dig
from fleetqueue.api.times import parse_time
from fleetqueue.integrations.job import Job
from fleetqueue.integrations.serving import StatefulSet
from fleetqueue.workload import model
from fleetqueue.workload.model import (
    PODS_READY,
    PODS_READY_TIMEOUT,
    AnyWorkload,
    Workload,
    WorkloadCopy,
)
from fleetqueue.workload.status import StatusUpdate

_RECOVERING = State(False, "WaitForRecovery", "At least one pod has failed, waiting for recovery")
_MAX_DOUBLINGS = 32


def supervise(update: StatusUpdate, job: Job | None, rules: WaitForPodsReady) -> list[Action]:
    """For an admitted Workload. Without a job, another controller reports on the pods."""
    if job and job.decided:
        return []  # its pods are leaving for good
    if job:
        update.report_pods(_state_of(update.workload, job))
    elif not update.workload.state_of(PODS_READY):
        update.report_pods(model.PODS_NOT_STARTED)
    state = update.workload.state_of(PODS_READY)
    if state and state.holds:
        return []
    if state and state.reason == _RECOVERING.reason:
        cause, since = state.reason, update.workload.since(PODS_READY)
        timeout = _recovery_timeout(rules)
    else:
        # One that was admitted before anybody watched its pods gets the full time too.
        since = max(update.workload.since(c) for c in (conditions.ADMITTED, PODS_READY))
        cause = "WaitForStart"
        timeout = rules.timeout
    if not timeout:
        return []
    since = max([since, *_turns_ended(job, since, timeout)]) if job else since
    if update.now < since + timeout:
        return [WakeAt(since + timeout)]
    _time_out(update, cause, timeout, rules)
    return []


def supervise_stalled(update: StatusUpdate, since: float, rules: WaitForPodsReady) -> None:
    """For a job that lacks pods, though its first or its succeeded ones keep it ready for good."""
    timeout = _recovery_timeout(rules)
    if timeout and update.now >= since + timeout and update.workload.is_true(PODS_READY):
        _time_out(update, _RECOVERING.reason, timeout, rules)


def follow_worker(
    update: StatusUpdate, worker: str, copy: WorkloadCopy | None, rules: WaitForPodsReady
) -> str | None:
    """A worker's clock starts first. Its time-out counts as ours, or no back-off would apply."""
    eviction = copy.true_state(conditions.EVICTED) if copy else None
    if not eviction or eviction.reason != PODS_READY_TIMEOUT:
        return None
    state = update.workload.state_of(PODS_READY) or model.PODS_NOT_STARTED
    cause = "WaitForStart" if state.reason == "WaitForStart" else _RECOVERING.reason
    message = f'On worker "{worker}": {eviction.message}'
    _give_up(update, cause, message, rules.requeuing_strategy)
    return message


def has_lost_a_pod(workload: AnyWorkload) -> bool:
    """True if it has been ready in this attempt, and then was not."""
    state = workload.state_of(PODS_READY)
    return state is not None and state.reason in (_RECOVERING.reason, "Recovered")


def _state_of(workload: Workload, job: Job) -> State:
    earlier = workload.state_of(PODS_READY) or model.PODS_NOT_STARTED
    if job.suspended or not job.pods_ready:
        has_run = earlier.holds or earlier.reason == _RECOVERING.reason
        return _RECOVERING if has_run else model.PODS_NOT_STARTED
    reason = "Recovered" if earlier.reason in (_RECOVERING.reason, "Recovered") else "Started"
    return State(True, reason, "All pods reached readiness and the workload is running")


def _turns_ended(job: Job, since: float, timeout: float) -> Iterator[float]:
    """A StatefulSet starts and replaces its pods in turn, so each has the whole time-out."""
    is_stateful_set = job.group and StatefulSet().named_by(job.group)  # also on a worker
    for pod in job.parts if is_stateful_set else ():
        if ready := dig(conditions.find_true(pod, "Ready"), "lastTransitionTime"):
            # One that is ready only now and then must not put the time-out off for ever.
            began = max(since, parse_time(pod["metadata"]["creationTimestamp"]))
            yield min(parse_time(ready), began + timeout)


def _recovery_timeout(rules: WaitForPodsReady) -> float:
    return rules.timeout if rules.recovery_timeout is None else rules.recovery_timeout


def _time_out(update: StatusUpdate, cause: str, timeout: float, rules: WaitForPodsReady) -> None:
    key = update.workload.key
    message = f"Exceeded the PodsReady timeout {key}: not all pods were ready after {timeout:g}s"
    _give_up(update, cause, message, rules.requeuing_strategy)


def _give_up(update: StatusUpdate, cause: str, message: str, rules: Requeuing) -> None:
    retries = dig(update.workload.status, "requeueState", "count") or 0
    if rules.backoff_limit_count is not None and retries >= rules.backoff_limit_count:
        limit = "exceeding the maximum number of re-queuing retries"
        update.target_deactivation("RequeuingLimitExceeded", limit)
        return
    key = update.workload.key
    delay = rules.backoff_base_seconds * 2 ** min(retries, _MAX_DOUBLINGS)
    # Jobs that kept each other from starting time out together, and should not return together.
    jitter = 1 + zlib.crc32(f"{key}/{retries}".encode()) % 100 / 1000
    update.evict(PODS_READY_TIMEOUT, message, cause)
    update.delay(update.now + min(delay * jitter, rules.backoff_max_seconds))
