"""Kubeflow's training jobs, which differ only in their names."""

from collections.abc import Mapping

from fleetqueue.api.config.jobs import KindDescription
from fleetqueue.api.objects import Json, dig
from fleetqueue.kinds.described import Described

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
        if not dig(job, "spec", "elasticPolicy", "metrics"):
            return []
        return ["elastic jobs are not supported: when its replicas change, it is queued again"]

    def priority_class(self, job: Json) -> str | None:
        name: str | None = dig(job, *self.run_policy, "schedulingPolicy", "priorityClass")
        return name


ALL = tuple(Kubeflow(*row) for row in _ROWS)
