"""Names jobs, gives them their queue, and creates them: all of them or, after a refusal, none."""

import asyncio
import secrets
from collections.abc import Sequence
from typing import Any

import click

from fleetqueue.api import names
from fleetqueue.api.objects import Json, annotations_of, labels_of, namespace_of, put
from fleetqueue.cli.fleet import kinds, printing, start, waiting
from fleetqueue.cli.fleet.session import Failure, Session, checked_name, explain
from fleetqueue.cli.fleet.submit import image_job, manifests, queueing, ranks
from fleetqueue.cli.fleet.waiting import title
from fleetqueue.integrations import serving
from fleetqueue.integrations.external import External
from fleetqueue.integrations.job import Job
from fleetqueue.kube.client import ApiError, KubeError
from fleetqueue.workload import predecessors

MAX_WAITS = 20_000  # jobs times their predecessors
_NAME_LETTERS = "bcdfghjklmnpqrstvwxz2456789"


def gather(file: str | None, words: Sequence[str], job_flags: image_job.JobFlags) -> list[Job]:
    if job_flags.image and not file:
        return [job_flags.job(words)]
    if job_flags.script and not job_flags.image:
        raise Failure("--script needs an --image to run in")
    paths = [file, *words] if file else words
    if len(paths) != 1 or job_flags.image:
        raise Failure("Give one file, or --image IMAGE -- COMMAND")
    if job_flags.given:
        raise Failure(f"{', '.join(job_flags.given)} cannot change a file's job; edit the file")
    return manifests.read(paths[0])


async def submit(
    session: Session, given: Sequence[Job], job_flags: image_job.JobFlags, **flags: Any
) -> None:
    if flags["name"] and len(given) > 1:
        raise Failure(f"--name fits one job, and the file has {len(given)}; leave it out")
    if flags["timeout"] is not None and not flags["wait"]:
        raise Failure("--timeout limits --wait; to limit the job, use --time")
    limit = None if flags["timeout"] is None else queueing.seconds("--timeout", flags["timeout"])
    if flags["wait"]:
        waiting.check_can_wait(given)
    labels = await queueing.labels(session, flags["label"], flags["priority"], flags["time"])
    annotations = await queueing.on_clusters(session, flags["cluster"])
    jobs = [await prepare(session, job, flags["name"], flags["queue"], labels) for job in given]
    if job_flags.gpus:
        jobs = [await queueing.with_gpus_of_queue(session, job) for job in jobs]
    after = await queueing.after(session, namespace_of(jobs[0].obj), flags["after"])
    if job_flags.array:
        jobs = image_job.as_array(jobs[0], job_flags.array)
    if len(jobs) * len(after) > MAX_WAITS:
        raise Failure("--after: too many jobs would wait for too many; put one job between them")
    for job in jobs:
        own = annotations_of(job.obj) | annotations
        put(job.obj["metadata"], "annotations", own | predecessors.with_more(own, after))
    jobs = [ranks.with_subdomain(job, _suffix()) for job in jobs]
    dry_run, needs_workers = flags["dry_run"], bool(flags["cluster"])
    created = await create(session, jobs, dry_run=dry_run, needs_workers=needs_workers)
    _report(created, flags["output"], dry_run=dry_run)
    if dry_run and not flags["output"]:
        await start.before_submitting(session, created)
    if flags["wait"] and not dry_run:
        await waiting.wait(session, created, limit)


async def prepare(
    session: Session, job: Job, name: str | None, queue: str | None, labels: dict[str, str]
) -> Job:
    named = job.obj["metadata"].get("namespace") or session.namespace
    namespace = checked_name("metadata.namespace", str(named))
    if session.target.namespace not in (None, namespace):
        raise Failure(f'The file names namespace "{namespace}"; leave out -n, or change the file')
    if manifests.was_stored(job):
        job = manifests.as_written(job, await manifests.workload_of(session, job))
    metadata, labels = job.obj["metadata"], labels_of(job.obj) | labels
    wanted = queue or labels.get(names.QUEUE_LABEL)
    labels[names.QUEUE_LABEL] = await queueing.queue(session, namespace, wanted)
    # Made here, so that a request that is repeated cannot submit the job twice.
    made_up = str(metadata.get("generateName") or "job-")[:58] + _suffix()
    name = name or metadata.get("name") or made_up
    own = {"name": name, "namespace": namespace, "labels": labels}
    kind = External(await kinds.resource_of(session, job.obj)) if job.kind.is_external else job.kind
    return Job(kind, job.obj | {"metadata": metadata | own})


async def create(
    session: Session, jobs: Sequence[Job], *, dry_run: bool, needs_workers: bool = False
) -> list[Job]:
    # A fault in a later job must not leave earlier ones submitted.
    if dry_run or needs_workers or len(jobs) > 1 or jobs[0].kind.is_external:
        tries = (_try(session, job, needs_workers=needs_workers) for job in jobs)
        tried = await asyncio.gather(*tries, return_exceptions=True)
        for fault in (each for each in tried if isinstance(each, BaseException)):
            raise fault
        if dry_run:
            return [each for each in tried if isinstance(each, Job)]
    created: list[Job] = []
    for job in jobs:
        try:
            created.append(await _post(session, job))
        except (KubeError, Failure) as error:
            if not created:
                raise
            cause = explain(error, session.context) if isinstance(error, KubeError) else error
            done = f"{len(created)} of {len(jobs)} jobs were submitted, up to {title(created[-1])}"
            raise Failure(f"{done}; then: {cause}") from None
    return created


async def _try(session: Session, job: Job, *, needs_workers: bool) -> Job:
    stored = await _post(session, job, dryRun="All")
    if job.kind.is_external and not _would_be_queued(job.obj, stored.obj):
        raise Failure(
            f"{title(job)} would not be queued: its kind is not enabled here, or its "
            "namespace is not managed; ask an administrator, or create it with kubectl"
        )
    if needs_workers and not (job.kind.is_external or job.is_plain_pods or stored.delegated):
        raise Failure(f'--cluster: queue "{job.queue_name}" has no workers; leave the flag out')
    return stored


async def _post(session: Session, job: Job, **params: str) -> Job:
    path = job.kind.resource.collection(namespace_of(job.obj))
    try:
        params["fieldValidation"] = "Strict"
        return Job(job.kind, await session.client.request("POST", path, params, body=job.obj))
    except TypeError:
        raise Failure(f"{title(job)} holds a key that is not text; quote it") from None
    except ApiError as error:
        if error.code == 409:
            raise Failure(f"{title(job)} exists; choose another --name, or delete it") from None
        raise session.absence(job.kind.resource, error) or error from None


def _would_be_queued(given: Json, stored: Json) -> bool:
    """True if the webhook has left its mark."""
    for kind in serving.ALL:
        if kind.resource.describes(stored):
            return kind.is_marked(stored)
    before, after = (annotations_of(o).get(names.SUBMISSION_ANNOTATION) for o in (given, stored))
    return before != after


def _report(jobs: Sequence[Job], output: str | None, *, dry_run: bool) -> None:
    if output in ("json", "yaml"):
        objects = [job.obj for job in jobs]
        printing.document(objects[0] if len(jobs) == 1 else printing.as_list(objects), output)
        return
    for job in jobs:
        done = f" {'would be ' * dry_run}submitted to queue {job.queue_name}"
        click.echo(title(job) if output == "name" else title(job) + done)


def _suffix() -> str:
    return "".join(secrets.choice(_NAME_LETTERS) for _ in range(5))
