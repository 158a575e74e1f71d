"""The flags that say where and when a job runs. What they name is looked up before it is sent."""

import math
from collections.abc import Sequence
from contextlib import suppress

from fleetqueue.api import names, times
from fleetqueue.api.models.queues import MAX_LISTED_FLAVORS
from fleetqueue.api.objects import Json, annotations_of, dig, join_key, key_of, namespace_of
from fleetqueue.api.resources import LOCAL_QUEUE, WORKLOAD_PRIORITY_CLASS
from fleetqueue.api.view import RUN, WORKER, RunState
from fleetqueue.cli.fleet.session import Failure, Session, checked_name, split_job
from fleetqueue.cli.fleet.submit.image_job import GPU
from fleetqueue.integrations.batch import BatchJob
from fleetqueue.integrations.job import Job
from fleetqueue.kube.client import ApiError
from fleetqueue.nodes import gpus
from fleetqueue.workload import predecessors
from fleetqueue.workload.from_job import MAX_INT32


def seconds(flag: str, text: str) -> int:
    try:
        amount = math.ceil(times.parse_duration(text))
    except ValueError as error:
        raise Failure(f"{flag}: {error}") from None
    if not 0 < amount <= MAX_INT32:
        raise Failure(f"{flag}: {text} is not between 1s and 68 years; leave it out for no limit")
    return amount


async def labels(
    session: Session, label: Sequence[str], priority: str | None, time: str | None
) -> dict[str, str]:
    found = {}
    for text in label:
        key, equals, found[key] = text.partition("=")
        if not (key and equals):
            raise Failure(f"--label: {text!r} is not KEY=VALUE; give the flag once for each label")
    if time is not None:
        found[names.MAX_EXECUTION_LABEL] = str(seconds("--time", time))
    if priority is not None:
        found[names.PRIORITY_CLASS_LABEL] = priority
        with suppress(ApiError):  # not everyone may list them
            known = list(map(key_of, await session.items(WORKLOAD_PRIORITY_CLASS)))
            if priority not in known:
                raise _unknown("--priority", f'WorkloadPriorityClass "{priority}"', known)
    return found


async def on_clusters(session: Session, given: Sequence[str]) -> dict[str, str]:
    if not (wanted := [checked_name("--cluster", name) for name in _each(given)]):
        return {}
    with suppress(ApiError):  # likewise, and the view may be off
        known = list(
            map(key_of, (await session.client.request("GET", WORKER.collection()))["items"])
        )
        for name in (name for name in wanted if name not in known):
            raise _unknown("--cluster", f'worker "{name}"', known)
    return {names.CLUSTERS_ANNOTATION: f"{names.NAME_LABEL} in ({','.join(wanted)})"}


async def after(session: Session, namespace: str, given: Sequence[str]) -> list[str]:
    references = [r for job in _each(given) for r in await _predecessors(session, namespace, job)]
    return list(dict.fromkeys(references))


async def queue(session: Session, namespace: str, wanted: str | None) -> str:
    try:
        known = [queue["metadata"]["name"] for queue in await session.items(LOCAL_QUEUE, namespace)]
    except ApiError as error:
        if error.code == 403 and wanted:
            return wanted
        raise
    chosen = wanted or (known[0] if len(known) == 1 else "default")
    if chosen in known:
        return chosen
    missing = f'no LocalQueue "{wanted}"' if wanted else f"{len(known)} LocalQueues"
    remedy = f"use --queue with one of {', '.join(known)}" if known else "choose another with -n"
    raise Failure(f'Namespace "{namespace}" has {missing}; {remedy}')


async def with_gpus_of_queue(session: Session, job: Job) -> Job:
    """Check the flavor that `--gpus` named, and ask for its vendor's GPUs."""
    wanted, queue = annotations_of(job.obj).get(names.FLAVOR_ANNOTATION), None
    if wanted:
        with suppress(ApiError):
            key = join_key(namespace_of(job.obj), job.queue_name)
            queue = await session.client.get(LOCAL_QUEUE, key)
    offered = {
        flavor["name"]: gpus.among(each["name"] for each in flavor["resources"])
        for flavor in dig(queue, "status", "flavorsReservation") or ()
    }
    may_be_unlisted = wanted not in offered and len(offered) >= MAX_LISTED_FLAVORS
    if not (wanted and offered) or may_be_unlisted:
        return job
    if not offered.get(wanted):
        known = [name for name in offered if offered[name]]
        remedy = f"use one of {', '.join(known)}" if known else "choose another with --queue"
        raise Failure(f'--gpus: queue "{job.queue_name}" has no "{wanted}" GPUs; {remedy}')
    if GPU not in offered[wanted]:
        job = job.copy()
        limits = job.obj["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]
        limits[offered[wanted][0]] = limits.pop(GPU)
    return job


async def _predecessors(session: Session, namespace: str, job: str) -> list[str]:
    """One job, or those of an array. The operator would say much the same, but only later."""
    kind, name = split_job(job)
    found = await _batch_jobs(session, namespace, kind, name) if kind in ("", "job") else {}
    found = found or await _other_job(session, namespace, kind, name)
    if not found:
        raise Failure(
            f'--after: there is no job or array "{job}" in namespace "{namespace}"; '
            "submit it first or, if it has succeeded and been deleted, leave it out"
        )
    if failed := [reference for reference in found if found[reference]]:
        named = predecessors.in_words(failed)
        raise Failure(f"--after: {named} failed; `fleetqueue rerun` that, and name the new job")
    return list(found)


async def _batch_jobs(session: Session, namespace: str, kind: str, name: str) -> dict[str, bool]:
    """The reference to each, and whether it has failed."""
    if obj := await session.client.get(BatchJob.resource, join_key(namespace, name)):
        return {join_key(kind, name): _has_failed(obj)}
    if len(name) > names.MAX_LABEL_VALUE:
        return {}
    selector = f"{names.ARRAY_LABEL}={name}"
    members = await session.items(BatchJob.resource, namespace, labelSelector=selector)
    # Of a member that was run again, the latest run counts.
    members.sort(key=lambda obj: obj["metadata"]["creationTimestamp"])
    latest = {
        annotations_of(obj).get(names.RERUN_ANNOTATION, obj["metadata"]["name"]): obj
        for obj in members
    }
    return {obj["metadata"]["name"]: _has_failed(obj) for obj in latest.values()}


async def _other_job(session: Session, namespace: str, kind: str, name: str) -> dict[str, bool]:
    reference = join_key(kind, name)
    try:
        listed = await session.items(RUN, namespace, fieldSelector=f"spec.job.name={name}")
    except (ApiError, Failure):
        return {reference: False}  # without the view, only the operator can tell
    meant = [run for run in listed if kind in ("", run["spec"]["job"]["kind"].lower())]
    newest = max(meant, key=lambda run: run["metadata"]["creationTimestamp"], default=None)
    return {reference: newest["status"]["state"] == RunState.FAILED} if newest else {}


def _has_failed(obj: Json) -> bool:
    outcome = BatchJob().outcome(obj)
    return outcome is not None and not outcome.succeeded


def _each(given: Sequence[str]) -> list[str]:
    """A flag may be repeated, or hold a list. An unset shell variable must not pass for none."""
    return [word for text in given for word in text.replace(",", " ").split() or [""]]


def _unknown(flag: str, what: str, known: Sequence[str]) -> Failure:
    remedy = f"use one of {', '.join(known)}" if known else "leave the flag out"
    return Failure(f"{flag}: there is no {what}; {remedy}")
