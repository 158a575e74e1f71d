"""Making one worker match the record at home."""

from fleetqueue.api import names
from fleetqueue.api.objects import annotations_of, labels_of
from fleetqueue.integrations.pods import Pods, writes
from fleetqueue.multikueue import sync
from fleetqueue.multikueue.worker_view import WorkerBackoff
from tests.builders import (
    COMPLETE,
    NOW,
    RUNNING,
    a_copy,
    a_job,
    a_sync_snapshot,
    a_view,
    a_workload,
    having,
    states,
    steps,
    written,
)
from tests.integrations.stored import Stored
from tests.integrations.test_contract import sent_to_worker
from tests.integrations.test_pods import a_group, a_group_pod
from tests.table import table

LOCAL = a_workload(a_job(delegated=True))
OFFERED = LOCAL.nominated("east", "west")
WON = LOCAL.admitted(on="east", ago=1)
TAKEN = a_copy().admitted()
USED = TAKEN.with_metadata(labels={names.JOB_UID_LABEL: "remote-uid"})
OF_A_GROUP = USED.with_metadata(
    annotations=annotations_of(USED.json()) | {names.RECLAIMABLE_PODS_ANNOTATION: ""}
)
RUNS = a_view(USED, a_job(suspend=False, status=RUNNING))
EVICTED_ONCE = {"schedulingStats": {"evictions": [{"reason": "Preempted", "count": 1}]}}


def decide(workload, view=None, **fields):
    return sync.decide(a_sync_snapshot(workload, view, **fields), NOW)


@table(
    "view, fields, want",
    {
        "gets a copy": (a_view(), {}, ["Create Workload"]),
        "gets no job, even once it has admitted": (a_view(TAKEN), {}, []),
        "loses a copy from another reservation": (a_view(a_copy(1)), {}, ["Delete Workload"]),
        "keeps the job of a later run": (a_view(a_copy(1), RUNS.job), {}, ["Update Workload"]),
        "loses that if the job is elsewhere too": (
            a_view(a_copy(1), RUNS.job),
            {"job_elsewhere": True},
            ["Delete Job Foreground"],
        ),
        "loses a copy that was deactivated there": (
            a_view(a_copy().with_spec(active=False)),
            {},
            ["BackOff", "Delete Workload"],
        ),
        "is left alone after refusing": (
            a_view(backoff=WorkerBackoff("no", NOW + 4)),
            {},
            ["WakeAt 4"],
        ),
        "is then tried again": (a_view(backoff=WorkerBackoff("no", NOW)), {}, ["Create Workload"]),
        "gets nothing if it lacks the kind": (a_view(), {"ineligible": "no CRD"}, ["BackOff"]),
    },
)
def test_a_nominee(view, fields, want):
    assert steps(decide(OFFERED, view, **fields)) == want


def test_a_nominee_loses_the_job_of_an_earlier_run():
    offered_again = LOCAL.with_status(**EVICTED_ONCE).nominated("east")
    assert steps(decide(offered_again, RUNS)) == ["Delete Job Foreground"]


@table(
    "workload, view, fields, want",
    {
        "gets the job": (WON, a_view(TAKEN), {}, ["Create Job"]),
        "gets it once": (WON, RUNS, {}, []),
        "does not get it again after it was deleted": (WON, a_view(USED), {}, []),
        "needs its copy": (WON, a_view(), {}, []),
        "needs its copy admitted": (WON, a_view(TAKEN.evicted()), {}, []),
        "waits while the job is elsewhere": (WON, a_view(TAKEN), {"job_elsewhere": True}, []),
        "waits for a namesake to go": (WON, a_view(TAKEN), {"name_taken": True}, ["WakeAt 9"]),
        "waits for losing copies": (WON, a_view(TAKEN), {"copy_elsewhere": True}, ["WakeAt 2"]),
        "but not for long": (
            LOCAL.admitted(on="east", ago=3),
            a_view(TAKEN),
            {"copy_elsewhere": True},
            ["Create Job"],
        ),
        "gets no job that is being deactivated": (
            WON.with_spec(active=False),
            a_view(TAKEN),
            {},
            [],
        ),
    },
)
def test_the_winner(workload, view, fields, want):
    assert steps(decide(workload, view, **fields)) == want


@table(
    "workload",
    {
        "gone": None,
        "finished": WON.finished(),
        "without quota": LOCAL.with_status(**EVICTED_ONCE),
        "placed elsewhere": LOCAL.admitted(on="west"),
        "offered elsewhere": LOCAL.with_status(**EVICTED_ONCE).nominated("west"),
    },
)
def test_the_job_goes_and_then_the_copy_when_the_workload_is(workload):
    held = USED.with_metadata(finalizers=[names.IN_USE_FINALIZER])
    views = [RUNS, a_view(held), a_view(USED), a_view()]
    assert [steps(decide(workload, view)) for view in views] == [
        ["Delete Job Foreground"],
        ["Update Workload"],
        ["Delete Workload"],
        [],
    ]


@table(
    "workload", {"waiting": LOCAL, "offered": OFFERED, "offered elsewhere": LOCAL.nominated("west")}
)
def test_a_job_runs_on_if_its_workload_is_restored_to_when_it_was(workload):
    assert decide(workload, RUNS) == []


@table(
    "view",
    {
        "came late, for an earlier copy": a_view(
            USED, a_job(annotations={names.COPY_UID_ANNOTATION: "earlier"})
        ),
        "is from Kueue, which marks no reservation": a_view(
            USED.with_metadata(annotations={}), a_job()
        ),
    },
)
def test_a_nominee_does_not_keep_a_job_that(view):
    assert steps(decide(OFFERED, view)) == ["Delete Job Background"]


@table("length, labelled", {"that fits": (63, True), "unless it is too long": (64, False)})
def test_for_an_older_kueue_the_copys_name_is_also_in_a_label(length, labelled):
    name = "w" * length
    job = written(decide(WON.with_metadata(name=name), a_view(TAKEN)))
    assert annotations_of(job)[names.PREBUILT_WORKLOAD] == name
    assert labels_of(job).get(names.PREBUILT_WORKLOAD) == (name if labelled else None)


def test_a_job_missing_from_the_cache_at_home_removes_nothing():
    assert decide(WON, RUNS, job=None) == []


@table(
    "ago, job, want",
    {
        "the worker is asked to stop it": (1, RUNS.job, ["UpdateStatus Workload", "WakeAt 9"]),
        "it is deleted if the worker does not": (10, RUNS.job, ["Delete Job Foreground"]),
        "it is deleted once it has stopped": (1, a_job(), ["Delete Job Background"]),
        "a settled result goes home first": (10, a_job(status=having("FailureTarget")), []),
        "a final one too": (10, a_job(status=COMPLETE), []),
        "the copy goes last": (1, None, ["Delete Workload"]),
    },
)
def test_after_an_eviction_at_home(ago, job, want):
    assert steps(decide(WON.evicted(ago=ago), a_view(USED, job))) == want


def test_a_copy_that_holds_the_result_outlasts_an_eviction():
    assert decide(WON.evicted(), a_view(USED.finished())) == []


def test_a_worker_is_asked_to_stop_in_the_words_that_stock_kueue_knows():
    target = states(written(decide(WON.evicted(), RUNS)))["DeactivationTarget"]
    assert target == (True, "EvictedOnManagerCluster")


def test_an_evicted_job_is_not_deleted_if_it_has_changed_meanwhile():
    [delete] = decide(WON.evicted(), a_view(USED, a_job()))
    assert delete.unchanged


@table(
    "workload, copy, want",
    {
        "if its worker may be nominated again": (LOCAL.nominated("west"), TAKEN, True),
        "or its Workload may reserve again": (LOCAL, TAKEN, True),
        "not once another worker has won": (LOCAL.admitted(on="west"), TAKEN, False),
        "nor if it is of another reservation": (LOCAL.nominated("west"), a_copy(1), False),
        "nor after the end": (LOCAL.finished(), TAKEN, False),
    },
)
def test_a_copy_is_deleted_only_if_unchanged(workload, copy, want):
    [delete] = decide(workload, a_view(copy))
    assert delete.unchanged == want


def test_a_copy_has_the_same_spec_and_nothing_that_ties_it_to_home():
    copy, local = written(decide(OFFERED)), OFFERED.json()
    assert copy["spec"] == local["spec"]
    assert labels_of(copy) == {names.ORIGIN_LABEL: "hub"}
    assert copy["metadata"].keys() == {"name", "namespace", "labels", "annotations"}
    assert names.DELEGATED_ANNOTATION not in annotations_of(copy)
    assert "status" not in copy


def test_the_remote_job_is_the_users_original():
    job = a_job(delegated=True, suspend=False, ttlSecondsAfterFinished=0, backoffLimit=2)
    remote = written(decide(WON, a_view(TAKEN), job=job))
    assert not {"managedBy", "selector", "ttlSecondsAfterFinished"} & remote["spec"].keys()
    assert remote["spec"]["backoffLimit"] == 2
    assert labels_of(remote["spec"]["template"]) == {"app": "train"}
    tie = {names.PREBUILT_WORKLOAD: WON.json()["metadata"]["name"]}
    assert labels_of(remote) == {names.QUEUE_LABEL: "training", names.ORIGIN_LABEL: "hub", **tie}
    assert tie.items() <= annotations_of(remote).items()


def test_a_waiting_copy_follows_a_new_priority():
    assert written(decide(OFFERED.with_spec(priority=5), a_view(a_copy())))["spec"]["priority"] == 5


def test_a_new_priority_does_not_delay_the_job():
    reference = {"group": names.KUEUE_GROUP, "kind": "WorkloadPriorityClass", "name": "urgent"}
    copy = TAKEN.with_spec(priority=1000, priorityClassRef=reference)
    assert steps(decide(WON, a_view(copy))) == ["Create Job"]


@table(
    "digest, want",
    {
        "is kept if it is the same": ("new", []),
        "is not if it was edited": ("old", ["Update Workload"]),
    },
)
def test_a_late_job_that_has_taken_a_later_copy(digest, want):
    marks = {names.COPY_UID_ANNOTATION: "earlier", names.SPEC_HASH_ANNOTATION: digest}
    view = a_view(USED, a_job(suspend=False, status=RUNNING, annotations=marks))
    actions = decide(WON.with_metadata(annotations={names.SPEC_HASH_ANNOTATION: "new"}), view)
    assert steps(actions) == want
    assert all(names.OUTDATED_RUN_ANNOTATION in annotations_of(each.obj) for each in actions)


@table(
    "backoff, want",
    {
        "is sent": (None, ["Create Pod"]),
        "is not once it has been refused": (WorkerBackoff("no", NOW - 1), []),
    },
)
def test_the_missing_pod_of_a_group(backoff, want):
    local = a_group(for_fleet=True)
    workload, there = sent_to_worker(local)
    del there.objects["ml/b"]
    won = a_workload(local.job(workload)).admitted(on="east", ago=9)
    view = a_view(OF_A_GROUP, there.as_remote(), backoff=backoff)
    assert steps(decide(won, view, job=local.job(won.build()))) == want


SERVING = {names.SERVING_GROUP_ANNOTATION: "true"}
OF_A_SET = SERVING | {names.FAST_ADMISSION_ANNOTATION: "true"}
SEND, RELEASE = "Create Pod", "Update Pod"


@table(
    "marks, phase, node, want",
    {
        "a failed pod is released": ({}, "Failed", "east-1", [SEND, RELEASE]),
        "so is one that never ran": ({}, "Pending", "", [SEND, RELEASE]),
        "one that is stopping keeps its place": ({}, "Running", "east-1", []),
        "so does a success": ({}, "Succeeded", "east-1", []),
        "a server is released while it stops": (SERVING, "Running", "east-1", [RELEASE]),
        "a StatefulSet's other pods do not wait": (OF_A_SET, "Running", "east-1", [SEND, RELEASE]),
        "a server's clean exit is no success": (OF_A_SET, "Succeeded", "east-1", [RELEASE]),
    },
)
def test_a_deleted_pod_and_its_replacement_on_a_worker_that_runs_kueue(marks, phase, node, want):
    group = Stored(Pods(), [a_group_pod(name, **marks) for name in ("old", "new")])
    old = group["old"] | {"status": {"phase": phase}}
    old["metadata"]["deletionTimestamp"], old["spec"]["nodeName"] = "now", node
    wanted, remote = ({"metadata": {}, "spec": {"pods": [pod]}} for pod in (group["new"], old))
    assert steps(writes.for_kueue(wanted, remote)) == want
