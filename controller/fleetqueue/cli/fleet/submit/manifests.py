"""The jobs in a file, as people write them or as `kubectl get -o yaml` prints them."""

import re
from collections.abc import Iterator
from contextlib import suppress

import click

from fleetqueue.api import names
from fleetqueue.api.documents import BadDocument, read_all
from fleetqueue.api.objects import Json, Resource, annotations_of, dig, labels_of, put
from fleetqueue.api.resources import WORKLOAD
from fleetqueue.cli.fleet import kinds
from fleetqueue.cli.fleet.session import Failure, Session
from fleetqueue.integrations import own_service, registry, templates
from fleetqueue.integrations.batch import BatchJob
from fleetqueue.integrations.external import External
from fleetqueue.integrations.job import Job
from fleetqueue.kube.client import ApiError
from fleetqueue.workload.model import Workload

_GROUP_VERSION = re.compile(r"[a-z0-9][-a-z0-9.]*/[a-z0-9]+")
_WRITTEN_METADATA = ("name", "generateName", "namespace", "labels", "annotations")
_NO_JOB = "is not a Job or another kind of job; create it with kubectl"


def read(path: str) -> list[Job]:
    try:
        with click.open_file(path, "rb") as file:
            documents = read_all(file.read())
    except OSError as error:
        raise Failure(f"Cannot read {path}: {error.strerror}") from None
    except BadDocument as error:
        raise Failure(f"{path}: {error}") from None
    if not (jobs := list(_jobs_in(documents, path))):
        raise Failure(f"{path} is empty; put a Job in it")
    return jobs


def as_job(document: object, place: str) -> Job:
    if not isinstance(document, dict):
        raise Failure(f"{place} {_NO_JOB}")
    name, version = str(document.get("kind")), document.get("apiVersion")
    for meant in kinds.BUILT_IN:
        is_alike = name.lower() in (meant.kind.lower(), meant.plural) and name != meant.kind
        if is_alike and version in (None, meant.api_version):
            raise Failure(f'{place}: there is no kind "{name}"; write "kind: {meant.kind}"')
    known = (k for k in registry.ALL if k.resource.kind == name)
    kind = next((k for k in known if version in (None, k.resource.api_version)), None)
    if kind is None and not _GROUP_VERSION.fullmatch(str(version)):
        raise Failure(f"{place} {_NO_JOB}")
    metadata = document.get("metadata")
    maps = (dig(metadata, field) or {} for field in ("labels", "annotations"))
    if not (isinstance(metadata, dict) and all(isinstance(each, dict) for each in maps)):
        raise Failure(f"{place}: metadata, and its labels and annotations, must be mappings")
    # Nothing is known here of the fields of any other kind. Its plural is asked for later.
    return Job(kind or External(Resource(str(version), name, "")), document)


def was_stored(job: Job) -> bool:
    return all(job.obj["metadata"].get(field) for field in ("name", "uid"))


async def workload_of(session: Session, stored: Job) -> Workload | None:
    with suppress(ApiError):  # not everyone may read Workloads
        found = await session.client.get(WORKLOAD, stored.workload_key)
        if found and Workload(found).owner_uid == stored.uid:
            return Workload(found)
    return None


def as_written(stored: Job, workload: Workload | None) -> Job:
    """The job without what the API server, its controller and its admission have added."""
    job = stored
    if not (stored.kind.is_external or stored.is_plain_pods):
        try:
            job = _without_admission(stored, workload)
        except (LookupError, TypeError, AttributeError):
            raise Failure(f"The {stored.obj['kind']} lacks a part of its spec; add that") from None
    metadata = {k: v for k, v in job.obj["metadata"].items() if k in _WRITTEN_METADATA}
    kept = {k: v for k, v in annotations_of(job.obj).items() if k != names.LAST_APPLIED_ANNOTATION}
    put(metadata, "annotations", kept)
    rest = {field: value for field, value in job.obj.items() if field != "status"}
    return Job(job.kind, rest | {"metadata": metadata})


def _without_admission(stored: Job, workload: Workload | None) -> Job:
    job = (templates.restored(stored, workload) if stored.prepared else stored).portable()
    if BatchJob.resource.describes(job.obj) and not job.obj["spec"].get("manualSelector"):
        labels_of(job.obj["spec"]["template"]).pop(own_service.JOB_NAME_LABEL, None)
    # These two are left out for a worker, and are the user's own.
    policy: Json = dig(stored.obj, *stored.kind.run_policy) or {}
    if "ttlSecondsAfterFinished" in policy:
        job = job.with_run_policy(ttlSecondsAfterFinished=policy["ttlSecondsAfterFinished"])
    if not (stored.delegated or stored.has_default_controller):
        job = job.with_run_policy(managedBy=stored.managed_by)
    return job


def _jobs_in(documents: list[object], path: str) -> Iterator[Job]:
    for number, document in enumerate(documents, 1):
        place, items = f"{path}, document {number}", dig(document, "items")
        if dig(document, "kind") == "List" and isinstance(items, list):
            yield from (as_job(item, f"{place}, item {n}") for n, item in enumerate(items, 1))
        else:
            yield as_job(document, place)
