"""Pods of a group that have failed or been evicted, and their replacements."""

from fleetqueue.api.actions import Update, WakeAt
from fleetqueue.api.times import format_time
from fleetqueue.integrations.pods import pod_info
from fleetqueue.integrations.pods.replaced import REPLACEMENT_SECONDS
from fleetqueue.lifecycle import reconcile
from fleetqueue.workload.model import WAITING_FOR_REPLACEMENTS, Workload
from fleetqueue.workload.status import StatusUpdate
from tests.builders import NOW, WorkloadBuilder, a_snapshot, a_workload, written
from tests.integrations.stored import Stored
from tests.integrations.test_pods import a_group_pod, running, summary


def evicted():
    """Its pods have exited with 0 on SIGTERM, and its quota is back."""
    group, workload = running()
    (update := StatusUpdate(workload, NOW)).preempt("InClusterQueue", "For another")
    for mark in group.upkeep(update.workload):
        group.objects[f"ml/{mark.obj['metadata']['name']}"] = mark.obj
    group.apply(Update(group.job(workload).with_run_policy(suspend=True).obj))
    for pod in group.objects.values():
        pod["metadata"]["deletionTimestamp"] = format_time(NOW)
        pod["status"]["phase"] = "Succeeded"
    update.release()
    return group, update.workload


def waiting_state(group, workload):
    actions = reconcile.decide(
        a_snapshot(WorkloadBuilder(workload.stored), group.job(workload)), NOW
    )
    return Workload(written(actions)).state_of(WAITING_FOR_REPLACEMENTS)


def test_evicted_pods_keep_their_groups_workload_for_a_minute_and_have_not_succeeded():
    group, workload = evicted()
    assert group.job(workload).outcome is None and not group.job(workload).reclaimable_pods
    assert waiting_state(group, workload)[:2] == (True, "Preempted")
    assert group.upkeep(workload) == [WakeAt(NOW + REPLACEMENT_SECONDS)]
    for each, now in (
        (workload, NOW + REPLACEMENT_SECONDS),
        (workload.with_spec(active=False), NOW),
    ):
        assert summary(group.upkeep(each, now)) == [("Update", name) for name in "abc"]


def test_an_evicted_group_is_queued_again_only_once_it_is_whole():
    group, workload = evicted()
    for name, left in zip("def", (2, 1, 0), strict=True):
        group.submit(a_group_pod(name))
        [released] = group.upkeep(workload)
        assert not pod_info.has_finalizer(released.obj)
        del group.objects[f"ml/{released.obj['metadata']['name']}"]
        assert group.job(workload).awaits_replacements == bool(left)
    (update := StatusUpdate(workload, NOW)).await_replacements(True)
    assert waiting_state(group, update.workload)[:2] == (False, "PodsReady")


def test_a_back_off_ends_while_a_group_waits_for_its_pods():
    group, workload = evicted()
    (update := StatusUpdate(workload, NOW)).delay(NOW - 1)
    actions = reconcile.decide(
        a_snapshot(WorkloadBuilder(update.workload.stored), group.job(workload)), NOW
    )
    after = Workload(written(actions))
    assert "requeueAt" not in after.status["requeueState"] and not after.is_waiting


def test_the_workload_of_a_lone_pod_that_was_preempted_never_says_that_it_is_back():
    (update := StatusUpdate(Stored.of("pod").admitted(), NOW)).evict("Preempted", "")
    update.release()
    update.requeue()
    assert not update.workload.is_true("Requeued")


def test_a_lone_pod_that_was_preempted_before_its_admission_is_back_in_its_queue():
    workload = a_workload(Stored.of("pod").job()).nominated("east").build()
    (update := StatusUpdate(workload, NOW)).evict("Preempted", "")
    update.release()
    assert update.workload.is_true("Requeued")
