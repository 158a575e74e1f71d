"""`why`: where a job is, or what it waits for."""

import time
from contextlib import suppress
from typing import NoReturn

import click

from fleetqueue.api import conditions, names
from fleetqueue.api.objects import Json, join_key, key_of, namespace_of
from fleetqueue.api.resources import EVENT, WORKLOAD
from fleetqueue.api.view import RunState
from fleetqueue.cli.fleet import printing
from fleetqueue.cli.fleet.session import Failure, Session, split_job
from fleetqueue.integrations import registry
from fleetqueue.integrations.job import Job
from fleetqueue.kube.client import ApiError
from fleetqueue.visibility import columns, runs
from fleetqueue.visibility.columns import printable


async def why(session: Session, job: str, output: str | None) -> None:
    run = await session.find(job) or await _explain_absence(session, job)
    if output:
        printing.document(run, output)
        return
    spec, status, now = run["spec"], run["status"], time.time()
    click.echo(printable(headline(run)))
    queue = spec.get("queue", "")
    facts = {
        "Reason": status.get("reason"),
        "Queue": f"{queue} (ClusterQueue {spec['clusterQueue']})"
        if "clusterQueue" in spec
        else queue,
        "Flavor": _flavor(run),
        "Priority": str(spec["priority"]),
        "Requests": columns.amounts(spec.get("requests")),
        "Next": None if await _was_rejected(session, run) else _advice(run),
    }
    for name, text in facts.items():
        if text:
            click.echo(f"  {name + ':':<10}{printable(text)}")
    click.echo()
    printing.Table(("Age", "Event", "Message"), shorten=False).print(
        (columns.age(step["time"], now), step["event"], step.get("message", ""))
        for step in status["timeline"]
    )


def headline(run: Json) -> str:
    status = run["status"]
    text = f"{runs.job_name(run)}: {status['state']}"
    if "cluster" in status:
        return f"{text} on {status['cluster']}"
    if status.get("unschedulable"):
        return f"{text}, and waiting will not help"
    if "position" in status:
        return f"{text}, number {status['position']} in ClusterQueue {run['spec']['clusterQueue']}"
    return text


def _flavor(run: Json) -> str:
    charged = ",".join(run["status"].get("flavors", ()))
    used = columns.flavors(run)
    return used if used == charged else f"{used}, charged as {charged}"


def progress(run: Json) -> str:
    reason = run["status"].get("reason")
    return f"{headline(run)} ({reason})" if reason else headline(run)


async def _was_rejected(session: Session, run: Json) -> bool:
    """True if an admission check rejected the run, so that releasing it would not help."""
    if run["status"]["state"] == RunState.HELD:
        with suppress(ApiError):  # some may read only Runs
            workload = await session.client.get(WORKLOAD, key_of(run))
            eviction = conditions.state_of(workload or {}, conditions.EVICTED)
            return eviction is not None and eviction.reason == "DeactivatedDueToAdmissionCheck"
    return False


def _advice(run: Json) -> str | None:
    which = f"-n {namespace_of(run)} {runs.job_name(run)}"
    if run["status"].get("unschedulable"):
        return f"`fleetqueue cancel {which}` and ask for less, or have the quota or nodes changed"
    return {
        RunState.HELD: f"`fleetqueue release {which}` queues it again",
        RunState.RUNNING: f"`fleetqueue logs -f {which}` shows what it prints",
    }.get(run["status"]["state"])


async def _explain_absence(session: Session, job: str) -> NoReturn:
    """A job has no run if it is in no queue, or if its Workload could not be made."""
    wanted, name = split_job(job)
    for kind in registry.ALL:
        if wanted not in ("", kind.resource.kind.lower()):
            continue
        try:
            obj = await session.client.get(kind.resource, join_key(session.namespace, name))
        except ApiError as error:
            if wanted or error.code != 403:  # few may read every kind
                raise
            continue
        if obj:
            found, subject = Job(kind, obj), f'{kind.resource.kind} "{name}"'
            if not found.queue_name:
                raise Failure(
                    f"{subject} is in no queue; submit it with the label {names.QUEUE_LABEL}"
                )
            about = f"involvedObject.uid={obj['metadata']['uid']},type=Warning"
            events = await session.items(EVENT, session.namespace, fieldSelector=about)
            cause = events[-1]["message"] if events else "check that the operator is running"
            raise Failure(f"{subject} has no Workload yet: {cause}")
    raise session.no_such(job)
