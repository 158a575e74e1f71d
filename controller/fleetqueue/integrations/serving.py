"""Deployment, StatefulSet and LeaderWorkerSet, which never finish and cannot be suspended.

They are queued through their pods, which an annotation on the pod template sends to our webhook.
Each pod of a Deployment is a job of its own. The other two have pod groups: see `pods/serving.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from fleetqueue.api import names
from fleetqueue.api.objects import (
    Json,
    Resource,
    annotations_of,
    controller_of,
    dig,
    join_key,
    labels_of,
    namespace_of,
)
from fleetqueue.integrations.interface import PodSet

REPLICA_SET = Resource("apps/v1", "ReplicaSet", "replicasets")
MAX_GROUPS = 10_000
_LWS = "leaderworkerset.sigs.k8s.io"


class ServingKind(ABC):
    resource: Resource
    framework: str
    """The kind's name in `integrations.frameworks`, and in the annotation on its templates."""

    def templates(self, obj: Json) -> dict[str, Json]:
        """Returns the object's own pod templates, not copies, by their paths."""
        return {"spec.template": obj["spec"]["template"]}

    @abstractmethod
    def pod_sets(self, obj: Json, group: int) -> list[PodSet]:
        """Returns what one of its Workloads takes quota for."""

    def pod_indexing(self, pod_set: str) -> Mapping[str, str]:
        return {}

    def fleet_fault(self, obj: Json) -> str | None:
        """Says why its pods could not run on a worker."""
        return None

    def has_made(self, obj: Json) -> bool:
        """True if an object of another such kind is only this kind's way of making its pods."""
        return False

    def is_marked(self, obj: Json) -> bool:
        """True if its new pods wait for quota."""
        return all(parent_framework(t) == self.framework for t in self.templates(obj).values())


class Deployment(ServingKind):
    resource = Resource("apps/v1", "Deployment", "deployments")
    framework = "deployment"

    def pod_sets(self, obj: Json, group: int) -> list[PodSet]:
        return [PodSet("main", 1, obj["spec"]["template"])]


class WithGroups(ServingKind):
    """A kind whose pods are admitted in numbered groups, each with a Workload of Kueue's name."""

    partition: tuple[str, ...]
    """The field below whose index a rollout leaves the pods at their earlier template."""
    holds_at_zero = False
    """True if its Workload is kept without quota, and not deleted, while it has no replicas."""

    @abstractmethod
    def groups(self, obj: Json) -> int:
        """Counts the groups that it asks for. A rollout may have pods in more."""

    @abstractmethod
    def stem(self, name: str, group: int) -> str:
        """Returns what stands for the job's name in the name of a group's Workload."""

    @abstractmethod
    def from_stem(self, stem: str) -> tuple[str, int] | None: ...

    @abstractmethod
    def parent_name(self, pod: Json) -> str | None: ...

    @abstractmethod
    def place_of(self, obj: Json, pod: Json) -> tuple[int, str] | None:
        """Returns a new pod's group and pod set."""

    @abstractmethod
    def first_index(self, obj: Json, pod_set: str) -> int:
        """Returns the index of the pod that has rank 0 in that pod set."""

    def workload_key(self, obj: Json, group: int) -> str:
        uid = annotations_of(obj).get(names.FIRST_UID_ANNOTATION, obj["metadata"].get("uid", ""))
        if names.ORIGIN_LABEL in labels_of(obj):  # a Kueue manager has named the Workload
            uid = annotations_of(obj).get(names.ORIGIN_UID_ANNOTATION, uid)
        stem = self.stem(obj["metadata"].get("name", ""), group)
        return join_key(namespace_of(obj), names.workload_name(self.resource, stem, uid))

    def workload_keys(self, obj: Json) -> tuple[str, ...]:
        if not self.is_marked(obj):
            return ()
        groups = range(min(self.groups(obj), MAX_GROUPS))
        return tuple(self.workload_key(obj, group) for group in groups)

    def named_by(self, workload_name: str) -> tuple[str, int] | None:
        """Returns the object's name and the group, if a Workload's name has this kind's form."""
        kind, _, rest = workload_name.partition("-")
        is_ours = kind == self.resource.kind.lower()
        return self.from_stem(rest.rpartition("-")[0]) if is_ours else None


class StatefulSet(WithGroups):
    resource = Resource("apps/v1", "StatefulSet", "statefulsets")
    framework = "statefulset"
    partition = ("spec", "updateStrategy", "rollingUpdate", "partition")
    holds_at_zero = True

    def groups(self, obj: Json) -> int:
        return min(replicas(obj), 1)

    def stem(self, name: str, group: int) -> str:
        return name

    def from_stem(self, stem: str) -> tuple[str, int] | None:
        return stem, 0

    def pod_sets(self, obj: Json, group: int) -> list[PodSet]:
        spec = obj["spec"]
        return [PodSet("main", replicas(obj), _within(spec["template"], spec.get("serviceName")))]

    def pod_indexing(self, pod_set: str) -> Mapping[str, str]:
        return {"podIndexLabel": "apps.kubernetes.io/pod-index"}

    def parent_name(self, pod: Json) -> str | None:
        owner = controller_of(pod)
        return owner["name"] if owner and self.resource.describes(owner) else None

    def place_of(self, obj: Json, pod: Json) -> tuple[int, str] | None:
        return (0, "main") if dig(controller_of(pod), "uid") == obj["metadata"]["uid"] else None

    def first_index(self, obj: Json, pod_set: str) -> int:
        return dig(obj, "spec", "ordinals", "start") or 0

    def fleet_fault(self, obj: Json) -> str | None:
        return _claims_fault(obj["spec"], "spec")


class LeaderWorkerSet(WithGroups):
    resource = Resource("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkersets")
    framework = "leaderworkerset.x-k8s.io/leaderworkerset"
    partition = ("spec", "rolloutStrategy", "rollingUpdateConfiguration", "partition")

    def templates(self, obj: Json) -> dict[str, Json]:
        both = obj["spec"]["leaderWorkerTemplate"]
        fields = ["leaderTemplate"] * _has_leader_template(obj) + ["workerTemplate"]
        return {f"spec.leaderWorkerTemplate.{field}": both[field] for field in fields}

    def groups(self, obj: Json) -> int:
        return replicas(obj)

    def stem(self, name: str, group: int) -> str:
        return f"{name}-{group}"

    def from_stem(self, stem: str) -> tuple[str, int] | None:
        name, _, group = stem.rpartition("-")
        return (name, int(group)) if group.isdecimal() else None

    def pod_sets(self, obj: Json, group: int) -> list[PodSet]:
        size = obj["spec"]["leaderWorkerTemplate"].get("size", 1)
        service = obj["metadata"].get("name", "")  # a webhook sees no generated name
        if dig(obj, "spec", "networkConfig", "subdomainPolicy") == "UniquePerReplica":
            service = self.stem(service, group)
        *leader, worker = (_within(each, service) for each in self.templates(obj).values())
        if leader:
            return [PodSet("leader", 1, leader[0]), PodSet("worker", size - 1, worker)]
        return [PodSet("main", size, worker)]

    def pod_indexing(self, pod_set: str) -> Mapping[str, str]:
        return {} if pod_set == "leader" else {"podIndexLabel": f"{_LWS}/worker-index"}

    def has_made(self, obj: Json) -> bool:
        # After 0.9, its controller gives these the labels of the set, with the queue's.
        return not self.resource.describes(obj) and self.parent_name(obj) is not None

    def parent_name(self, pod: Json) -> str | None:
        return labels_of(pod).get(f"{_LWS}/name") if controller_of(pod) else None

    def place_of(self, obj: Json, pod: Json) -> tuple[int, str] | None:
        # A leader has the label of its group only if that controller's webhook was called first.
        leader = annotations_of(pod).get(f"{_LWS}/leader-name")
        found = self.from_stem(leader or pod["metadata"].get("name", ""))
        role = ("worker" if leader else "leader") if _has_leader_template(obj) else "main"
        return (found[1], role) if found and found[0] == obj["metadata"]["name"] else None

    def first_index(self, obj: Json, pod_set: str) -> int:
        # In a pod set group, ranks allow for the leader anyway.
        worker = obj["spec"]["leaderWorkerTemplate"]["workerTemplate"]
        grouped = f"{names.TOPOLOGY_PREFIX}group-name" in annotations_of(worker)
        return int(pod_set == "worker" and not grouped)

    def fleet_fault(self, obj: Json) -> str | None:
        if (exclusive := f"{_LWS}/exclusive-topology") in annotations_of(obj):
            return (
                f"metadata.annotations[{exclusive}]: the workers would wait for their leader to "
                f"get a node of this cluster; use {names.TOPOLOGY_PREFIX}required-topology"
            )
        return _claims_fault(obj["spec"]["leaderWorkerTemplate"], "spec.leaderWorkerTemplate")


def parent_framework(pod: Json) -> str | None:
    """Returns the framework whose object has queued a pod, or the pods of a template."""
    return annotations_of(pod).get(names.PARENT_ANNOTATION)


def replicas(obj: Json) -> int:
    stated = obj["spec"].get("replicas")
    return 1 if stated is None else int(stated)


def _has_leader_template(obj: Json) -> bool:
    return bool(obj["spec"]["leaderWorkerTemplate"].get("leaderTemplate"))


def _within(template: Json, subdomain: str | None) -> Json:
    """The controller sets this on each pod. It names the Service that a worker needs too."""
    return template | {
        "spec": template["spec"] | {"subdomain": subdomain} if subdomain else template["spec"]
    }


def _claims_fault(part: Json, path: str) -> str | None:
    if not part.get("volumeClaimTemplates"):
        return None
    return (
        f"{path}.volumeClaimTemplates: the claims would be made on this cluster, and the pods run "
        "on a worker; use an ephemeral volume, or a claim that the workers have"
    )


ALL = (Deployment(), StatefulSet(), LeaderWorkerSet())
