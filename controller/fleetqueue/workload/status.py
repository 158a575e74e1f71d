"""The transitions of a Workload's status.

    waiting --reserve--> reserved --(all checks Ready)--> admitted
       ^                     |                               |
       +------release--- stopping <----------evict-----------+

Eviction has two steps, so that quota is held until the job has stopped. Any state can finish.
"""

from collections.abc import Mapping, Sequence

from fleetqueue.api import conditions
from fleetqueue.api.actions import Action, UpdateStatus
from fleetqueue.api.conditions import (
    ADMITTED,
    DEACTIVATION_TARGET,
    EVICTED,
    FINISHED,
    PREEMPTED,
    QUOTA_RESERVED,
    REQUEUED,
    State,
)
from fleetqueue.api.objects import Json, clone, dig, put
from fleetqueue.api.times import format_time, parse_time
from fleetqueue.workload import fencing, model

NO_PODS_LEFT = "The pod group has no pod left to run; create the missing pods, or cancel it"
_BACK_IN_QUEUE = {
    "AdmissionCheck": "BackoffFinished",
    model.PODS_READY_TIMEOUT: "BackoffFinished",
    "ClusterQueueStopped": "ClusterQueueRestarted",
    "LocalQueueStopped": "LocalQueueRestarted",
}


class Record:
    """A working copy of a Workload, so that several transitions cost one write."""

    def __init__(self, workload: Json, now: float) -> None:
        self._stored = workload.get("status") or {}
        self._status = clone(self._stored)
        self.workload = {**workload, "status": self._status}
        self.now = now

    def write(self) -> list[Action]:
        return [] if self._status == self._stored else [UpdateStatus(self.workload)]

    def wait(
        self,
        reason: str,
        message: str,
        requests: list[Json] | None = None,
        workers: Sequence[str] = (),
    ) -> None:
        self._set(QUOTA_RESERVED, False, reason, message)
        put(self._status, "resourceRequests", requests)
        self.nominate(workers)

    def reserve(self, admission: Json, job: Json | None = None) -> None:
        self._status["admission"] = admission
        self._status.pop("resourceRequests", None)
        message = f"Quota reserved in ClusterQueue {admission['clusterQueue']}"
        if ignored := model.unsupported_needs(self.workload, job):
            message += f". Not supported, and without effect here: {', '.join(ignored)}"
        self._set(QUOTA_RESERVED, True, "QuotaReserved", message)
        for kind in (EVICTED, PREEMPTED):
            if earlier := conditions.find_true(self.workload, kind):
                self._set(kind, False, "QuotaReserved", f"Previously: {earlier['message']}")
        self.requeue()

    def require_checks(self, names: Sequence[str]) -> None:
        known = {check["name"]: check for check in model.checks_of(self.workload)}
        if known.keys() != set(names):
            checks = [known.get(name) or self._new_check(name, "Pending", "") for name in names]
            put(self._status, "admissionChecks", checks)

    def check(self, name: str) -> Json | None:
        return next((c for c in model.checks_of(self.workload) if c["name"] == name), None)

    def set_check(self, name: str, state: str, message: str) -> None:
        check = self.check(name)
        if check is None:
            self._status.setdefault("admissionChecks", []).append(
                self._new_check(name, state, message)
            )
        elif check["state"] == state:
            check["message"] = message[: conditions.MAX_MESSAGE]
        else:
            check.update(self._new_check(name, state, message))

    def nominate(self, workers: Sequence[str]) -> None:
        put(self._status, "nominatedClusterNames", list(workers))

    def promise_fence(self, state: State | None) -> None:
        if state:
            conditions.set_state(self.workload, fencing.FENCED, state, self.now)
        else:
            conditions.remove(self.workload, fencing.FENCED)

    def assign(self, worker: str, check: str) -> None:
        self.nominate([])
        self._status["clusterName"] = worker
        self.set_check(check, "Ready", f'The workload was admitted on "{worker}"')

    def admit_if_ready(self) -> None:
        ready = all(check["state"] == "Ready" for check in model.checks_of(self.workload))
        if ready and not conditions.is_true(self.workload, ADMITTED):
            self._set(ADMITTED, True, "Admitted", "The workload is admitted")

    def report_pods(self, state: State) -> None:
        conditions.set_state(self.workload, model.PODS_READY, state, self.now)

    def await_pods(self, state: State) -> None:
        conditions.set_state(self.workload, model.WAITING_FOR_PODS, state, self.now)

    def await_replacements(self, waits: bool) -> None:
        kind = model.WAITING_FOR_REPLACEMENTS
        if waits:
            self._set(kind, True, "PodsFailed", NO_PODS_LEFT)
        elif conditions.is_true(self.workload, kind):
            self._set(kind, False, "PodsReplaced", "No pods need replacement")

    def reclaim(self, pods: Mapping[str, int]) -> None:
        """Give back the quota of this many pods of each pod set."""
        listed = [{"name": name, "count": count} for name, count in sorted(pods.items()) if count]
        put(self._status, "reclaimablePods", listed)

    def delay(self, due: float) -> None:
        """Keep it out of its queue until then."""
        state = self._status.setdefault("requeueState", {})
        due = max(due, self.requeue_at or 0)
        state.update(requeueAt=format_time(due), count=state.get("count", 0) + 1)

    def target_deactivation(self, reason: str, message: str) -> None:
        self._set(DEACTIVATION_TARGET, True, reason, message)

    def deactivate(self) -> None:
        """Record that `spec.active` is false."""
        target = conditions.find_true(self.workload, DEACTIVATION_TARGET)
        cause = target["reason"] if target else ""
        reason = f"DeactivatedDueTo{cause}" if cause else "Deactivated"
        message = "The workload is deactivated" + (f" due to {target['message']}" if target else "")
        eviction = conditions.find_true(self.workload, EVICTED)
        if target or not (eviction and eviction["reason"].startswith("Deactivated")):
            if target and not model.is_reserved(self.workload):
                conditions.remove(self.workload, EVICTED)  # retention counts from its time
            self.evict(reason, message, cause)
        conditions.remove(self.workload, DEACTIVATION_TARGET)
        self._status.pop("requeueState", None)

    def reactivate(self) -> None:
        """Forget what deactivated it. Retention would delete the job if its user now stopped it."""
        eviction = conditions.find_true(self.workload, EVICTED)
        if eviction and eviction["reason"].startswith("DeactivatedDueTo"):
            self._set(EVICTED, True, "Deactivated", "The workload is deactivated")

    def evict(self, reason: str, message: str, cause: str = "") -> None:
        """The first step. `clusterName` stays, so that a restart still knows whom to wait for."""
        if model.is_reserved(self.workload) and not model.is_stopping(self.workload):
            self._count_eviction(reason.partition("DueTo")[0], cause)
        self._set(EVICTED, True, reason, message)
        self.nominate([])
        for check in model.checks_of(self.workload):
            self._reset(check)

    def preempt(self, reason: str, message: str) -> None:
        if not conditions.is_true(self.workload, PREEMPTED):
            self._set(PREEMPTED, True, reason, message)
        self.evict("Preempted", message)

    def release(self) -> None:
        """The second step, once the job has stopped."""
        eviction = conditions.state_of(self.workload, EVICTED)
        assert eviction is not None
        self._set(QUOTA_RESERVED, False, "Pending", eviction.message)
        self.nominate([])
        self._set(REQUEUED, eviction.reason == "Preempted", eviction.reason, eviction.message)
        self.forget_reservation()
        if eviction.reason == "DeactivatedDueToMaximumExecutionTimeExceeded":
            self._status.pop("accumulatedPastExecutionTimeSeconds", None)

    def forget_reservation(self) -> None:
        if conditions.is_true(self.workload, ADMITTED):
            self._status["accumulatedPastExecutionTimeSeconds"] = int(self.execution_time)
            self._set(ADMITTED, False, "NoReservation", "The workload has no reservation")
        if self._status.pop("clusterName", None):
            if not conditions.is_true(self.workload, EVICTED):
                self._count_eviction("ReservationRemoved", "")  # which outdates its copy
            for check in model.checks_of(self.workload):
                self._reset(check)
        self._status.pop("admission", None)
        if conditions.find(self.workload, model.WAITING_FOR_PODS):
            conditions.remove(self.workload, model.WAITING_FOR_PODS)
            self.reclaim({})  # the pods that stopped in time are needed again
        if conditions.find(self.workload, model.PODS_READY):
            self.report_pods(model.PODS_NOT_STARTED)
        self.promise_fence(None)
        conditions.remove(self.workload, conditions.WORKER_UNREACHABLE)

    def requeue(self) -> None:
        """Note that what kept an evicted Workload out of its queue is over."""
        delay = {k: v for k, v in self._status.get("requeueState", {}).items() if k != "requeueAt"}
        put(self._status, "requeueState", delay)
        state = conditions.state_of(self.workload, REQUEUED)
        if state and not state.holds:
            other = "Reactivated" if state.reason.startswith("Deactivated") else state.reason
            reason = _BACK_IN_QUEUE.get(state.reason, other)
            self._set(REQUEUED, True, reason, "The workload is back in its queue")

    def finish(self, reason: str, message: str) -> None:
        conditions.remove(self.workload, model.WAITING_FOR_PODS)
        self._set(FINISHED, True, reason, message)
        conditions.remove(self.workload, conditions.WORKER_UNREACHABLE)

    @property
    def requeue_at(self) -> float | None:
        time = dig(self._status, "requeueState", "requeueAt")
        return parse_time(time) if time else None

    @property
    def execution_time(self) -> float:
        past: int = self._status.get("accumulatedPastExecutionTimeSeconds", 0)
        return past + max(self.now - conditions.since(self.workload, ADMITTED), 0)

    def _reset(self, check: Json) -> None:
        if check["state"] == "Pending":
            return
        if check["state"] == "Retry":
            check["retryCount"] = check.get("retryCount", 0) + 1
            if seconds := check.pop("requeueAfterSeconds", None):
                self.delay(parse_time(check["lastTransitionTime"]) + seconds)
        check.pop("podSetUpdates", None)
        message = f"Reset to Pending after eviction. Previously: {check['state']}"
        self.set_check(check["name"], "Pending", message)

    def _count_eviction(self, reason: str, cause: str) -> None:
        counts = self._status.setdefault("schedulingStats", {}).setdefault("evictions", [])
        for entry in counts:
            if (entry["reason"], entry["underlyingCause"]) == (reason, cause):
                entry["count"] += 1
                return
        counts.append({"reason": reason, "underlyingCause": cause, "count": 1})

    def _new_check(self, name: str, state: str, message: str) -> Json:
        return {
            "name": name,
            "state": state,
            "message": message[: conditions.MAX_MESSAGE],
            "lastTransitionTime": format_time(self.now),
        }

    def _set(self, kind: str, holds: bool, reason: str, message: str) -> None:
        conditions.set_state(self.workload, kind, State(holds, reason, message), self.now)
