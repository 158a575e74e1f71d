"""What is particular to a TrainJob: its size comes from a runtime and from its own overrides."""

from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from fleetqueue.api import names
from fleetqueue.api.actions import Update
from fleetqueue.api.objects import dig
from fleetqueue.clusters import runtimes
from fleetqueue.integrations import child_jobs, templates
from fleetqueue.integrations.job import Job
from fleetqueue.integrations.trainjob import rendering
from fleetqueue.lifecycle import reconcile
from fleetqueue.webhooks import submission, updates
from tests.builders import NOW, a_queue_config
from tests.integrations.samples import SAMPLES, example
from tests.integrations.stored import Stored
from tests.table import table

KIND, GPU = SAMPLES["trainjob"].kind, "nvidia.com/gpu"


def step(name, ancestor=None, *, container="node", pod=None, **job):
    labels = {"trainer.kubeflow.org/trainjob-ancestor-step": ancestor} if ancestor else {}
    main = {"name": container, "resources": {"limits": {GPU: "1"}} if container == "node" else {}}
    spec = {"template": {"spec": {"containers": [main], **(pod or {})}}, **job}
    return {"name": name, "template": {"metadata": {"labels": labels}, "spec": spec}}


def a_train_job(steps, policy, **spec):
    [obj] = example("kinds/trainjob")
    obj["spec"] = {"runtimeRef": {"name": "example"}, **spec}
    runtime = {"template": {"spec": {"replicatedJobs": steps}}, "mlPolicy": policy}
    return Stored(KIND, [KIND.with_runtime(obj, {"spec": runtime})])


TRAINER, MPI = [step("node", "trainer")], [step("launcher", "trainer"), step("node")]
DATASET = step("dataset-initializer", "dataset-initializer", container="dataset-initializer")
FOUR = {"numNodes": 4, "resourcesPerNode": {"limits": {GPU: "8"}}}


@table(
    "steps, policy, trainer, want",
    {
        "the runtime's defaults": (TRAINER, {"numNodes": 3}, {}, {"node": (3, 1)}),
        "the job's own size": (TRAINER, {"numNodes": 3, "torch": {}}, FOUR, {"node": (4, 8)}),
        "a GPU that only the runtime names": (
            TRAINER,
            {},
            {"resourcesPerNode": {"limits": {"cpu": "2"}}},
            {"node": (1, 1)},
        ),
        "an initializer": (
            [DATASET, *TRAINER],
            {},
            FOUR,
            {"dataset-initializer": (1, None), "node": (4, 8)},
        ),
        "MPI": (MPI, {"mpi": {}}, FOUR, {"launcher": (1, 8), "node": (4, 1)}),
        "MPI with a launcher that trains": (
            MPI,
            {"mpi": {"runLauncherAsNode": True}},
            FOUR,
            {"launcher": (1, 8), "node": (3, 8)},
        ),
        "a step of no pods gets one": ([step("store", parallelism=0)], None, {}, {"store": (1, 1)}),
        "another step keeps its size": (
            [step("store", parallelism=2, container="db") | {"replicas": 3}, *TRAINER],
            None,
            {},
            {"store": (6, None), "node": (1, 1)},
        ),
    },
)
def test_its_pods_and_their_gpus(steps, policy, trainer, want):
    sizes = a_train_job(steps, policy, trainer=trainer).job().sizes
    assert {name: (pods, each.get(GPU)) for name, (pods, each) in sizes.items()} == want


def test_starting_keeps_the_runtimes_tolerations_and_the_users_patch():
    own = {"key": "dedicated", "operator": "Exists"}
    pod = {"spec": {"nodeSelector": {"zone": "a"}}}
    jobs = [{"name": "node", "template": {"spec": {"template": pod}}}]
    patch = {
        "manager": "a.io/b",
        "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}},
    }
    stored = a_train_job(
        [step("node", "trainer", pod={"tolerations": [own]})], {}, runtimePatches=[patch]
    )
    stored.start(workload := stored.admitted())
    [started] = (pod_set.template for pod_set in stored.job().pod_sets)
    assert started["spec"]["nodeSelector"] == {"zone": "a", "accelerator": "a100"}
    assert own in started["spec"]["tolerations"]
    assert "accelerator" in dig(started, "metadata", "annotations", child_jobs.APPLIED_ANNOTATION)
    stopped = templates.restored(stored.job(), workload)
    theirs, ours = stopped.obj["spec"]["runtimePatches"]
    assert theirs == patch and stopped.workload_pod_sets() == workload.pod_sets
    assert "annotations" in str(ours), "Trainer fails on pods that lose all their metadata"


def test_it_is_patched_in_a_write_before_the_one_that_starts_it():
    stored = Stored.of("trainjob")
    workload, states = stored.admitted(), []
    for _ in range(2):
        snapshot = SimpleNamespace(
            job=stored.job(), fleet=None, queue_config=SimpleNamespace(flavors={})
        )
        stored.apply(*reconcile._steer_job(snapshot, workload, NOW))
        states.append((stored.job().prepared, stored.job().suspended))
    assert states == [(True, True), (True, False)]


def test_it_can_run_no_pod_on_a_manager_whose_trainer_ignores_managed_by():
    def gates(job):
        runtime = example("kinds/training-runtime")[0]["spec"]
        [node] = rendering.job_set_spec(job.obj["spec"], runtime)["replicatedJobs"]
        return node["template"]["spec"]["template"]["spec"].get("schedulingGates")

    submitted = Stored.of("trainjob").job()
    sent = submission.defaulted(submitted, True, None, a_queue_config())
    assert gates(sent) == [{"name": names.WORKER_GATE}]
    assert gates(sent.portable()) is None
    assert sent.workload_pod_sets() == submitted.workload_pod_sets()
    applied_again = Job(KIND, sent.obj | {"spec": sent.obj["spec"] | {"runtimePatches": []}})
    assert updates.guarded(sent, applied_again, None) == (sent, None)


def test_one_that_ran_before_the_upgrade_is_left_alone_until_it_is_suspended():
    [obj] = example("kinds/trainjob")
    assert Job(KIND, obj).needs_quota
    obj["metadata"]["creationTimestamp"] = "2026-01-01T00:00:00Z"
    assert not Job(KIND, obj).needs_quota
    assert Job(KIND, obj).with_run_policy(suspend=True).needs_quota


def test_a_user_can_neither_rewrite_its_runtime_nor_take_it_out_of_its_quota():
    stored = Stored.of("trainjob")
    stored.start(workload := stored.admitted())
    old = stored.job()
    smaller = Job(KIND, KIND.with_runtime(old.obj, {"spec": {}}))
    unpatched = templates.restored(old, workload)
    faults = [
        updates.fault(old, new, workload, has_default_queue=False) for new in (smaller, unpatched)
    ]
    assert names.RUNTIME_ANNOTATION in faults[0] and "out of its queue" in faults[1]


@pytest.mark.parametrize(
    "reference, want",
    [
        ({"name": "a"}, 'ClusterTrainingRuntime "a" does not exist'),
        ({"name": "a", "kind": "TrainingRuntime"}, 'TrainingRuntime "ml/a" does not exist'),
        ("a", "must be a mapping"),
    ],
)
async def test_a_missing_runtime_is_named(reference, want):
    stored = Stored.of("trainjob")
    job = stored.job()
    stored.apply(Update(job.obj | {"spec": {"runtimeRef": reference}}))
    with pytest.raises(runtimes.RuntimeNotFound, match=want):
        await runtimes.recorded(SimpleNamespace(get=AsyncMock(return_value=None)), stored.job())
