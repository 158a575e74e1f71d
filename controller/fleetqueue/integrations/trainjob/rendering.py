"""The JobSet that Kubeflow Trainer makes of a TrainJob and its runtime, as far as quota goes."""

from typing import Any

from fleetqueue.api.objects import Json, clone, dig, labels_of, put

_STEP_LABEL = "trainer.kubeflow.org/trainjob-ancestor-step"
_NODE = "node"
"""The name of the container that trains, and of the replicated job that has MPI's workers."""
_INITIALIZERS = {"dataset-initializer": "dataset", "model-initializer": "model"}
_MERGE_KEYS = {"volumeMounts": "mountPath"} | dict.fromkeys(
    ("containers", "initContainers", "env", "volumes", "imagePullSecrets", "schedulingGates"),
    "name",
)


def job_set_spec(train_job: Json, runtime: Json) -> Json:
    """Both arguments are specs. Trainer 2.2 is the reference."""
    spec = clone(dig(runtime, "template", "spec") or {})
    for replicated in spec.get("replicatedJobs") or ():
        for patch in train_job.get("runtimePatches") or ():
            for each in patched_jobs(patch):
                if each["name"] == replicated["name"]:
                    replicated["template"] = _merged(
                        replicated["template"], each.get("template") or {}
                    )
        _override(replicated, train_job, runtime.get("mlPolicy"))
    return spec


def patched_jobs(patch: Json) -> list[Json]:
    return dig(patch, "trainingRuntimeSpec", "template", "spec", "replicatedJobs") or []


def _override(replicated: Json, train_job: Json, policy: Json | None) -> None:
    step, job = labels_of(replicated["template"]).get(_STEP_LABEL), replicated["template"]["spec"]
    trainer, mpi = train_job.get("trainer") or {}, dig(policy, "mpi")
    is_mpi_worker = mpi is not None and replicated["name"] == _NODE
    launcher_trains = bool(dig(mpi, "runLauncherAsNode"))
    count, nodes = job.get("parallelism", 1), trainer.get("numNodes")
    if step == "trainer" and policy is not None:
        count = policy.get("numNodes", 1)
    count = max(count, 1)  # Trainer runs a pod where the runtime says 0
    if nodes is not None and is_mpi_worker:
        count = max(nodes - 1, 1) if launcher_trains else nodes
    elif nodes is not None and step == "trainer" and mpi is None:
        count = nodes
    job["parallelism"] = job["completions"] = count
    if step in ("trainer", *_INITIALIZERS):
        replicated["replicas"] = 1
    for container in job["template"]["spec"]["containers"]:
        if container["name"] == _NODE and step == "trainer":
            container |= {f: trainer[f] for f in ("image", "command", "args") if f in trainer}
        if container["name"] == _NODE and (
            step == "trainer" or (is_mpi_worker and launcher_trains)
        ):
            # Trainer 2.2 replaces the runtime's resources and later ones merge, which is no less.
            own = trainer.get("resourcesPerNode") or {}
            put(container, "resources", _merged(container.get("resources") or {}, own))
            _set_variables(container, trainer.get("env") or [])
        if container["name"] == step and step in _INITIALIZERS:
            _initialize(container, dig(train_job, "initializer", _INITIALIZERS[step]) or {})


def _initialize(container: Json, source: Json) -> None:
    uri = [{"name": "STORAGE_URI", "value": source["storageUri"]}] if "storageUri" in source else []
    _set_variables(container, uri + (source.get("env") or []))
    if secret := source.get("secretRef"):
        container["envFrom"] = [*container.get("envFrom", ()), {"secretRef": secret}]


def _set_variables(container: Json, variables: list[Json]) -> None:
    by_name = {each["name"]: each for each in (*container.get("env", ()), *variables)}
    put(container, "env", list(by_name.values()))


def _merged(base: Any, patch: Any, field: str = "") -> Any:
    """A strategic merge, for the fields that a runtime patch can have."""
    if isinstance(base, dict) and isinstance(patch, dict):
        return base | {key: _merged(base.get(key), value, key) for key, value in patch.items()}
    if isinstance(base, list) and (key := _MERGE_KEYS.get(field)):
        known, changes = ({item[key]: item for item in each} for each in (base, patch))
        added = [item for name, item in changes.items() if name not in known]
        return added + [_merged(item, changes.get(name, {})) for name, item in known.items()]
    return patch
