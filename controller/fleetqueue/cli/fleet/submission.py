"""`submit`: jobs from a file, or one from an image and a command."""

import asyncio
import re
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import click

from fleetqueue.api import names, quantity
from fleetqueue.api.conditions import EVICTED, FINISHED
from fleetqueue.api.documents import BadDocument, read_all
from fleetqueue.api.objects import (
    Json,
    Resource,
    annotations_of,
    dig,
    key_of,
    labels_of,
    namespace_of,
)
from fleetqueue.api.resources import LOCAL_QUEUE, WORKLOAD, WORKLOAD_PRIORITY_CLASS
from fleetqueue.api.view import FINAL_STATES, RUN
from fleetqueue.cli.fleet import kinds, printing, why
from fleetqueue.cli.fleet.session import RETRY_SECONDS, Failure, Session, checked_name
from fleetqueue.integrations import registry, serving
from fleetqueue.integrations.batch import BatchJob
from fleetqueue.integrations.external import External
from fleetqueue.integrations.job import Job, Outcome
from fleetqueue.kube.client import ApiError, KubeError
from fleetqueue.workload.model import Workload

GPU = "nvidia.com/gpu"
_GROUP_VERSION = re.compile(r"[a-z0-9][-a-z0-9.]*/[a-z0-9]+")
_NAME_LETTERS = "bcdfghjklmnpqrstvwxz2456789"


@dataclass(frozen=True)
class JobFlags:
    """The flags that describe a job without a file."""

    image: str | None
    pods: int | None
    gpus: int | None
    cpu: str | None
    memory: str | None

    def job(self, command: Sequence[str]) -> Job:
        requests = {name: amount for name in ("cpu", "memory") if (amount := getattr(self, name))}
        for name, amount in requests.items():
            try:
                quantity.parse(amount)
            except ValueError as error:
                raise Failure(f"--{name}: {error}") from None
        resources = {"requests": requests, "limits": {GPU: str(self.gpus)} if self.gpus else {}}
        # Kubernetes expands $(NAME) in a command, and turns $$ into $.
        words = [
            word.replace("$", "$$") if "$(" in word or "$$" in word else word for word in command
        ]
        container = {"name": "main", "image": self.image, "command": words, "resources": resources}
        spec: Json = {"template": {"spec": {"restartPolicy": "Never", "containers": [container]}}}
        spec |= {"parallelism": self.pods or 1, "completions": self.pods or 1, "backoffLimit": 0}
        if (self.pods or 1) > 1:
            spec["completionMode"] = "Indexed"
        typed = {"apiVersion": BatchJob.resource.api_version, "kind": BatchJob.resource.kind}
        return Job(BatchJob(), {**typed, "metadata": {"generateName": "job-"}, "spec": spec})


def gather(file: str | None, words: Sequence[str], job_flags: JobFlags) -> list[Job]:
    if job_flags.image and not file:
        return [job_flags.job(words)]
    paths = [file, *words] if file else words
    if len(paths) != 1 or job_flags.image:
        raise Failure("Give one file, or --image IMAGE -- COMMAND")
    if flags := [f"--{flag}" for flag, value in vars(job_flags).items() if value is not None]:
        raise Failure(f"{', '.join(flags)} cannot change a file's job; edit the file")
    return _read(paths[0])


def _read(path: str) -> list[Job]:
    try:
        with click.open_file(path, "rb") as file:
            documents = read_all(file.read())
    except OSError as error:
        raise Failure(f"Cannot read {path}: {error.strerror}") from None
    except BadDocument as error:
        raise Failure(f"{path}: {error}") from None
    if not documents:
        raise Failure(f"{path} is empty; put a Job in it")
    return [_as_job(document, f"{path}, document {n}") for n, document in enumerate(documents, 1)]


def _as_job(document: object, place: str) -> Job:
    if not isinstance(document, dict):
        raise Failure(f"{place} is not a Job or another kind of job; create it with kubectl")
    name, version = str(document.get("kind")), document.get("apiVersion")
    known = (k for k in registry.ALL if k.resource.kind == name)
    kind = next((k for k in known if version in (None, k.resource.api_version)), None)
    if kind is None and not _GROUP_VERSION.fullmatch(str(version)):
        raise Failure(f"{place} is not a Job or another kind of job; create it with kubectl")
    metadata = document.get("metadata")
    if not (isinstance(metadata, dict) and isinstance(metadata.get("labels") or {}, dict)):
        raise Failure(f"{place}: metadata and its labels must be mappings")
    # Nothing is known here of the fields of any other kind. `prepare` asks for its plural.
    return Job(kind or External(Resource(str(version), name, "")), document)


async def priority_labels(session: Session, name: str | None) -> dict[str, str]:
    """Check that the class exists, or the job would wait for it, and return its label."""
    if name is None:
        return {}
    with suppress(ApiError):  # not everyone may list them
        known = list(map(key_of, await session.items(WORKLOAD_PRIORITY_CLASS)))
        if name not in known:
            remedy = f"use one of {', '.join(known)}" if known else "leave the flag out"
            raise Failure(f'--priority: there is no WorkloadPriorityClass "{name}"; {remedy}')
    return {names.PRIORITY_CLASS_LABEL: name}


async def prepare(
    session: Session, job: Job, name: str | None, queue: str | None, labels: dict[str, str]
) -> Job:
    metadata = job.obj["metadata"]
    namespace = checked_name(
        "metadata.namespace", str(metadata.get("namespace") or session.namespace)
    )
    if session.target.namespace not in (None, namespace):
        raise Failure(f'The file names namespace "{namespace}"; leave out -n, or change the file')
    # Made here, so that a request that is repeated cannot submit the job twice.
    suffix = "".join(secrets.choice(_NAME_LETTERS) for _ in range(5))
    made_up = str(metadata.get("generateName") or "job-")[:58] + suffix
    labels = labels_of(job.obj) | labels
    labels[names.QUEUE_LABEL] = await _queue(
        session, namespace, queue or labels.get(names.QUEUE_LABEL)
    )
    own = {
        "name": name or metadata.get("name") or made_up,
        "namespace": namespace,
        "labels": labels,
    }
    kind = External(await kinds.resource_of(session, job.obj)) if job.kind.is_external else job.kind
    return Job(kind, job.obj | {"metadata": metadata | own})


async def _queue(session: Session, namespace: str, wanted: str | None) -> str:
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


async def create(session: Session, jobs: Sequence[Job], *, dry_run: bool) -> list[Job]:
    async def post(job: Job, **params: str) -> Job:
        path = job.kind.resource.collection(namespace_of(job.obj))
        try:
            params["fieldValidation"] = "Strict"
            return Job(job.kind, await session.client.request("POST", path, params, body=job.obj))
        except TypeError:
            raise Failure(f"{_title(job)} holds a key that is not text; quote it") from None
        except ApiError as error:
            if error.code == 409:
                raise Failure(
                    f"{_title(job)} exists; choose another --name, or delete it"
                ) from None
            raise session.absence(job.kind.resource, error) or error from None

    # A fault in a later job must not leave earlier ones submitted.
    if dry_run or len(jobs) > 1 or jobs[0].kind.is_external:
        tried = [await post(job, dryRun="All") for job in jobs]
        for given, stored in zip(jobs, tried, strict=True):
            if given.kind.is_external and not _would_be_queued(given.obj, stored.obj):
                raise Failure(
                    f"{_title(given)} would not be queued: its kind is not enabled here, or its "
                    "namespace is not managed; ask an administrator, or create it with kubectl"
                )
        if dry_run:
            return tried
    return [await post(job) for job in jobs]


def _would_be_queued(given: Json, stored: Json) -> bool:
    """True if the webhook has left its mark."""
    for kind in serving.ALL:
        if kind.resource.describes(stored):
            return kind.is_marked(stored)
    before, after = (annotations_of(o).get(names.SUBMISSION_ANNOTATION) for o in (given, stored))
    return before != after


def check_can_wait(jobs: Sequence[Job]) -> None:
    for job in (job for job in jobs if kinds.is_serving(job.obj)):
        raise Failure(f"--wait: a {job.obj['kind']} never finishes; use `kubectl rollout status`")


def report(jobs: Sequence[Job], output: str | None, *, dry_run: bool) -> None:
    if output in ("json", "yaml"):
        objects = [job.obj for job in jobs]
        printing.document(objects[0] if len(jobs) == 1 else printing.as_list(objects), output)
        return
    for job in jobs:
        done = f" {'would be ' * dry_run}submitted to queue {job.queue_name}"
        click.echo(_title(job) if output == "name" else _title(job) + done)


async def wait(session: Session, jobs: Sequence[Job]) -> None:
    narrators = [asyncio.create_task(_narrate(session, job)) for job in jobs]
    try:
        failures = await asyncio.gather(*(_end_of(session, job) for job in jobs))
    finally:
        for narrator in narrators:
            narrator.cancel()
    if any(failures):
        raise Failure("; ".join(filter(None, failures)))


async def _end_of(session: Session, job: Job) -> str | None:
    ends = [asyncio.create_task(end(session, job)) for end in (_failure_of, _end_of_workload)]
    try:
        return await next(asyncio.as_completed(ends))
    finally:
        for end in ends:
            end.cancel()


async def _end_of_workload(session: Session, job: Job) -> str | None:
    """Wait for a limit or a check to stop the job for good, or for a result that it cannot show."""
    while True:
        with suppress(ApiError):  # not everyone may read Workloads
            async for obj in session.states(WORKLOAD, job.workload_key):
                workload = Workload(obj)
                end = workload.true_state(FINISHED)
                if end and job.kind.is_external and end.reason in ("Succeeded", "Failed"):
                    return _failure(job, Outcome(end.reason == "Succeeded", end.message))
                cause = workload.true_state(EVICTED)
                if cause and cause.reason.startswith("DeactivatedDueTo") and not workload.is_active:
                    return f"{_title(job)} was stopped: {cause.message}"
        await asyncio.sleep(RETRY_SECONDS)


async def _failure_of(session: Session, job: Job) -> str | None:
    """Wait for the job to end. Its run is no use here, as that may go at once."""
    async for obj in session.states(job.kind.resource, key_of(job.obj)):
        if dig(obj, "metadata", "uid") != job.obj["metadata"]["uid"]:
            break
        if outcome := Job.of(job.kind, obj).outcome:
            return _failure(job, outcome)
    return f"{_title(job)} was deleted before it finished"


def _failure(job: Job, outcome: Outcome) -> str | None:
    if not outcome.succeeded:
        return f"{_title(job)} failed: {outcome.message}"
    printing.note(f"{job.obj['metadata']['name']}: Succeeded")
    return None


async def _narrate(session: Session, job: Job) -> None:
    said = ""
    with suppress(KubeError):  # the result does not depend on the view
        while True:
            async for run in session.states(RUN, job.workload_key):
                if run["status"]["state"] not in FINAL_STATES and said != why.progress(run):
                    printing.note(said := why.progress(run))
            await asyncio.sleep(0.25)  # it has no Workload yet


def _title(job: Job) -> str:
    return f"{job.kind.resource.kind.lower()}/{job.obj['metadata']['name']}"
