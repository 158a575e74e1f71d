"""What only Pods and their groups do."""

import hashlib

import pytest

from fleetqueue.api import conditions, names
from fleetqueue.api.actions import Create, Delete, Update, UpdateStatus, WakeAt, Warn
from fleetqueue.api.config import MultiKueue
from fleetqueue.api.objects import clone, finalizers_of, is_deleting, with_metadata
from fleetqueue.integrations.job import Job
from fleetqueue.integrations.pods import Pods, pod_info
from fleetqueue.lifecycle import reconcile
from fleetqueue.multikueue import dispatch
from fleetqueue.multikueue.worker_view import WorkerView
from fleetqueue.nodes.model import PodInfo
from fleetqueue.scheduler.summary import summarize
from fleetqueue.webhooks import submission, updates
from fleetqueue.workload import from_job
from fleetqueue.workload.model import Workload
from fleetqueue.workload.status import StatusUpdate
from tests.builders import NOW, WorkloadBuilder, a_copy, a_snapshot, a_workload
from tests.integrations.samples import example
from tests.integrations.stored import Stored
from tests.integrations.test_contract import sent_to_worker


def a_group_pod(name, gpus="1", size="3", **annotations):
    pod = example("kinds/pod-group")[1]
    pod["metadata"] |= {"name": name}
    pod["metadata"]["annotations"] = {names.POD_GROUP_SIZE_ANNOTATION: size, **annotations}
    pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] = gpus
    return pod


def a_group(**options):
    return Stored(Pods(), map(a_group_pod, "abc"), **options)


def running():
    group = a_group()
    workload = group.admitted()
    group.start(workload)
    return group.show({"phase": "Running"}), workload


def summary(actions):
    return [(type(a).__name__, a.obj["metadata"]["name"]) for a in actions]


def test_a_group_waits_for_all_its_pods_and_then_says_so():
    group = Stored(Pods(), map(a_group_pod, "ab"))
    assert not group.job().is_whole
    assert [type(action) for action in group.upkeep(None, NOW - 3595)] == [WakeAt]
    assert [a.message for a in group.upkeep(None)] == [
        'Pod group "gang" waits for all of its 3 pods'
    ]


@pytest.mark.parametrize("retriable, ready", [("true", False), ("false", True)])
def test_a_failed_pod_is_waited_for_only_if_it_may_be_replaced(retriable, ready):
    pods = [a_group_pod(name, **{names.RETRIABLE_ANNOTATION: retriable}) for name in "abc"]
    job = Stored(Pods(), pods).job()
    working = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    status = {"a": {"phase": "Failed"}, "b": working, "c": working}
    assert job.kind.pods_ready(job.with_status(status)) == ready


def test_fast_admission_takes_the_first_pod_for_all():
    job = Stored(Pods(), [a_group_pod("a", **{names.FAST_ADMISSION_ANNOTATION: "true"})]).job()
    assert job.is_whole and [each.size for each in job.pod_sets] == [3]


def test_its_workload_has_its_name_and_all_its_pods_as_owners():
    metadata = a_workload(a_group().job()).json()["metadata"]
    owners = [(o["name"], o.get("controller")) for o in metadata["ownerReferences"]]
    assert (metadata["name"], owners) == ("gang", [("a", True), ("b", None), ("c", None)])
    assert metadata["annotations"][names.GROUP_WORKLOAD_ANNOTATION] == "true"


def test_a_pod_too_many_is_deleted_and_never_started():
    group, workload = running()
    group.submit(a_group_pod("d"))
    assert not group.job(workload).suspended
    assert summary(group.upkeep(workload)) == [("Update", "d"), ("Delete", "d"), ("Warn", "d")]


def test_a_failed_pod_is_replaced_within_the_groups_quota():
    group, workload = running()
    group["a"]["status"]["phase"] = "Failed"
    assert group.job(workload).outcome is None
    group.submit(a_group_pod("d"))
    [released] = group.upkeep(workload)
    assert summary([released]) == [("Update", "a")] and not finalizers_of(released.obj)
    group.objects["ml/a"] = released.obj
    [adoption] = group.upkeep(workload)
    assert [owner["name"] for owner in adoption.obj["metadata"]["ownerReferences"]] == list("abcd")
    group.start(workload)
    assert not pod_info.is_gated(group["d"]) and group.job(workload).is_as_large_as(workload)
    for name in "bcd":
        group[name]["status"] = {"phase": "Succeeded"}
    assert group.job(workload).outcome == (True, "Pods succeeded: 3/3.")


@pytest.mark.parametrize("claims_the_role", [False, True])
def test_a_larger_replacement_stays_gated_and_harms_no_other(claims_the_role):
    group, workload = running()
    group["a"]["status"]["phase"] = "Failed"
    role = {names.ROLE_ANNOTATION: pod_info.role_of(group["a"])} if claims_the_role else {}
    group.submit(a_group_pod("d", gpus="8", **role))
    job = group.job(workload)
    assert not job.suspended and job.is_as_large_as(workload)
    assert [(type(a), a.reason) for a in group.upkeep(workload)] == [(Warn, "NoPlaceInGroup")]


def test_a_pod_that_is_resized_while_it_runs_is_out_of_step():
    group, workload = running()
    group["b"]["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "9"
    assert not group.job(workload).is_as_large_as(workload)


def test_a_pod_that_succeeded_gives_back_its_quota_and_counts_even_when_deleted():
    group, workload = running()
    group["a"]["status"]["phase"] = "Succeeded"
    group.apply(Delete(group["a"]), Delete(group["b"]))
    assert list(group.job(workload).reclaimable_pods.values()) == [1]
    assert summary(group.upkeep(workload)) == [("Update", "b")]
    group.apply(Delete(group["c"]))
    group.apply(*group.upkeep(workload))
    assert not any(map(finalizers_of, group.objects.values()))


def test_evicted_pods_hold_the_quota_until_they_end_and_a_clean_exit_is_no_success():
    group, workload = running()
    for pod in group.objects.values():
        pod["spec"]["nodeName"] = "gpu-1"
    group.apply(Update(group.job(workload).with_run_policy(suspend=True).obj))
    assert all(map(is_deleting, group.objects.values())) and group.job(workload).has_pods
    assert group.show({"phase": "Succeeded"}).job(workload) is None


def test_evicted_pods_are_told_why_first_unless_that_keeps_failing():
    group, workload = running()
    (update := StatusUpdate(workload, NOW)).preempt("InClusterQueue", "For another")
    assert group.upkeep(update.workload, NOW + 6) == []
    marks = group.upkeep(update.workload, NOW)
    assert summary(marks) == [("UpdateStatus", name) for name in "abc"]
    state = conditions.state_of(marks[0].obj, "TerminationTarget")
    assert state == (True, "WorkloadEvictedDueToPreempted", "For another")
    for mark in marks:
        group.apply(mark)
    assert group.upkeep(update.workload, NOW) == []


@pytest.mark.parametrize("reason", ["Preempted", "NodeFailures"])
def test_the_workload_of_an_evicted_group_is_requeued_but_not_that_of_a_lone_pod(reason):
    for stored, want in ((a_group(), True), (Stored.of("pod"), False)):
        (update := StatusUpdate(stored.admitted(), NOW)).evict(reason, "")
        update.release()
        assert update.workload.is_true("Requeued") is want


def test_finalizers_go_only_once_the_result_is_recorded():
    group, workload = running()
    assert group.show({"phase": "Succeeded"}).upkeep(workload) == []
    finished = a_workload(a_group().job()).admitted().condition("Finished", True, "Succeeded")
    assert summary(group.upkeep(finished.build())) == [("Update", name) for name in "abc"]


def test_a_group_leaves_alone_a_hand_written_workload_of_its_name():
    group = a_group()
    bare = group.admitted().with_metadata(ownerReferences=[], labels={}, annotations={})
    assert not group.job(bare).may_own(bare)
    assert [action.reason for action in group.upkeep(bare)] == ["WorkloadNameConflict"]
    assert group.job().may_own(bare.with_annotations({names.GROUP_WORKLOAD_ANNOTATION: "true"}))


def test_a_pod_set_has_the_name_that_kueue_gives_it():
    container = {"name": "c", "image": "pause", "resources": {"requests": {"cpu": "1"}}}
    pod = a_group_pod("a") | {"spec": {"containers": [container], "priority": 0}}
    shape = (
        '{"spec":{"affinity":null,"containers":[{"ports":null,"resources":{"requests":{"cpu":"1"}}}],'
        '"initContainers":null,"nodeSelector":null,"overhead":null,"priority":0,"resourceClaims":null,'
        '"runtimeClassName":null,"tolerations":null,"topologySpreadConstraints":null}}'
    )
    assert pod_info.role_of(pod) == hashlib.sha256(shape.encode()).hexdigest()[:8]


def test_a_replacement_finds_the_pod_set_that_an_earlier_release_has_named():
    earlier = {names.ROLE_ANNOTATION: pod_info.role_hash(a_group_pod("a"))}
    workload = Stored(Pods(), [a_group_pod(name, **earlier) for name in "abc"]).admitted()
    group = Stored(Pods(), [a_group_pod("a"), *(a_group_pod(name, **earlier) for name in "bc")])
    group.start(workload)
    assert not any(map(pod_info.is_gated, group.objects.values()))


def test_a_pod_that_is_deleted_before_it_has_a_node_holds_no_quota():
    pod = next(iter(running()[0].objects.values()))
    deleted = with_metadata(pod, deletionTimestamp="2026-01-01T00:00:00Z")
    for node, holds in (("gpu-1", True), ("", False)):
        kept = deleted | {"spec": pod["spec"] | {"nodeName": node}}
        assert (pod_info.may_be_running(kept), bool(PodInfo.of(kept).workload)) == (holds, holds)


def test_new_pods_may_use_the_name_of_a_finished_group():
    finished = a_workload(a_group().job()).condition("Finished", True, "Succeeded")
    workload = finished.with_metadata(finalizers=[]).build()
    assert a_group(cluster="later").upkeep(workload) == [Delete(workload.stored)]


def test_the_worker_follows_a_group_whose_pods_are_replaced_on_the_manager():
    local = a_group(for_fleet=True)
    workload, there = sent_to_worker(local)

    def differences():
        wanted = local.job(workload).obj | {"metadata": there["c"]["metadata"]}
        return Pods().remote_writes(wanted, there.as_remote().obj)

    assert differences() == []
    del local.objects["ml/a"]
    there["b"]["status"] = {"phase": "Failed"}
    local.submit(a_group_pod("b"))
    local.submit(a_group_pod("d"))
    assert summary(differences()) == [("Delete", "a"), ("Delete", "b"), ("Create", "d")]
    assert Pods().merged_status(local.job(workload).obj, there.as_remote().obj)["b"] == {}


def test_a_pod_that_succeeded_is_not_sent_to_the_next_worker():
    local = a_group(for_fleet=True)
    local["a"]["status"] = {"phase": "Succeeded"}
    assert list(sent_to_worker(local)[1].objects) == ["ml/b", "ml/c"]


def test_the_next_worker_waits_only_for_the_pods_that_it_was_sent():
    local = a_group(for_fleet=True)
    local["a"]["status"] = {"phase": "Succeeded"}
    workload, there = sent_to_worker(local)
    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    there["b"]["status"] = ready
    assert not there.job(workload).pods_ready
    assert there.show(ready).job(workload).pods_ready


def test_a_pod_that_is_stopped_on_its_worker_does_not_end_on_the_manager():
    local = a_group(for_fleet=True).show({"phase": "Running"})
    workload, there = sent_to_worker(local)
    there.show({"phase": "Succeeded"}).apply(Delete(there.as_remote().obj))
    job = local.job(workload)
    assert there.as_remote().outcome is None
    assert Pods().merged_status(job.obj, there.as_remote().obj) == job.status


def test_what_the_workers_api_server_fills_in_is_not_sent():
    local = a_group(for_fleet=True)
    local["a"]["spec"]["priority"] = 7
    job = local.job().obj
    job["metadata"]["labels"][names.ORIGIN_LABEL] = "hub"
    assert all("priority" not in write.obj["spec"] for write in Pods().writes(Create(job)))


@pytest.mark.parametrize(
    "pod, fault",
    [
        (a_group_pod("a", size="many"), "must be the number of pods"),
        (
            a_group_pod("a", **{names.PREBUILT_WORKLOAD: "other"}),
            "must name the pod group",
        ),
        (a_group_pod("a", **{names.POD_GROUP: "Not A Name"}), "cannot be an object's name"),
        (
            a_group_pod("a") | {"spec": {"nodeName": "node-1", "containers": []}},
            "use a nodeSelector",
        ),
    ],
)
def test_a_pod_that_could_never_start_is_refused(pod, fault):
    assert fault in submission.job_fault(Job.of(Pods(), pod))


def test_a_pod_whose_queue_label_is_empty_is_not_held_for_the_default_queue():
    pod = a_group_pod("a")
    pod["metadata"] |= {"namespace": "ml", "labels": {names.QUEUE_LABEL: ""}}
    assert not submission.may_get_default_queue(Job.of(Pods(), pod))


@pytest.mark.parametrize("label", [names.MANAGED_LABEL, names.QUEUE_LABEL, names.POD_GROUP])
def test_a_pod_keeps_the_labels_that_it_is_found_by(label):
    old = a_group()["a"]
    new = clone(old)
    del new["metadata"]["labels"][label]
    edit = (Job.of(Pods(), pod) for pod in (old, new))
    assert label in updates.fault(*edit, None, has_default_queue=False)


def test_a_group_that_takes_the_name_of_anothers_workload_does_not_hold_that_one_up():
    theirs = a_workload().with_metadata(name="gang").admitted().build()
    group = a_group()
    assert group.job(theirs).suspended
    assert [warning.reason for warning in group.upkeep(theirs)] == ["WorkloadNameConflict"]


def test_a_group_whose_first_pod_ends_before_the_rest_have_reached_the_worker():
    local = Stored.of("pod-group", for_fleet=True)
    workload, there = sent_to_worker(local)
    del there.objects["ml/gang-0"], there.objects["ml/gang-1"]
    assert there.show({"phase": "Succeeded"}).as_remote().outcome is None

    copy = a_copy().finished("Failed").build()
    view = WorkerView(copy=copy, job=there.show({"phase": "Failed"}).as_remote())
    fleet = dispatch.Fleet(MultiKueue(), ["east"], {"east": view})
    for _ in range(2):
        local.apply(*dispatch.copy_remote_status(workload, local.job(workload), fleet, NOW))
    assert local.job(workload).outcome == (False, "Pods succeeded: 0/3.")


@pytest.mark.parametrize("name", ["pod", "pod-group"])
def test_what_a_worker_adds_to_a_pod_does_not_put_it_out_of_sync(name):
    workload, there = sent_to_worker(Stored.of(name, for_fleet=True))
    for pod in there.objects.values():
        pod["spec"]["containers"][0]["resources"].setdefault("requests", {})["memory"] = "257Mi"
    copy = WorkloadBuilder(workload).unowned().build()
    job = there.job(copy)
    assert job.is_as_large_as(copy) and job.obj["spec"]["mismatched"] == []


def test_a_group_with_nothing_to_run_gives_its_quota_back_until_a_pod_is_replaced():
    group, workload = running()
    group.show({"phase": "Succeeded"})["c"]["status"]["phase"] = "Failed"

    def settle(now):
        nonlocal workload
        for _ in range(5):
            snapshot = a_snapshot(WorkloadBuilder(workload), group.job(workload))
            for action in reconcile.decide(snapshot, now):
                workload = Workload(action.obj) if isinstance(action, UpdateStatus) else workload
        info = summarize(workload.stored)
        return bool(info.reservation), info.waiting

    assert settle(NOW) == settle(NOW + 59) == (True, False)
    assert settle(NOW + 60) == (False, False)
    assert "create the missing pods" in workload.state_of("QuotaReserved").message
    group.submit(a_group_pod("d"))
    assert settle(NOW + 3600) == (False, True)


def test_a_pod_that_claims_more_devices_than_its_role_stays_gated():
    pods = [a_group_pod(name, **{names.ROLE_ANNOTATION: "worker"}) for name in "abc"]
    pods[2]["spec"]["resourceClaims"] = [{"name": "gpus", "resourceClaimTemplateName": "eight"}]
    assert Stored(Pods(), pods).job(None).obj["spec"]["mismatched"] == ["c"]


def test_a_label_is_copied_from_any_pod_of_the_group():
    pods = [a_group_pod(name) for name in "abc"]
    pods[2]["metadata"]["labels"] |= {"project": "llm", "other": "x"}
    made = from_job.new_workload(
        Stored(Pods(), pods).job(), a_snapshot(None, None).priorities, ["project"]
    )
    assert made.metadata["labels"]["project"] == "llm"
    assert "other" not in made.metadata["labels"]
