"""When a job will start, for `why` and for `submit --dry-run`."""

import time
from collections.abc import Sequence
from datetime import datetime

from fleetqueue.api.objects import Json, namespace_of
from fleetqueue.api.times import parse_time
from fleetqueue.api.view import START_ESTIMATE, Certainty, RunState
from fleetqueue.cli.fleet import printing
from fleetqueue.cli.fleet.session import Session
from fleetqueue.integrations.job import Job
from fleetqueue.kube.client import KubeError
from fleetqueue.visibility.columns import printable, time_until


def of_run(run: Json, now: float) -> str | None:
    status = run["status"]
    if status["state"] != RunState.PENDING or status.get("unschedulable"):
        return None
    if "estimate" not in status:
        return "Unknown. Only the first 1,000 jobs that wait for capacity alone are forecast"
    return in_words(status, now)


def in_words(status: Json, now: float) -> str:
    estimate = status["estimate"]
    if "estimatedStart" not in status:
        return f"Unknown. {estimate['message']}"
    where = f" on {estimate['cluster']}" if "cluster" in estimate else ""
    start = parse_time(status["estimatedStart"])
    clock = f"{datetime.fromtimestamp(start).astimezone():%Y-%m-%d %H:%M:%S %Z}"
    left = time_until(status["estimatedStart"], now)
    if estimate["certainty"] == Certainty.RESERVED:
        due = f"within {left}" if left else "now"
        return f"By {clock} ({due}){where}. Only a higher priority or a fault can delay it"
    if start <= now + 1:  # times are rounded up
        return f"Likely at once{where}"
    return f"Likely at {clock} (in {left}){where}, if jobs run to their limits. Not a promise"


async def before_submitting(session: Session, jobs: Sequence[Job]) -> None:
    """On standard error, which leaves the output to scripts. A dry run passes without it."""
    path = START_ESTIMATE.collection(namespace_of(jobs[0].obj))
    body = {"apiVersion": START_ESTIMATE.api_version, "kind": START_ESTIMATE.kind}
    try:
        found = await session.client.request(
            "POST", path, body={**body, "spec": {"job": jobs[0].obj}}
        )
        text = in_words(found["status"], time.time())
    except KubeError as error:
        text = f"Unknown. The fleet view gave no estimate: {error}"
    printing.note(printable(f"Start{' of the first job' * (len(jobs) > 1)}: {text}"))
