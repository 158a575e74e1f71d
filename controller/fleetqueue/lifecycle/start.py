"""A start that fails is reported on the Workload, and tried elsewhere or later.

The job is evicted first, and its worker is recorded while it stops, so before it is queued again.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from fleetqueue.api import names
from fleetqueue.api.actions import Action, WakeAt, Warn
from fleetqueue.api.conditions import ADMITTED, EVICTED, State
from fleetqueue.api.config.queueing import WaitForPodsReady
from fleetqueue.api.objects import dig
from fleetqueue.integrations.job import Job
from fleetqueue.lifecycle import pods_ready
from fleetqueue.lifecycle.pending_pods import Cause, PodState, Severity
from fleetqueue.scheduler.plugins import failed_start
from fleetqueue.workload.model import PODS_PENDING, PODS_READY, START_FAILED, AnyWorkload, Workload
from fleetqueue.workload.status import StatusUpdate

FIRST_READ = 2.0
SHORTEST_INTERVAL, LONGEST_INTERVAL = 4.0, 30.0
# Long enough for a ConfigMap that is applied after its job, or for an autoscaler to answer.
FAILURE_SECONDS = 30.0
# Until then, a start that is merely slow costs no write.
NORMAL_SECONDS = 60.0
FRESH_SECONDS = 3.0
WORK_SECONDS = 120.0
# Each try may preempt other jobs, so they must become rare.
FIRST_BACKOFF, LONGEST_BACKOFF = 15.0, 3600.0
FIRST_RETURN, LONGEST_RETURN = 300.0, 900.0


@dataclass(frozen=True, slots=True)
class Observation:
    """What is known of the pods of one attempt, since they last were all running."""

    attempt: str
    since: float
    has_worked: bool = False
    """True if an eviction would destroy work."""
    is_idle: bool = False
    """True if none of its pods was running."""
    read_at: float | None = None
    cause: Cause | None = None
    failing_since: float | None = None
    stalled_since: float | None = None
    """Since when it has lacked a pod, for a cause that is not normal."""
    worded_at: float = 0
    """When the message of the cause was taken."""

    @property
    def next_read(self) -> float:
        if self.read_at is None:
            return self.since + FIRST_READ
        pause = min(max((self.read_at - self.since) / 2, SHORTEST_INTERVAL), LONGEST_INTERVAL)
        if self.failing_since is not None and self.failed_for < FAILURE_SECONDS:
            return min(self.read_at + pause, self.failing_since + FAILURE_SECONDS + 0.1)
        return self.read_at + pause

    @property
    def failed_for(self) -> float:
        if self.read_at is None or self.failing_since is None:
            return 0
        return self.read_at - self.failing_since

    def is_fresh(self, now: float) -> bool:
        return self.read_at is not None and now - self.read_at <= FRESH_SECONDS

    def after_reading(self, cause: Cause | None, now: float) -> "Observation":
        fails = cause is not None and cause.severity >= Severity.FAILED
        failing_since = (self.failing_since or now) if fails else None
        is_stalled = cause is not None and cause.severity > Severity.NORMAL
        stalled_since = (self.stalled_since or now) if is_stalled else None
        worded_at, earlier = now, self.cause
        if cause and earlier and cause.reason == earlier.reason:
            # Messages have counts and generated names, so a new one is taken ever less often.
            keep_until = self.worded_at + max(self.worded_at - self.since, NORMAL_SECONDS)
            if now < keep_until or cause.message == earlier.message:
                cause, worded_at = cause._replace(message=earlier.message), self.worded_at
        return replace(
            self,
            read_at=now,
            cause=cause,
            failing_since=failing_since,
            stalled_since=stalled_since,
            worded_at=worded_at,
        )


@dataclass(frozen=True)
class Start:
    observation: Observation | None = None
    other_workers: Collection[str] = ()
    """Those that could take the job, whether or not it has failed there."""


def has_been_running(workload: Workload, copy: AnyWorkload | None, now: float) -> bool:
    """As far as the stored objects tell. When in doubt, it has."""
    if workload.started_with is not None:
        return True  # it has grown since
    records = [each for each in (workload, copy) if each and each.state_of(PODS_READY)]
    if any(map(pods_ready.has_lost_a_pod, records)):
        return True
    # Some kinds are ready with one pod of many, or with pods that succeeded in an earlier attempt.
    was_ready = any(each.is_true(PODS_READY) for each in records)
    return (was_ready or not records) and now - workload.since(ADMITTED) > WORK_SECONDS


def shows_work(pods: Sequence[PodState], admitted_at: float) -> bool:
    own = (pod for pod in pods if pod.created >= admitted_at or pod.phase == "Running")
    return any(pod.phase == "Succeeded" or pod.ran_for > WORK_SECONDS for pod in own)


def supervise(
    update: StatusUpdate, job: Job, start: Start, rules: WaitForPodsReady | None
) -> list[Action]:
    """For an admitted Workload. `job` is the one that has the pods, which may be on a worker."""
    workload, seen = update.workload, start.observation
    if job.decided or job.pods_running:
        update.report_pending_pods(None)
        return []
    if seen is None or seen.read_at is None:
        return []
    cause, stored = seen.cause, workload.state_of(PODS_PENDING)
    if cause is None or _is_not_worth_a_write(workload, seen):
        update.report_pending_pods(None)
        return []
    where = f'On worker "{workload.winner}": ' if workload.winner else ""
    message = where + cause.message
    update.report_pending_pods(State(True, cause.reason, message))
    if _has_failed(seen, update.now):
        # A Pod that is evicted from the cluster where it was submitted is lost.
        can_requeue = workload.winner or job.is_serving or not job.is_plain_pods
        if _has_untried_workers(workload, start):
            update.evict(START_FAILED, f"It is moved. {message}", cause.reason)
        elif cause.severity is Severity.NO_NODE and can_requeue:
            delay = min(FIRST_BACKOFF * _growth(workload), LONGEST_BACKOFF)
            update.evict(START_FAILED, f"It is tried again later. {message}", cause.reason)
            update.delay(update.now + delay, counted=False)
    elif (
        rules and seen.stalled_since and seen.is_fresh(update.now) and workload.started_with is None
    ):
        pods_ready.supervise_stalled(update, seen.stalled_since, rules)
    is_news = stored is None or stored.reason != cause.reason
    if is_news and cause.severity > Severity.NORMAL and (subject := workload.users_job):
        return [Warn(subject, cause.reason, message)]
    return []


def with_failed_workers(workload: Workload, start: Start, now: float) -> Workload | None:
    """The Workload with the workers that it must stay away from; None if it has them."""
    failed = wanted = _failed_on(workload)
    pending, eviction = workload.state_of(PODS_PENDING), workload.true_state(EVICTED)
    if pending and eviction and workload.winner:
        if dig(workload.status, "requeueState", "requeueAt"):
            wanted = {}  # after its back-off, it begins a new round
        elif eviction.reason == START_FAILED:
            wanted = failed | {workload.winner: pending.reason}
    elif failed and (now >= _return_at(workload) or _has_stayed_enough(workload, start, now)):
        wanted = {}
    if wanted == failed:
        return None
    others = {k: v for k, v in workload.annotations.items() if k != names.FAILED_ON_ANNOTATION}
    return workload.with_metadata(annotations=others | failed_start.annotation_for(wanted))


def wake_to_return(workload: Workload) -> list[Action]:
    waits = names.FAILED_ON_ANNOTATION in workload.annotations and not workload.is_true(ADMITTED)
    return [WakeAt(_return_at(workload))] if waits else []


def _return_at(workload: Workload) -> float:
    """When a job that no other worker has taken may go back, in case the cause has been mended."""
    if workload.is_true(ADMITTED):
        return float("inf")
    return workload.since(ADMITTED) + min(FIRST_RETURN * _growth(workload) / 2, LONGEST_RETURN)


def _has_stayed_enough(workload: Workload, start: Start, now: float) -> bool:
    """On the last worker. This outgrows the pods-ready time-out, which then takes over."""
    seen = start.observation
    if not (seen and start.other_workers and _has_failed(seen, now)):
        return False
    is_due = seen.failed_for >= FIRST_RETURN * _growth(workload) / 2
    return is_due and not _has_untried_workers(workload, start)


def _has_untried_workers(workload: Workload, start: Start) -> bool:
    return not _failed_on(workload).keys() >= set(start.other_workers)


def _has_failed(seen: Observation, now: float) -> bool:
    if seen.has_worked or seen.cause is None or seen.cause.retrying:
        return False
    return seen.failed_for >= FAILURE_SECONDS and seen.is_fresh(now)


def _is_not_worth_a_write(workload: Workload, seen: Observation) -> bool:
    assert seen.cause and seen.read_at
    if seen.cause.severity > Severity.NORMAL:
        return False
    if seen.has_worked and not seen.is_idle:
        return True  # a job with many pods may always have one that is starting
    return seen.read_at - seen.since < NORMAL_SECONDS and not workload.is_true(PODS_PENDING)


def _failed_on(workload: Workload) -> dict[str, str]:
    return failed_start.workers_in(workload.annotations)


def _growth(workload: Workload) -> int:
    """Doubles with each start that has failed."""
    counted = dig(workload.status, "schedulingStats", "evictions") or ()
    return 1 << min(sum(each["count"] for each in counted if each["reason"] == START_FAILED), 20)
