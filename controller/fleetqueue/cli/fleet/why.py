"""`why`: where a job is, or what it waits for."""

import time
from contextlib import suppress
from typing import NoReturn

import click

from fleetqueue.api import conditions, names
from fleetqueue.api.objects import Json, join_key, key_of, labels_of, namespace_of
from fleetqueue.api.resources import EVENT, WORKLOAD
from fleetqueue.api.view import RunState
from fleetqueue.cli.fleet import attempts, kinds, printing, quota, start
from fleetqueue.cli.fleet.session import Failure, NoRun, Session, split_job
from fleetqueue.integrations import registry, serving
from fleetqueue.integrations.job import Job
from fleetqueue.kube.client import ApiError
from fleetqueue.visibility import columns, runs
from fleetqueue.visibility.columns import printable


async def why(session: Session, job: str, output: str | None) -> None:
    run = await session.find(job) or await _explain_absence(session, job)
    run = await attempts.with_log_text(session, run)
    figures = await quota.read(session, run)
    if output:
        printing.document(run | ({"quota": figures} if figures else {}), output)
        return
    spec, status, now = run["spec"], run["status"], time.time()
    click.echo(printable(headline(run)))
    queue = spec.get("queue", "")
    facts = {
        "Reason": status.get("reason"),
        "Start": start.of_run(run, now),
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
    if figures:
        quota.show(figures, now)
    printing.Table(("Age", "Event", "Message"), shorten=False).print(
        (columns.age(step["time"], now), step["event"], step.get("message", ""))
        for step in status["timeline"]
    )
    attempts.show(run)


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
    for resource in kinds.BUILT_IN:
        if wanted not in ("", resource.kind.lower()):
            continue
        try:
            obj = await session.client.get(resource, join_key(session.namespace, name))
        except ApiError as error:
            if wanted or error.code != 403:  # few may read every kind
                raise
            continue
        if obj:
            cause = await _why_no_run(session, obj)
            raise NoRun(f'{resource.kind} "{name}" {cause}', obj["metadata"]["uid"])
    raise Failure(cause) if (cause := await session.missing_namespace()) else session.no_such(job)


async def _why_no_run(session: Session, obj: Json) -> str:
    if not labels_of(obj).get(names.QUEUE_LABEL):
        return f"is in no queue; submit it with the label {names.QUEUE_LABEL}"
    unmarked = (not kind.is_marked(obj) for kind in serving.ALL if kind.resource.describes(obj))
    jobs = (Job(kind, obj) for kind in registry.ALL if kind.resource.describes(obj))
    if any(unmarked) or any(job.kind.spares_running_jobs and not job.needs_quota for job in jobs):
        return "was started before its kind was queued, and takes no quota; create it again"
    if kinds.is_serving(obj) and not serving.replicas(obj):
        return "is scaled to zero"
    about = f"involvedObject.uid={obj['metadata']['uid']},type=Warning"
    events = await session.items(EVENT, session.namespace, fieldSelector=about)
    cause = events[-1]["message"] if events else "check that the operator is running"
    return f"has no Workload yet: {cause}"
