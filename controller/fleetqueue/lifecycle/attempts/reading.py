"""When an attempt's pods and logs are read, and which of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from pydantic import ValidationError

from fleetqueue.api.objects import is_deleting
from fleetqueue.integrations.job import Job
from fleetqueue.lifecycle.attempts import tally
from fleetqueue.lifecycle.attempts.tally import LogSource, Record
from fleetqueue.lifecycle.reconcile import Snapshot
from fleetqueue.multikueue.worker_view import WorkerView
from fleetqueue.nodes.pod_runs import PodRun
from fleetqueue.workload import attempts
from fleetqueue.workload.model import AnyWorkload, Workload, WorkloadCopy

MAX_LOGS = 16
# The longest that the end of an attempt waits for its worker's record, and then for reading.
REPORT_SECONDS = 5.0
READ_SECONDS = 3.0
LIST_SECONDS = 10.0
"""Instead, while nothing but a list of the pods can tell their times."""
RETURN_SECONDS = 30.0
"""From its result, for a worker that has stopped answering before it could tell either."""


@dataclass(frozen=True)
class Reading:
    """What has been read of an attempt that is ending."""

    result_seen: float | None = None
    """When the job's result was first seen on its worker."""
    began: float | None = None
    pods: Sequence[PodRun] | None = None
    list_failed: bool = False
    """True if the pods could not be listed, and that will be tried again."""
    last_lines: Mapping[tuple[str, str], Sequence[str]] = field(default_factory=dict)
    messages: Mapping[tuple[str, str | None], str] = field(default_factory=dict)
    """By pod and container. These messages are of pods that have gone."""
    is_settled: bool = False
    """True once the pods and a failed container's log have been read, or cannot be."""
    copy: WorkloadCopy | None = None
    """As it was last seen. It is collected with its job."""

    def message_of(self, pod: str, container: str | None) -> str | None:
        """The termination message of a container that has failed."""
        failures = (each.crash.failure for each in self.pods or () if each.crash)
        listed = {(each.pod, each.container): each.message for each in failures}
        return listed.get((pod, container)) or self.messages.get((pod, container))

    def with_pod(self, pod: PodRun) -> "Reading":
        """With news of a listed pod, or of one that its owner has made since."""
        known = {each.uid: each for each in self.pods or ()}
        is_own = pod.uid in known or any(each.owner == pod.owner != "" for each in known.values())
        if not is_own or (pod.uid in known and known[pod.uid].ended):
            return self
        return replace(self, pods=[*(known | {pod.uid: pod}).values()])


def reports(view: WorkerView | None) -> list[Record]:
    """The worker's own record. Kueue keeps none."""
    try:
        return (
            [*map(Record.model_validate, attempts.stored(view.copy))] if view and view.copy else []
        )
    except ValidationError:
        return []


def reported_sources(view: WorkerView) -> list[LogSource] | None:
    """None if the pods have to be listed."""
    last = next(reversed(reports(view)), None)
    if last is None or last.ended_at is None:
        return None
    return last.log_sources if last.started_at else []


def worker_may_have_logs(view: WorkerView, *, succeeded: bool) -> bool:
    """True if the worker may have stopped pods of this attempt, and kept their logs."""
    return view.copy is not None and len(attempts.stored(view.copy)) > (1 if succeeded else 0)


def is_being_stopped(job: Job | None, pods: Sequence[PodRun]) -> bool:
    """For an attempt that is ending: true if pods of it are about to be deleted as they run."""
    if job and job.outcome and job.outcome.succeeded:
        return False
    running = any(pod.started is not None and pod.ended is None for pod in pods)
    # The watch of pods may be behind that of a job which has simply ended.
    return running and not (job and job.decided and job.ended_pods and not job.has_pods)


def leaving(pods: Sequence[PodRun]) -> list[PodRun]:
    """Those that may be gone before the attempt ends. A JobSet deletes a failed pod to restart."""
    running = [pod for pod in pods if pod.started is not None and pod.ended is None]
    failed = [pod for pod in pods if pod.ended and pod.crash]
    return failed + [pod for pod in running if pod.is_deleting]


def is_ending(snapshot: Snapshot, view: WorkerView | None) -> bool:
    job, copy = snapshot.job, view.copy if view else None
    if snapshot.owner_gone or not (snapshot.workload and snapshot.workload.may_run):
        return True
    if view:
        is_stopped = bool(copy and not (copy.may_run or copy.is_replaced))
        return is_stopped or _is_over(view.job)
    return _is_over(job)


def _is_over(job: Job | None) -> bool:
    """Its result is worth waiting for, unless pods are being deleted meanwhile."""
    return bool(job and (job.outcome or (job.decided and job.has_pods) or is_deleting(job.obj)))


def report_due(view: WorkerView | None, reading: Reading, now: float) -> float | None:
    """Until when the worker's operator is given to close its record, if it has yet to."""
    due = _report_deadline(view, reading)
    return due if now < due else None


def times_due(
    view: WorkerView | None, reading: Reading | None, answer_due: float, now: float
) -> float | None:
    """When to look again, while anything may yet tell the pods' times before its deadline."""
    is_connecting = view and not (view.synced or view.lost_since or view.out_of_service)
    deadlines = [answer_due] if is_connecting else []
    if reading:
        sources = _report_deadline, _return_deadline, _reading_deadline
        deadlines += [deadline(view, reading) for deadline in sources]
    return min((due for due in deadlines if now < due), default=None)


def _report_deadline(view: WorkerView | None, reading: Reading) -> float:
    """For the worker's record. Like the next two, 0 if nothing is to come from there."""
    copy = view and (view.copy if view.synced else reading.copy)
    if reading.result_seen is None or not (copy and attempts.current(copy)):
        return 0
    return reading.result_seen + REPORT_SECONDS


def _return_deadline(view: WorkerView | None, reading: Reading) -> float:
    """For a worker to come back, if it alone can tell the pods' times."""
    if not (view and reading.result_seen and reading.pods is None) or view.out_of_service:
        return 0
    copy, is_away = view.copy or reading.copy, reading.list_failed or not view.synced
    is_awaited = is_away and not (copy and attempts.is_closed(copy))
    return reading.result_seen + RETURN_SECONDS if is_awaited else 0


def _reading_deadline(view: WorkerView | None, reading: Reading) -> float:
    """For the list of pods, and a failed container's log."""
    if reading.began is None or reading.is_settled:
        return 0
    lacks_pods = view and view.copy and reading.pods is None and not attempts.is_closed(view.copy)
    return reading.began + (LIST_SECONDS if lacks_pods else READ_SECONDS)


def sources(workload: AnyWorkload, pods: Sequence[PodRun], *, succeeded: bool) -> list[LogSource]:
    """The failed container, and then each pod's default one. Equal ranks stay in their order."""
    started = [pod for pod in pods if pod.started is not None]
    crash = None if succeeded else tally.of_pods(started, 0).crash
    failed = [
        (pod, crash.failure.container or pod.container)
        for pod in started
        if crash and pod.name == crash.failure.pod
    ]
    listed = {
        (pod.name, container): pod
        for pod, container in (*failed, *((pod, pod.container) for pod in started))
    }
    return [
        LogSource(
            pod=pod.name,
            container=container,
            rank=pod.rank(workload),
            uid=None if succeeded and pod.has_generated_name else pod.uid,
            follow=pod.ended is None or None,
            previous=(crash and crash.restarted and (pod, container) in failed) or None,
        )
        for (_, container), pod in list(listed.items())[:MAX_LOGS]
    ]


def by_rank(workload: AnyWorkload, pods: Sequence[PodRun]) -> list[PodRun]:
    """Of several with one rank, the latest first."""
    places = {pod_set["name"]: place for place, pod_set in enumerate(workload.pod_sets)}
    return sorted(
        pods, key=lambda p: (places.get(p.pod_set, 0), p.rank(workload) or 0, -p.created, p.name)
    )


def direct_sources(
    workload: Workload, pods: Sequence[PodRun], *, succeeded: bool
) -> list[LogSource] | None:
    """None unless the job itself owns them all: any pod can claim to be of a Workload."""
    if not pods or any(pod.owner != workload.owner_uid for pod in pods):
        return None
    return sources(workload, by_rank(workload, pods), succeeded=succeeded)
