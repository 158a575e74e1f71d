"""All pods or none: a job whose pods do not all become ready gives its quota back."""

import zlib

from fleetqueue.api import conditions
from fleetqueue.api.actions import Action, WakeAt
from fleetqueue.api.conditions import State
from fleetqueue.api.config.queueing import Requeuing, WaitForPodsReady
from fleetqueue.api.objects import Json, dig, key_of
from fleetqueue.integrations.job import Job
from fleetqueue.workload import model
from fleetqueue.workload.model import PODS_READY, PODS_READY_TIMEOUT
from fleetqueue.workload.status import Record

_RECOVERING = State(False, "WaitForRecovery", "At least one pod has failed, waiting for recovery")
_MAX_DOUBLINGS = 32


def supervise(record: Record, job: Job | None, rules: WaitForPodsReady) -> list[Action]:
    """For an admitted Workload. Without a job, another controller reports on the pods."""
    if job and job.decided:
        return []  # its pods are leaving for good
    if job:
        record.report_pods(_state_of(record.workload, job))
    elif not conditions.find(record.workload, PODS_READY):
        record.report_pods(model.PODS_NOT_STARTED)
    state = conditions.state_of(record.workload, PODS_READY)
    if state and state.holds:
        return []
    if state and state.reason == _RECOVERING.reason:
        cause, since = state.reason, conditions.since(record.workload, PODS_READY)
        patience = rules.timeout if rules.recovery_timeout is None else rules.recovery_timeout
    else:
        # One that was admitted before anybody watched its pods gets the full time too.
        since = max(conditions.since(record.workload, c) for c in (conditions.ADMITTED, PODS_READY))
        cause = "WaitForStart"
        patience = rules.timeout
    if not patience:
        return []
    if record.now < since + patience:
        return [WakeAt(since + patience)]
    key = key_of(record.workload)
    message = f"Exceeded the PodsReady timeout {key}: not all pods were ready after {patience:g}s"
    _give_up(record, cause, message, rules.requeuing_strategy)
    return []


def follow_worker(
    record: Record, worker: str, copy: Json | None, rules: WaitForPodsReady
) -> str | None:
    """A worker's clock starts first. Its time-out counts as ours, or no back-off would apply."""
    eviction = conditions.find_true(copy or {}, conditions.EVICTED)
    if not eviction or eviction["reason"] != PODS_READY_TIMEOUT:
        return None
    state = conditions.state_of(record.workload, PODS_READY) or model.PODS_NOT_STARTED
    cause = "WaitForStart" if state.reason == "WaitForStart" else _RECOVERING.reason
    message = f'On worker "{worker}": {eviction["message"]}'
    _give_up(record, cause, message, rules.requeuing_strategy)
    return message


def _state_of(workload: Json, job: Job) -> State:
    earlier = conditions.state_of(workload, PODS_READY) or model.PODS_NOT_STARTED
    if job.suspended or not job.pods_ready:
        has_run = earlier.holds or earlier.reason == _RECOVERING.reason
        return _RECOVERING if has_run else model.PODS_NOT_STARTED
    reason = "Recovered" if earlier.reason in (_RECOVERING.reason, "Recovered") else "Started"
    return State(True, reason, "All pods reached readiness and the workload is running")


def _give_up(record: Record, cause: str, message: str, rules: Requeuing) -> None:
    retries = dig(record.workload, "status", "requeueState", "count") or 0
    if rules.backoff_limit_count is not None and retries >= rules.backoff_limit_count:
        limit = "exceeding the maximum number of re-queuing retries"
        record.target_deactivation("RequeuingLimitExceeded", limit)
        return
    key = key_of(record.workload)
    delay = rules.backoff_base_seconds * 2 ** min(retries, _MAX_DOUBLINGS)
    # Jobs that kept each other from starting time out together, and should not return together.
    jitter = 1 + zlib.crc32(f"{key}/{retries}".encode()) % 100 / 1000
    record.evict(PODS_READY_TIMEOUT, message, cause)
    record.delay(record.now + min(delay * jitter, rules.backoff_max_seconds))
