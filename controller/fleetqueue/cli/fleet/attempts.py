"""What `why` and `submit --wait` say of a job's attempts."""

import asyncio
import time
from contextlib import suppress

import click

from fleetqueue.api.objects import Json, key_of, namespace_of
from fleetqueue.api.times import parse_time
from fleetqueue.api.view import FINAL_STATES, RUN, RunState
from fleetqueue.cli.fleet import printing
from fleetqueue.cli.fleet.session import Session
from fleetqueue.kube.client import KubeError
from fleetqueue.visibility import columns, runs
from fleetqueue.visibility.columns import printable
from fleetqueue.workload import attempts

MAX_NODES = 3
CLOSE_SECONDS = 45


def show(run: Json) -> None:
    """A table of the attempts, and then the latest failure."""
    listed = run["status"].get("attempts")
    if not listed:
        return
    click.echo()
    headings = "Attempt", "Cluster", "Flavor", "Nodes", "Started", "Ran", "End"
    printing.Table(headings, shorten=False).print(_row(each, time.time()) for each in listed)
    if lines := post_mortem(run):
        click.echo("\n".join(("", *lines)))


async def tell_failure(session: Session, run_key: str) -> None:
    """For a job that has just failed. Its attempt is closed when its pods have gone."""
    with suppress(KubeError, TimeoutError):  # not everyone may read Runs
        async with asyncio.timeout(CLOSE_SECONDS):
            async for run in session.states(RUN, run_key):
                if run["status"]["state"] in (*FINAL_STATES, RunState.HELD):
                    for line in post_mortem(await with_log_text(session, run)):
                        printing.note(line)
                    return


async def with_log_text(session: Session, run: Json) -> Json:
    """A list or a watch leaves out what failed containers printed."""
    if any("failure" in each for each in run["status"].get("attempts", ())):
        with suppress(KubeError):  # some may only list Runs
            return await session.client.get(RUN, key_of(run)) or run
    return run


def post_mortem(run: Json) -> list[str]:
    """The last attempt's failure, as lines that are safe for a terminal."""
    attempt = (run["status"].get("attempts") or [{}])[-1]
    if not (failure := attempt.get("failure")):
        return []
    node = f" on node {failure['node']}" if "node" in failure else ""
    lines = [f"{attempts.failure_text(failure)}{node}."]
    lines += [f"  {line}" for line in failure.get("message", "").splitlines()]
    if last := failure.get("lastLines"):
        lines += ["Its log ends with:", *(f"  | {line.expandtabs()}" for line in last)]
    which = f"-n {namespace_of(run)} {runs.job_name(run)} --pod {failure['pod']}"
    which += f" -c {failure['container']}" if "container" in failure else ""
    return [*map(printable, (*lines, f"`fleetqueue logs {which}` shows more."))]


def _row(attempt: Json, now: float) -> tuple[str, ...]:
    nodes, started = attempt.get("nodes", []), attempt.get("startedAt")
    ran = ""
    if started:
        ended = parse_time(attempt["endedAt"]) if "endedAt" in attempt else now
        ran = ("~" if attempt.get("estimated") else "") + columns.age(started, ended)
    return (
        f"1-{attempt['number']}" if "merged" in attempt else str(attempt["number"]),
        attempt.get("cluster", ""),
        ",".join(attempt.get("flavors", ())),
        ",".join(nodes[:MAX_NODES]) + (",..." if len(nodes) > MAX_NODES else ""),
        f"{columns.age(started, now)} ago" if started else "",
        ran,
        _end(attempt),
    )


def _end(attempt: Json) -> str:
    reason: str = attempt.get("reason", "")
    if job := attempt.get("preemptedBy"):
        return f"{reason} by {job['kind']} {job['namespace']}/{job['name']}"
    if drain := attempt.get("drain"):
        return f"{reason} of {drain['name']}"
    if reason == attempts.FAILED and "exitCode" in (failure := attempt.get("failure", {})):
        return f"{reason} with exit code {failure['exitCode']} ({failure['reason']})"
    if reason == attempts.SUCCEEDED or "message" not in attempt:
        return reason
    return f"{reason}: {attempt['message']}"
