"""Lists the pods that are a job's own, on this cluster or a worker."""

from fleetqueue.api.objects import Json, controller_of, dig, join_key, namespace_of
from fleetqueue.api.resources import POD
from fleetqueue.clusters.job_cache import MAX_ANCESTORS, JobCache
from fleetqueue.integrations import serving
from fleetqueue.integrations.job import Job
from fleetqueue.kube.client import ApiError, Client

_WRAPPED = (serving.Deployment.resource, serving.REPLICA_SET, serving.StatefulSet.resource)


async def pods_of(client: Client, job: Job, jobs: JobCache) -> list[Json]:
    """They are told by their owner's UID. Anyone can copy labels, so those only narrow."""
    ours = {part["metadata"]["uid"]: True for part in job.parts}
    refusals: list[ApiError] = []

    async def descends(obj: Json, depth: int = 0) -> bool:
        """True if the job owns the object, directly or through jobs and Deployments."""
        if (owner := controller_of(obj)) is None or depth >= MAX_ANCESTORS:
            return False
        if owner["uid"] not in ours:
            try:
                found = await _owner_of(client, obj, owner, jobs)
            except ApiError as error:
                if error.code != 403:
                    raise
                found = None
                refusals.append(error)
            ours[owner["uid"]] = found is not None and await descends(found, depth + 1)
        return ours[owner["uid"]]

    listed: dict[str, Json] = {}
    for labels in job.kind.pod_selectors(job.obj):
        selector = {"labelSelector": ",".join(f"{k}={v}" for k, v in labels.items())}
        page = await client.request("GET", POD.collection(namespace_of(job.obj)), selector)
        # A list leaves the kind out.
        listed |= {pod["metadata"]["uid"]: pod | {"kind": POD.kind} for pod in page["items"]}
    own = [pod for uid, pod in listed.items() if uid in ours or await descends(pod)]
    if refusals and not own:
        raise refusals[0]
    return own


async def _owner_of(client: Client, obj: Json, owner: Json, jobs: JobCache) -> Json | None:
    parent = jobs.parent_of(obj)
    wrapped = next((resource for resource in _WRAPPED if resource.describes(owner)), None)
    if (resource := parent[0].kind.resource if parent else wrapped) is None:
        return None
    found = await client.get(resource, join_key(namespace_of(obj), owner["name"]))
    return found if dig(found, "metadata", "uid") == owner["uid"] else None
