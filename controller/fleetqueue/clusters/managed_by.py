"""Whether this cluster keeps a job's `managedBy`. If not, that kind cannot go to a worker."""

from fleetqueue.api import names
from fleetqueue.api.objects import Json, Resource, dig, join_key
from fleetqueue.integrations.job import Integration
from fleetqueue.kube.client import ApiError, Client

FIRST_VERSION = 1, 32
"""In which the feature gate JobManagedBy is on by default."""
_NO_FIELD_IN_JOBS = (
    "the API server drops a Job's spec.managedBy, so no Job can go to a worker; "
    "a manager needs Kubernetes 1.32 or later, or the feature gate JobManagedBy"
)


async def problem(client: Client, kind: Integration, namespace: str | None = None) -> str | None:
    """`namespace`, in which nothing may be queued, is for a caller that may create Jobs."""
    if kind.resource.group == "batch":
        kept = _is_kept_in_jobs(client, kind, namespace) if namespace else _is_recent(client)
        return None if await kept else _NO_FIELD_IN_JOBS
    if not (kind.resource.group and kind.supports_multikueue):
        return None
    if await keeps(client, kind, path := (*kind.run_policy, "managedBy")):
        return None
    name = kind.resource.kind
    return (
        f"the {name} CRD has no {'.'.join(path)}, so no {name} can go to a worker; "
        "upgrade it and its controller"
    )


async def keeps(client: Client, kind: Integration, path: tuple[str, ...]) -> bool:
    """False only if the kind's CRD is installed, and would drop that field."""
    schema = await schema_of(client, kind.resource)
    return schema is None or _keeps(schema, path)


async def _is_kept_in_jobs(client: Client, kind: Integration, namespace: str) -> bool:
    """The field is in the schema even where its gate is off, so only a dry run tells for sure."""
    pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "none"}]}
    spec = {"suspend": True, "managedBy": names.MULTIKUEUE_CONTROLLER, "template": {"spec": pod}}
    job = kind.resource.new(join_key(namespace, "fleetqueue-dry-run"), spec=spec)
    try:
        return "managedBy" in (await client.create(kind.resource, job, dry_run=True))["spec"]
    except ApiError:  # a policy of this cluster's refuses such a Job
        return await _is_recent(client)


async def _is_recent(client: Client) -> bool:
    served = await client.request("GET", "/version")
    major, minor = (
        served.get(f"emulation{part}") or served[part.lower()] for part in ("Major", "Minor")
    )
    return (int(major), int(minor.rstrip("+"))) >= FIRST_VERSION  # as in EKS's "31+"


async def schema_of(client: Client, resource: Resource) -> Json | None:
    """From OpenAPI, which needs no right on CRDs. None if the kind is not installed."""
    try:
        document = await client.request("GET", f"/openapi/v3{resource.root}")
    except ApiError as error:
        if error.code != 404:
            raise
        return None
    wanted = {"group": resource.group, "version": resource.version, "kind": resource.kind}
    schemas = (dig(document, "components", "schemas") or {}).values()
    return next(
        (s for s in schemas if wanted in s.get("x-kubernetes-group-version-kind", ())), None
    )


def _keeps(schema: Json, path: tuple[str, ...]) -> bool:
    if path and (inner := dig(schema, "properties", path[0])):
        return _keeps(inner, path[1:])
    return not path or bool(schema.get("x-kubernetes-preserve-unknown-fields"))
