"""AppWrapper: any objects, queued as one job.

Its components cannot be changed. What admission adds goes into their `podSetInfos`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from fleetqueue.api import conditions, unsupported
from fleetqueue.api.config.jobs import KindDescription
from fleetqueue.api.objects import Json, dig
from fleetqueue.integrations import kubeflow, paths, templates
from fleetqueue.integrations.batch import BatchJob
from fleetqueue.integrations.described import Described
from fleetqueue.integrations.interface import Outcome, PodSet, WithValidation
from fleetqueue.integrations.jobset import JobSet
from fleetqueue.integrations.ray import RayCluster, RayJob

_CONTAINER_FIELDS = ("name", "image", "command", "args", "securityContext")
_PYTORCH_JOB = next(kind for kind in kubeflow.ALL if kind.resource.kind == "PyTorchJob")


def _replicated(obj: Json) -> list[PodSet]:
    return [PodSet("", obj["spec"].get("replicas", 1), obj["spec"]["template"])]


# The kinds whose pods AppWrapper's controller finds by itself. It must find the same ones.
_INFERRED: dict[str, Callable[[Json], list[PodSet]]] = {
    "Pod": lambda pod: [PodSet("", 1, pod)],
    "Deployment": _replicated,
    "StatefulSet": _replicated,
    "Job": BatchJob().pod_sets,
    "JobSet": JobSet().pod_sets,
    "PyTorchJob": _PYTORCH_JOB.pod_sets,
    "RayCluster": RayCluster().groups,
    "RayJob": RayJob().groups,
}
_INDEXED = {"Job": BatchJob(), "JobSet": JobSet(), "PyTorchJob": _PYTORCH_JOB}


class AppWrapper(Described, WithValidation):
    def __init__(self) -> None:
        description = {
            "apiVersion": "workload.codeflare.dev/v1beta2",
            "kind": "AppWrapper",
            "plural": "appwrappers",
            "ownController": "workload.codeflare.dev/appwrapper-controller",
            "podSets": [{"at": "spec.components"}],
            "podNameLabel": "workload.codeflare.dev/appwrapper",
            "active": [{"condition": "QuotaReserved"}, {"condition": "ResourcesDeployed"}],
            "ready": {"condition": "PodsReady"},
            "succeeded": {"field": "status.phase", "values": ["Succeeded"]},
            "failed": {"field": "status.phase", "values": ["Failed"]},
        }
        super().__init__(KindDescription.model_validate(description))

    def pod_sets(self, job: Json) -> list[PodSet]:
        return [
            pod_set._replace(template=_as_kueue_reads(pod_set.template))
            for _, pod_sets in _components(job)
            for pod_set in pod_sets
        ]

    def pod_indexing(self, job: Json, pod_set: str) -> Mapping[str, str | int]:
        for component, pod_sets in _components(job):
            wrapped, called = component["template"], [each.name for each in pod_sets]
            kind = _INDEXED.get(wrapped.get("kind"))
            if kind and pod_set in called and len(own := kind.pod_sets(wrapped)) == len(called):
                return kind.pod_indexing(wrapped, own[called.index(pod_set)].name)
        return {}

    def templates(self, job: Json) -> dict[str, Json]:
        return {}

    def fault(self, job: Json) -> str | None:
        if refusal := unsupported.refusal(job):
            return refusal
        for index, (component, pod_sets) in enumerate(_components(job)):
            wrapped = component["template"]
            if wrapped.get("kind") == "PyTorchJob" and (fault := _PYTORCH_JOB.fault(wrapped)):
                return f"spec.components[{index}].template.{fault}"
            if not pod_sets and _has_containers(component):
                return f"spec.components[{index}]: its pods would take no quota; give it podSets"
            if not all(dig(each.template, "spec", "containers") for each in pod_sets):
                return f"spec.components[{index}].podSets: a path leads to no pod template"
        return None

    def prepare(self, job: Json, added: Mapping[str, Sequence[Json]]) -> None:
        for component, pod_sets in _components(job):
            for pod_set in pod_sets:
                info: Json = {}
                templates.add(info, info, added[pod_set.name])
                component.setdefault("podSetInfos", []).append(info)

    def restore(self, job: Json, originals: Mapping[str, Json]) -> None:
        for component in job["spec"]["components"]:
            component.pop("podSetInfos", None)

    def is_prepared(self, job: Json) -> bool:
        return any(
            templates.is_marked(info)
            for component in job["spec"].get("components") or ()
            for info in component.get("podSetInfos") or ()
        )

    def is_decided(self, job: Json) -> bool:
        return super().outcome(job) is not None

    def outcome(self, job: Json) -> Outcome | None:
        outcome = super().outcome(job)
        # A failed AppWrapper may keep its pods for a while, for debugging.
        lingers = outcome and not outcome.succeeded and conditions.is_true(job, "ResourcesDeployed")
        return None if lingers else outcome

    def idle_status(self, job: Json, outcome: Outcome | None, now: float) -> Json:
        status = super().idle_status(job, outcome, now)
        return status if outcome or self.is_decided(job) else status | {"phase": "Suspended"}


def _components(job: Json) -> Iterator[tuple[Json, list[PodSet]]]:
    name, count = job["metadata"].get("name") or "appwrapper", 0
    for component in job["spec"].get("components") or ():
        wrapped = component["template"]
        found = [
            PodSet("", declared.get("replicas", 1), _template_at(component, declared["path"]))
            for declared in component.get("podSets") or ()
        ] or _INFERRED.get(wrapped.get("kind"), lambda _: [])(wrapped)
        yield component, [p._replace(name=f"{name}-{n}") for n, p in enumerate(found, count)]
        count += len(found)


def _template_at(component: Json, path: str) -> Json:
    return paths.value_at(component, paths.parse(path)) or {}


def _has_containers(node: Any) -> bool:
    if isinstance(node, dict):
        return isinstance(node.get("containers"), list) or _has_containers(list(node.values()))
    return isinstance(node, list) and any(map(_has_containers, node))


def _as_kueue_reads(template: Json) -> Json:
    """Returns the template as Kueue reads it. A Kueue worker refuses any other containers."""
    pod = dict(template.get("spec") or {})
    for field in pod.keys() & {"containers", "initContainers"}:
        pod[field] = [_container(each) for each in pod[field]]
    metadata = template.get("metadata") or {}
    kept = {field: metadata[field] for field in ("labels", "annotations") if field in metadata}
    return {"metadata": kept, "spec": pod}


def _container(stated: Json) -> Json:
    name, _, digest = stated.get("image", "").rpartition("/")[2].partition("@")
    latest = name.endswith(":latest") or (":" not in name and not digest)
    defaults = {
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
        "imagePullPolicy": "Always" if latest else "IfNotPresent",
    }
    kept = (*_CONTAINER_FIELDS, *defaults, "resources")
    return defaults | {field: stated[field] for field in kept if field in stated}
