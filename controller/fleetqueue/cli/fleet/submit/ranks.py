"""`--pods`: each pod's rank, and the name of the Service through which it finds the first pod."""

from fleetqueue.api.names import OWN_SERVICE_ANNOTATION
from fleetqueue.api.objects import Json, annotations_of, dig
from fleetqueue.integrations import own_service
from fleetqueue.integrations.job import Job

PORT = "29500"
_INDEX = "metadata.annotations['batch.kubernetes.io/job-completion-index']"
_LONGEST_STEM = 57


def add_to(job: Json) -> None:
    """The variables have PyTorch's names. Those that the user has set stay."""
    spec = job["spec"]
    rank: Json = {"value": "0"}
    if spec["completions"] > 1:
        spec["completionMode"] = "Indexed"
        job["metadata"]["annotations"] = annotations_of(job) | {OWN_SERVICE_ANNOTATION: "true"}
        rank = {"valueFrom": {"fieldRef": {"fieldPath": _INDEX}}}
    ours = {
        "RANK": rank,
        "WORLD_SIZE": {"value": str(spec["completions"])},
        "MASTER_ADDR": {"value": "" if spec["completions"] > 1 else "localhost"},
        "MASTER_PORT": {"value": PORT},
    }
    [container] = spec["template"]["spec"]["containers"]
    listed = [*({"name": k, **v} for k, v in ours.items()), *container.get("env", ())]
    container["env"] = list({each["name"]: each for each in listed}.values())


def with_subdomain(job: Job, suffix: str) -> Job:
    """`job` has its name. The suffix keeps its Service apart from any that is there already."""
    has_pod = isinstance(dig(job.obj, "spec", "template", "spec", "containers"), list)
    if not (has_pod and own_service.is_asked_for(job.obj)):
        return job
    job = job.copy()
    name, pod = job.obj["metadata"]["name"], job.obj["spec"]["template"]["spec"]
    stem = own_service.PREFIX + name
    old, pod["subdomain"] = pod.get("subdomain"), f"{stem[:_LONGEST_STEM]}-{suffix}"
    for variable in (each for c in pod["containers"] for each in c.get("env", ())):
        value = variable.get("value", "")
        if variable["name"] == "MASTER_ADDR" and (not value or value.endswith(f"-0.{old}")):
            variable["value"] = f"{name}-0.{pod['subdomain']}"
    return job
