"""What is particular to a RayService: it is edited while it runs, and its status goes stale."""

from types import SimpleNamespace

from fleetqueue.api import conditions
from fleetqueue.api.actions import Update
from fleetqueue.api.objects import clone
from fleetqueue.integrations.job import Job
from fleetqueue.lifecycle import reconcile
from fleetqueue.multikueue import sync
from fleetqueue.multikueue.worker_view import WorkerView
from fleetqueue.webhooks import updates
from tests.builders import HUB, NOW, a_workload
from tests.integrations.samples import SAMPLES
from tests.integrations.stored import Stored
from tests.integrations.test_contract import sent_to_worker

SAMPLE = SAMPLES["rayservice"]


def running():
    stored = Stored.of("rayservice")
    stored.start(workload := stored.admitted())
    return stored.show(SAMPLE.running), workload


def applied(old, workload, change):
    """The whole manifest again, through both webhooks."""
    spec = SAMPLE.objects[0]["spec"]
    change(spec)
    new, _ = updates.guarded(old, Job(old.kind, clone(old.obj) | {"spec": spec}), workload)
    return new, updates.fault(old, new, workload, has_default_queue=False)


def test_suspend_is_in_its_cluster_and_managed_by_is_not():
    spec = Stored.of("rayservice", for_fleet=True).job().obj["spec"]
    assert spec["rayClusterConfig"]["suspend"] and "managedBy" in spec and "suspend" not in spec


def test_a_new_serve_configuration_leaves_its_cluster_as_it_is():
    stored, workload = running()
    old = stored.job()
    new, fault = applied(old, workload, lambda spec: spec.update(serveConfigV2="other"))
    assert fault is None and new.obj["spec"]["serveConfigV2"] == "other"
    assert new.pod_sets == old.pod_sets and not new.suspended


def test_kuberays_own_spelling_is_no_edit():
    stored, workload = running()

    def change(spec):
        [group] = spec["rayClusterConfig"]["workerGroupSpecs"]
        group["scaleStrategy"] = {}
        group["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "1000m"

    assert applied(stored.job(), workload, change)[1] is None


def test_an_edit_that_would_start_a_second_cluster_is_refused():
    stored, workload = running()

    def change(spec):
        spec["rayClusterConfig"]["headGroupSpec"]["template"]["spec"]["nodeSelector"] = {"a": "b"}

    assert "would start a second cluster" in applied(stored.job(), workload, change)[1]


def test_a_new_serve_configuration_reaches_its_worker():
    local = Stored.of("rayservice", for_fleet=True)
    workload, there = sent_to_worker(local)
    old, new = local.job(), local.job()
    new.obj["spec"]["serveConfigV2"] = "other"
    assert updates.fault(old, new, workload, has_default_queue=False) is None
    copy = a_workload(old).admitted().build()

    def decide():
        view = WorkerView(copy=copy, job=there.as_remote())
        return sync.decide(sync.Snapshot("east", HUB, view, workload, new), NOW)

    there.apply(*decide())
    assert there.job().obj["spec"]["serveConfigV2"] == "other" and decide() == []


def test_once_its_pods_are_gone_it_is_no_longer_ready_and_only_then_restored():
    stored, _ = running()
    stored.apply(Update(stored.job().with_run_policy(suspend=True).obj))
    workload = a_workload(Stored.of("rayservice").job()).admitted().evicted().build()

    def steer(pods):
        snapshot = SimpleNamespace(job=stored.job(), fleet=None, pods=pods)
        stored.apply(*reconcile._steer_job(snapshot, workload, NOW))
        return stored.job().has_pods, stored.job().prepared

    assert [steer(pods) for pods in (["head"], [], [])] == [
        (True, True),
        (False, True),
        (False, False),
    ]
    assert conditions.state_of(stored.job().obj, "Ready").reason == "Suspended"
