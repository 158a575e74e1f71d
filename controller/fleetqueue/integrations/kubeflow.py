"""Kubeflow's training jobs, which differ only in their names."""

from collections.abc import Mapping, Sequence

from fleetqueue.api.config.jobs import KindDescription
from fleetqueue.api.objects import Json, dig, put
from fleetqueue.integrations.described import Described

GATE = "fleetqueue.io/runs-on-worker"

# Kind, version, controller, the field with its replicas, and their types in Kueue's order.
_ROWS = (
    ("JAXJob", "v1", "training", "jaxReplicaSpecs", "Worker"),
    ("MPIJob", "v2beta1", "mpi", "mpiReplicaSpecs", "Launcher Worker"),
    ("PaddleJob", "v1", "training", "paddleReplicaSpecs", "Master Worker"),
    ("PyTorchJob", "v1", "training", "pytorchReplicaSpecs", "Master Worker"),
    ("TFJob", "v1", "training", "tfReplicaSpecs", "Chief Master PS Worker Evaluator"),
    ("XGBoostJob", "v1", "training", "xgbReplicaSpecs", "Master Worker"),
)


class Kubeflow(Described):
    pod_indexing: Mapping[str, str] = {"podIndexLabel": "training.kubeflow.org/replica-index"}

    def __init__(self, kind: str, version: str, controller: str, field: str, roles: str) -> None:
        self._field, self._roles = field, roles.split()
        self.keeps_child_jobs = kind == "MPIJob"  # its launcher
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
        if dig(job, "spec", "elasticPolicy", "metrics"):
            found += [
                "elastic jobs are not supported: when its replicas change, it is queued again"
            ]
        if dig(job, *self.run_policy, "cleanPodPolicy") == "None":
            found += [
                "spec.runPolicy.cleanPodPolicy: with None, pods that outlast the job keep "
                "their quota until they are deleted; use Running"
            ]
        return found

    def portable_spec(self, job: Json) -> Json:
        for template in self.templates(job).values():
            put(template.get("spec") or {}, "schedulingGates", _other_gates(template))
        # Nobody on the manager would see them, and a worker that runs Kueue would not stop them.
        _stop_pods_at_the_end(job, unless=("All",))
        return super().portable_spec(job)

    def prepare(self, job: Json, added: Mapping[str, Sequence[Json]]) -> None:
        _stop_pods_at_the_end(job, unless=("All", "None"))
        super().prepare(job, added)

    def delegate(self, job: Json) -> None:
        # The training operator 1.9 heeds managedBy on all its kinds but this one.
        for template in self.templates(job).values() if self.resource.kind == "JAXJob" else ():
            template["spec"]["schedulingGates"] = [*_other_gates(template), {"name": GATE}]

    def expires_at(self, job: Json) -> float | None:
        # An MPIJob's time to live is that of its launcher.
        return None if self.resource.kind == "MPIJob" else self._expiry(job, "Succeeded", "Failed")

    def priority_class(self, job: Json) -> str | None:
        name: str | None = dig(job, *self.run_policy, "schedulingPolicy", "priorityClass")
        return name


def _other_gates(template: Json) -> list[Json]:
    gates = dig(template, "spec", "schedulingGates") or ()
    return [gate for gate in gates if gate["name"] != GATE]


def _stop_pods_at_the_end(job: Json, unless: tuple[str, ...]) -> None:
    """By default they run on when the job has ended, and keep its quota."""
    policy = job["spec"]["runPolicy"] = job["spec"].get("runPolicy") or {}
    if policy.get("cleanPodPolicy") not in unless:
        policy["cleanPodPolicy"] = "Running"


ALL = tuple(Kubeflow(*row) for row in _ROWS)
