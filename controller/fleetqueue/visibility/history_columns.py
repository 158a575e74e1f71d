"""The columns of attempts and of GPU-hours, for kubectl and for our own commands alike."""

from collections.abc import Sequence

from fleetqueue.api.objects import Json, dig
from fleetqueue.api.times import parse_time
from fleetqueue.visibility.columns import Column


def result(attempt: Json) -> str:
    status = attempt["status"]
    return str(status.get("reason", "") if "endedAt" in status else "Running")


def _duration(attempt: Json, now: float) -> str | None:
    status = attempt["status"]
    if "startedAt" not in status:
        return None
    end = parse_time(status["endedAt"]) if "endedAt" in status else now
    minutes, seconds = divmod(max(int(end - parse_time(status["startedAt"])), 0), 60)
    return f"{minutes // 60}h{minutes % 60:02}m" if minutes >= 60 else f"{minutes}m{seconds:02}s"


def _details(attempt: Json, _: float) -> str:
    status = attempt["status"]
    if by := status.get("preemptedBy"):
        return f"by {by['kind']} {by['namespace']}/{by['name']}"
    if drain := status.get("drain"):
        return f"{drain['kind']} {drain['name']}"
    if failure := status.get("failure"):
        code = f", exit code {failure['exitCode']}" if "exitCode" in failure else ""
        return f"{failure['reason']}{code}"
    return "" if result(attempt) == "Succeeded" else str(status.get("message", ""))


def _field(name: str, description: str, *path: str, wide: bool = False) -> Column:
    return Column(name, description, lambda obj, _: dig(obj, *path), wide)


def _hours(name: str, description: str, *path: str) -> Column:
    return Column(name, description, lambda obj, _: f"{dig(obj, *path):.2f}")


ATTEMPTS = (
    _field("Name", "The Workload's UID and the number", "metadata", "name", wide=True),
    _field("Job", "The job's name", "spec", "job", "name"),
    _field("Kind", "The job's kind", "spec", "job", "kind", wide=True),
    _field("Attempt", "From 1", "status", "number"),
    _field("User", "Who submitted the job", "spec", "submitter"),
    _field("Queue", "The LocalQueue", "spec", "queue", wide=True),
    _field("ClusterQueue", "The ClusterQueue", "spec", "clusterQueue", wide=True),
    _field("Cluster", "The worker that ran it", "status", "cluster"),
    Column("Flavor", "As charged", lambda a, _: ",".join(a["status"].get("flavors", ()))),
    Column("GPUs", "Of all pods", lambda a, _: f"{sum(g['count'] for g in a['spec']['gpus']):g}"),
    _field("Admitted", "When", "status", "admittedAt"),
    Column("Duration", "From the first pod's start to the last one's end", _duration),
    _hours("GPU-hours", "Each pod's GPUs times its run time", "status", "gpuHours"),
    Column("Result", "Why it ended", lambda attempt, _: result(attempt)),
    Column("Details", "The exit code, or what stopped it", _details),
)


def gpu_hours(by: Sequence[str], *, stepped: bool) -> list[Column]:
    return [
        *([_field("Start", "Of the period", "start")] if stepped else []),
        *(_field(name, "What it is grouped by", "group", name) for name in by),
        _hours("GPU-hours", "Each pod's GPUs times its run time", "gpuHours"),
        _hours("Preempted", "Those of attempts that were preempted", "preemptedGPUHours"),
    ]
