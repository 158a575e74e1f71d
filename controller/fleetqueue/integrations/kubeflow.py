"""Kubeflow's training jobs, which differ mostly in their field names."""

from collections.abc import Mapping, Sequence

from fleetqueue.api import names
from fleetqueue.api.config.jobs import KindDescription
from fleetqueue.api.objects import Json, dig, put
from fleetqueue.integrations.described import Described
from fleetqueue.integrations.interface import WithPriorityClass, WithValidation
from fleetqueue.integrations.templates import TOPOLOGY_GATE


class Kubeflow(Described, WithPriorityClass, WithValidation):
    pod_index_label = "training.kubeflow.org/replica-index"
    is_restored_at_once = True

    def __init__(
        self, kind: str, field: str, roles: str, version: str = "v1", controller: str = "training"
    ) -> None:
        """`field` holds the replicas, and `roles` lists their types in Kueue's order."""
        self._field, self._roles = field, roles.split()
        description = {
            "apiVersion": f"kubeflow.org/{version}",
            "kind": kind,
            "plural": f"{kind.lower()}s",
            "runPolicy": "spec.runPolicy",
            "ownController": f"kubeflow.org/{controller}-operator",
            "podSets": [{"at": f"spec.{field}.{r}", "name": r.lower()} for r in self._roles],
            "podNameLabel": "training.kubeflow.org/job-name",
            "active": [{"field": "status.replicaStatuses.*.active"}],
            "ready": {"condition": "Running"},
            "succeeded": {"condition": "Succeeded"},
            "failed": {"condition": "Failed"},
        }
        super().__init__(KindDescription.model_validate(description))

    def fault(self, job: Json) -> str | None:
        # Its controller accepts other spellings, and their pods would take no quota.
        for role in dig(job, "spec", self._field) or ():
            if role not in self._roles:
                return f"spec.{self._field}: {role!r} is unknown; use {', '.join(self._roles)}"
        return None

    def warnings(self, job: Json) -> list[str]:
        found = []
        if dig(job, *self.run_policy, "cleanPodPolicy") == "None":
            found += [
                "spec.runPolicy.cleanPodPolicy: with None, pods that outlast the job keep "
                "their quota until they are deleted; use Running"
            ]
        return found

    def portable_spec(self, job: Json) -> Json:
        for template in self.templates(job).values():
            put(template.get("spec") or {}, "schedulingGates", _other_gates(template))
        # The manager would not show pods that outlast the job, and Kueue would not stop them.
        _stop_pods_at_the_end(job, unless=("All",))
        return super().portable_spec(job)

    def prepare(self, job: Json, added: Mapping[str, Sequence[Json]]) -> None:
        _stop_pods_at_the_end(job, unless=("All", "None"))
        super().prepare(job, added)

    def expires_at(self, job: Json) -> float | None:
        return self._expiry(job, "Succeeded", "Failed")

    def pods_running(self, job: Json) -> bool:
        # `Running` needs only the first replica. `active` counts the pods in that phase.
        counts = (dig(job, "status", "replicaStatuses") or {}).values()
        begun = sum(each.get(n, 0) for each in counts for n in ("active", "succeeded", "failed"))
        wanted = sum(pod_set.size for pod_set in self.pod_sets(job))
        least = dig(job, "spec", "elasticPolicy", "minReplicas") or wanted
        return self.pods_ready(job) and bool(begun >= min(least, wanted))

    def priority_class(self, job: Json) -> str | None:
        name: str | None = dig(job, *self.run_policy, "schedulingPolicy", "priorityClass")
        return name


class JAXJob(Kubeflow):
    ignores_managed_by = True  # the training operator 1.9 respects it on all its other kinds

    def delegate(self, job: Json) -> None:
        for template in self.templates(job).values():
            template["spec"]["schedulingGates"] = [
                *_other_gates(template),
                {"name": names.WORKER_GATE},
            ]


class MPIJob(Kubeflow):
    keeps_child_jobs = True  # its launcher

    def prepare(self, job: Json, added: Mapping[str, Sequence[Json]]) -> None:
        super().prepare(job, added)
        worker = self.templates(job).get("worker", {})
        pinned = TOPOLOGY_GATE in (dig(worker, "spec", "schedulingGates") or ())
        if pinned and job["spec"].get("runLauncherAsWorker"):  # the launcher has index 0 then
            worker["metadata"]["annotations"][names.POD_INDEX_OFFSET_ANNOTATION] = "1"

    def expires_at(self, job: Json) -> float | None:
        return None  # its time to live applies only to its launcher


def _other_gates(template: Json) -> list[Json]:
    gates = dig(template, "spec", "schedulingGates") or ()
    return [gate for gate in gates if gate["name"] != names.WORKER_GATE]


def _stop_pods_at_the_end(job: Json, unless: tuple[str, ...]) -> None:
    """By default, pods keep running after the job has ended, and keep its quota."""
    policy = job["spec"]["runPolicy"] = job["spec"].get("runPolicy") or {}
    if policy.get("cleanPodPolicy") not in unless:
        policy["cleanPodPolicy"] = "Running"


ALL = (
    JAXJob("JAXJob", "jaxReplicaSpecs", "Worker"),
    MPIJob("MPIJob", "mpiReplicaSpecs", "Launcher Worker", version="v2beta1", controller="mpi"),
    Kubeflow("PaddleJob", "paddleReplicaSpecs", "Master Worker"),
    Kubeflow("PyTorchJob", "pytorchReplicaSpecs", "Master Worker"),
    Kubeflow("TFJob", "tfReplicaSpecs", "Chief Master PS Worker Evaluator"),
    Kubeflow("XGBoostJob", "xgbReplicaSpecs", "Master Worker"),
)
