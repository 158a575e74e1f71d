"""The transitions of a Workload's status.

    PENDING --reserve--> RESERVED --(all checks Ready)--> ADMITTED
       ^                     |                               |
       +------release--- STOPPING <----------evict-----------+

Eviction has two steps, so that quota is held until the job has stopped. Any state can finish.
"""

from collections.abc import Collection, Mapping, Sequence

from fleetqueue.api import conditions, unsupported
from fleetqueue.api.actions import UpdateStatus, Write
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
from fleetqueue.api.resources import POD
from fleetqueue.api.times import format_time, parse_time
from fleetqueue.api.topology_assignment import DELAYED, TopologyAssignment, with_assignments
from fleetqueue.workload import model
from fleetqueue.workload.model import AnyWorkload, Workload

NO_PODS_LEFT = "The pod group has no pod left to run; create the missing pods, or cancel it"
_REQUEUED_AT_ONCE = ("Preempted", "NodeFailures")
_BACK_IN_QUEUE = {
    "AdmissionCheck": "BackoffFinished",
    model.PODS_READY_TIMEOUT: "BackoffFinished",
    model.START_FAILED: "BackoffFinished",
    "ClusterQueueStopped": "ClusterQueueRestarted",
    "LocalQueueStopped": "LocalQueueRestarted",
}


class StatusUpdate:
    """A working copy of a Workload, so that several transitions cost one write."""

    def __init__(self, workload: Workload, now: float) -> None:
        self._before = workload.status
        self._status = clone(self._before)
        self._obj = {"metadata": workload.metadata, "status": self._status}
        self.workload = workload.with_status(self._status)
        """The Workload with the transitions so far."""
        self.now = now

    def write(self) -> list[Write]:
        return [] if self._status == self._before else [UpdateStatus(self.workload.stored)]

    def wait(
        self,
        reason: str,
        message: str,
        requests: list[Json] | None = None,
        workers: Sequence[str] = (),
        never: bool = False,
    ) -> None:
        self._set(QUOTA_RESERVED, False, reason, message)
        self._put(model.UNSCHEDULABLE, State(True, "NeverFits", message) if never else None)
        put(self._status, "resourceRequests", requests)
        self.nominate(workers)

    def reserve(self, admission: Json) -> None:
        self._status["admission"] = admission
        self._status.pop("resourceRequests", None)
        self._put(model.UNSCHEDULABLE, None)
        message = f"Quota reserved in ClusterQueue {admission['clusterQueue']}"
        notes = unsupported.messages({"kind": "Workload", "spec": self.workload.spec})
        message = ". ".join([message, *notes])
        self._set(QUOTA_RESERVED, True, "QuotaReserved", message)
        for kind in (EVICTED, PREEMPTED):
            if earlier := self.workload.true_state(kind):
                self._set(kind, False, "QuotaReserved", f"Previously: {earlier.message}")
        self.requeue()

    def require_checks(self, names: Sequence[str]) -> None:
        known = {check["name"]: check for check in self.workload.checks}
        if known.keys() != set(names):
            checks = [known.get(name) or self._new_check(name, "Pending", "") for name in names]
            put(self._status, "admissionChecks", checks)

    def take_checks(self, other: Workload) -> None:
        self._status["admissionChecks"] = other.checks

    def check(self, name: str) -> Json | None:
        return next((c for c in self.workload.checks if c["name"] == name), None)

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
        self._put(model.FENCED, state)

    def assign(self, worker: str, check: str) -> None:
        self.nominate([])
        self._status["clusterName"] = worker
        self.set_check(check, "Ready", f'The workload was admitted on "{worker}"')

    def settle_topology(self, placed: Collection[str]) -> None:
        """The `placed` pod sets have been given domains, here or by the worker that admitted it."""
        listed = [
            {key: value for key, value in each.items() if key != DELAYED}
            | ({DELAYED: "Ready"} if DELAYED in each and each["name"] in placed else {})
            for each in self._status["admission"]["podSetAssignments"]
        ]
        self._status["admission"] = self._status["admission"] | {"podSetAssignments": listed}

    def reassign(self, assignments: Mapping[str, TopologyAssignment]) -> None:
        self._status["admission"] = with_assignments(self._status["admission"], assignments)

    def report_unhealthy_nodes(self, hosts: Sequence[str]) -> None:
        put(self._status, "unhealthyNodes", [{"name": host} for host in hosts])

    def admit_if_ready(self) -> None:
        ready = all(check["state"] == "Ready" for check in self.workload.checks)
        if ready and not self.workload.is_true(ADMITTED) and not self.workload.awaits_topology:
            self.await_nodes(None)
            self._set(ADMITTED, True, "Admitted", "The workload is admitted")

    def inherit(self, predecessor: Workload) -> None:
        """For a slice: the job's evictions, back-offs and time so far."""
        for field in ("schedulingStats", "requeueState"):
            put(self._status, field, clone(predecessor.status.get(field) or {}))
        if self.workload.is_true(ADMITTED):
            spent = StatusUpdate(predecessor, self.now).execution_time
            self._status["accumulatedPastExecutionTimeSeconds"] = int(spent)
            conditions.remove(self._obj, model.PODS_READY)
            if ready := conditions.find(predecessor.stored, model.PODS_READY):
                self._status["conditions"].append(ready)

    def report_pods(self, state: State) -> None:
        conditions.set_state(self._obj, model.PODS_READY, state, self.now)

    def report_pending_pods(self, state: State | None) -> None:
        self._put(model.PODS_PENDING, state)

    def await_nodes(self, state: State | None) -> None:
        self._put(model.WAITING_FOR_NODES, state)

    def await_pods(self, state: State | None) -> None:
        self._put(model.WAITING_FOR_PODS, state)

    def report_unreachable(self, state: State | None) -> None:
        self._put(conditions.WORKER_UNREACHABLE, state)

    def report_uncharged(self, state: State | None) -> None:
        self._put(conditions.UNCHARGED, state)

    def recharge(self, admission: Json) -> None:
        self._status["admission"] = admission

    @property
    def why_no_pods(self) -> str:
        owner = self.workload.controller
        if owner is None or POD.describes(owner):
            return NO_PODS_LEFT
        return (
            f"Its {owner['kind']} has no pod to run; see its Events, and that its controller "
            "runs on this cluster"
        )

    def await_replacements(self, waits: bool, evicted_for: str | None = None) -> None:
        kind = model.WAITING_FOR_REPLACEMENTS
        if waits:
            cause = self.workload.true_state(EVICTED)
            reason = cause.reason if cause else evicted_for or "PodsFailed"
            self._set(kind, True, reason, self.why_no_pods)
        elif self.workload.is_true(kind):
            self._set(kind, False, "PodsReady", "No pods need replacement")

    def reclaim(self, pods: Mapping[str, int]) -> None:
        """Give back the quota of this many pods of each pod set."""
        listed = [{"name": name, "count": count} for name, count in sorted(pods.items()) if count]
        put(self._status, "reclaimablePods", listed)

    def delay(self, due: float, *, counted: bool = True) -> None:
        """Keep it out of its queue until then. `backoffLimitCount` limits those that count."""
        state = self._status.setdefault("requeueState", {})
        due = max(due, self.requeue_at or 0)
        state.update(requeueAt=format_time(due), count=state.get("count", 0) + counted)

    def target_deactivation(self, reason: str, message: str) -> None:
        self._set(DEACTIVATION_TARGET, True, reason, message)

    def deactivate(self) -> None:
        """Record that `spec.active` is false."""
        target = self.workload.true_state(DEACTIVATION_TARGET)
        cause = target.reason if target else ""
        reason = f"DeactivatedDueTo{cause}" if cause else "Deactivated"
        message = "The workload is deactivated" + (f" due to {target.message}" if target else "")
        eviction = self.workload.true_state(EVICTED)
        if target or not (eviction and eviction.reason.startswith("Deactivated")):
            if target and not self.workload.is_reserved:
                conditions.remove(self._obj, EVICTED)  # retention counts from its time
            self.evict(reason, message, cause)
        conditions.remove(self._obj, DEACTIVATION_TARGET)
        self._status.pop("requeueState", None)

    def reactivate(self) -> None:
        """Forget what deactivated it. Retention would delete the job if its user now stopped it."""
        eviction = self.workload.true_state(EVICTED)
        if eviction and eviction.reason.startswith("DeactivatedDueTo"):
            self._set(EVICTED, True, "Deactivated", "The workload is deactivated")

    def evict(self, reason: str, message: str, cause: str = "") -> None:
        """The first step. `clusterName` stays, so that a restart still knows whom to wait for."""
        if self.workload.is_reserved and not self.workload.is_stopping:
            self._count_eviction(reason.partition("DueTo")[0], cause)
        self._set(EVICTED, True, reason, message)
        self.nominate([])
        for check in self.workload.checks:
            self._reset(check)

    def preempt(self, reason: str, message: str) -> None:
        if not self.workload.is_true(PREEMPTED):
            self._set(PREEMPTED, True, reason, message)
        self.evict("Preempted", message)

    def release(self) -> None:
        """The second step, once the job has stopped."""
        eviction = self.workload.state_of(EVICTED)
        assert eviction is not None
        self._set(QUOTA_RESERVED, False, "Pending", eviction.message)
        self.nominate([])
        owner = self.workload.controller
        # A Pod that has been stopped is gone, unless it ran on a worker or had yet to start.
        is_lone_pod = (
            bool(owner and POD.describes(owner)) and self.workload.owner_uid != model.GROUP_UID
        )
        is_gone = is_lone_pod and self.workload.is_true(ADMITTED) and not self.workload.winner
        at_once = not is_gone and eviction.reason in _REQUEUED_AT_ONCE
        self._set(REQUEUED, at_once, eviction.reason, eviction.message)
        self.forget_reservation()
        if eviction.reason == "DeactivatedDueToMaximumExecutionTimeExceeded":
            self._status.pop("accumulatedPastExecutionTimeSeconds", None)

    def forget_reservation(self) -> None:
        if self.workload.is_true(ADMITTED):
            self._status["accumulatedPastExecutionTimeSeconds"] = int(self.execution_time)
            self._set(ADMITTED, False, "NoReservation", "The workload has no reservation")
        if self._status.pop("clusterName", None):
            if not self.workload.is_true(EVICTED):
                self._count_eviction("ReservationRemoved", "")  # which outdates its copy
            for check in self.workload.checks:
                self._reset(check)
        self._status.pop("admission", None)
        self.await_nodes(None)
        self.report_unhealthy_nodes([])
        if conditions.find(self._obj, model.WAITING_FOR_PODS):
            conditions.remove(self._obj, model.WAITING_FOR_PODS)
            self.reclaim({})  # the pods that stopped in time are needed again
        if conditions.find(self._obj, model.PODS_READY):
            self.report_pods(model.PODS_NOT_STARTED)
        self.promise_fence(None)
        self.report_pending_pods(None)
        conditions.remove(self._obj, conditions.WORKER_UNREACHABLE)

    def requeue(self) -> None:
        """Note that what kept an evicted Workload out of its queue is over."""
        delay = {k: v for k, v in self._status.get("requeueState", {}).items() if k != "requeueAt"}
        put(self._status, "requeueState", delay)
        state = self.workload.state_of(REQUEUED)
        # If `release` has not said so for one of these, its Pod was stopped, and is going.
        is_gone = state and state.reason in _REQUEUED_AT_ONCE and not self.workload.is_reserved
        if state and not (state.holds or is_gone):
            other = "Reactivated" if state.reason.startswith("Deactivated") else state.reason
            reason = _BACK_IN_QUEUE.get(state.reason, other)
            self._set(REQUEUED, True, reason, "The workload is back in its queue")

    def finish(self, reason: str, message: str) -> None:
        conditions.remove(self._obj, model.WAITING_FOR_PODS)
        self.report_pending_pods(None)
        self.await_nodes(None)
        self._set(FINISHED, True, reason, message)
        self.report_uncharged(None)
        conditions.remove(self._obj, conditions.WORKER_UNREACHABLE)

    @property
    def requeue_at(self) -> float | None:
        time = dig(self._status, "requeueState", "requeueAt")
        return parse_time(time) if time else None

    @property
    def execution_time(self) -> float:
        past: int = self._status.get("accumulatedPastExecutionTimeSeconds", 0)
        return past + max(self.now - self.workload.since(ADMITTED), 0)

    def _reset(self, check: Json) -> None:
        if check["state"] == "Pending":
            return
        if check["state"] == "Retry":
            check["retryCount"] = check.get("retryCount", 0) + 1
            if seconds := check.get("requeueAfterSeconds"):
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
        conditions.set_state(self._obj, kind, State(holds, reason, message), self.now)

    def _put(self, kind: str, state: State | None) -> None:
        if state:
            conditions.set_state(self._obj, kind, state, self.now)
        else:
            conditions.remove(self._obj, kind)


def target_deactivation(
    workload: AnyWorkload, reason: str, message: str, now: float
) -> list[Write]:
    """The one transition that a manager also makes on a copy."""
    obj = clone(workload.stored)
    conditions.set_state(obj, DEACTIVATION_TARGET, State(True, reason, message), now)
    return [] if obj == workload.stored else [UpdateStatus(obj)]
