"""`submit`: jobs from a file, or one from an image and a command."""

import asyncio
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import click

from fleetqueue.api import names, quantity
from fleetqueue.api.conditions import EVICTED
from fleetqueue.api.documents import BadDocument, read_all
from fleetqueue.api.objects import Json, dig, key_of, labels_of, namespace_of
from fleetqueue.api.resources import LOCAL_QUEUE, WORKLOAD, WORKLOAD_PRIORITY_CLASS
from fleetqueue.api.view import FINAL_STATES, RUN
from fleetqueue.cli.fleet import printing, why
from fleetqueue.cli.fleet.session import RETRY_SECONDS, Failure, Session, checked_name
from fleetqueue.integrations import registry
from fleetqueue.integrations.batch import BatchJob
from fleetqueue.integrations.job import Job
from fleetqueue.kube.client import ApiError, KubeError
from fleetqueue.workload.model import Workload

GPU = "nvidia.com/gpu"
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
    for kind in registry.ALL:
        resource = kind.resource
        if isinstance(document, dict) and document.get("kind") == resource.kind:
            metadata = document.get("metadata")
            if not (isinstance(metadata, dict) and isinstance(metadata.get("labels") or {}, dict)):
                raise Failure(f"{place}: metadata and its labels must be mappings")
            return Job(kind, document)
    raise Failure(f"{place} is not a Job or another built-in kind of job; create it with kubectl")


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
    return Job(job.kind, job.obj | {"metadata": metadata | own})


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

    if dry_run or len(jobs) > 1:  # a fault in a later job must not leave earlier ones submitted
        tried = [await post(job, dryRun="All") for job in jobs]
        if dry_run:
            return tried
    return [await post(job) for job in jobs]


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
    ends = [asyncio.create_task(end(session, job)) for end in (_failure_of, _deactivation_of)]
    try:
        return await next(asyncio.as_completed(ends))
    finally:
        for end in ends:
            end.cancel()


async def _deactivation_of(session: Session, job: Job) -> str:
    """Wait for a limit or a check to stop the job for good. It then never has a result."""
    while True:
        with suppress(ApiError):  # not everyone may read Workloads
            async for obj in session.states(WORKLOAD, job.workload_key):
                workload = Workload(obj)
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
            if not outcome.succeeded:
                return f"{_title(job)} failed: {outcome.message}"
            printing.note(f"{obj['metadata']['name']}: Succeeded")
            return None
    return f"{_title(job)} was deleted before it finished"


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
