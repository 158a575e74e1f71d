"""The pods that nodes are requested for."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from fleetqueue.api.models.flavors import ResourceFlavorSpec
from fleetqueue.api.models.provisioning import ProvisioningRequestConfigSpec
from fleetqueue.api.objects import Json, clone, dig
from fleetqueue.integrations import templates
from fleetqueue.workload.model import Workload

_SCHEDULING_FIELDS = ("resources", "nodeSelector", "tolerations", "affinity", "resourceClaims")


@dataclass
class PodSet:
    """One or more pod sets of a Workload, with the template that their pods will have."""

    names: list[str]
    count: int
    template: Json


def requested(
    workload: Workload,
    config: ProvisioningRequestConfigSpec,
    flavors: Mapping[str, ResourceFlavorSpec],
) -> list[PodSet]:
    """For a Workload that holds quota. Empty if it needs no request."""
    assigned = {each["name"]: each for each in workload.status["admission"]["podSetAssignments"]}
    found: list[tuple[object, PodSet]] = []
    for pod_set in workload.pod_sets:
        name, template = pod_set["name"], _with_requests(pod_set["template"])
        assignment = assigned.get(name, {})
        count = min(assignment.get("count", pod_set["count"]), pod_set["count"])
        if count <= 0 or not _uses(template["spec"], config.managed_resources or ()):
            continue
        # With the flavors merged in first, sets that are bound for different nodes stay apart.
        templates.add({}, template["spec"], templates.flavors_of(assignment, flavors))
        likeness = _likeness(template, config) or name
        if same := next((each for key, each in found if key == likeness), None):
            same.names.append(name)
            same.count += count
        else:
            found.append((likeness, PodSet([name], count, template)))
    return [each for _, each in found]


def _with_requests(template: Json) -> Json:
    """The API server takes a pod's missing requests from its limits, but not a template's."""
    result: Json = {"spec": {}} | clone(template)
    for container in _containers(result["spec"]):
        if limits := dig(container, "resources", "limits"):
            resources = container["resources"]
            resources["requests"] = limits | (resources.get("requests") or {})
    return result


def _uses(pod: Json, resources: Collection[str]) -> bool:
    stated = (dig(each, "resources", "requests") or () for each in _containers(pod))
    return not resources or any(name in resources for names in stated for name in names)


def _likeness(template: Json, config: ProvisioningRequestConfigSpec) -> object:
    match config.pod_set_merge_policy:
        case "IdenticalPodTemplates":
            return templates.canonical(template)
        case "IdenticalWorkloadSchedulingRequirements":
            pod = template["spec"]
            sizes = {
                kind: [{"requests": dig(c, "resources", "requests")} for c in pod.get(kind) or ()]
                for kind in ("containers", "initContainers")
            }
            return templates.canonical(sizes | {key: pod.get(key) for key in _SCHEDULING_FIELDS})
    return None


def _containers(pod: Json) -> list[Json]:
    return [*(pod.get("initContainers") or ()), *(pod.get("containers") or ())]
