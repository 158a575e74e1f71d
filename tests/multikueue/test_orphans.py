"""Whose a remote job is, and what becomes of one that has no Workload."""

from fleetqueue.api import names
from fleetqueue.api.objects import annotations_of
from fleetqueue.multikueue import orphans, shared_workers
from fleetqueue.workload.model import WorkloadCopy
from tests.builders import (
    COMPLETE,
    HUB,
    RUNNING,
    a_copy,
    a_job,
    a_sync_snapshot,
    a_view,
    a_workload,
    steps,
    written,
)
from tests.table import table

ADOPTER = a_workload(a_job(delegated=True, uid="again")).with_metadata(uid="adopter-uid")
DIGEST = {names.SPEC_HASH_ANNOTATION: ADOPTER.build().annotations[names.SPEC_HASH_ANNOTATION]}


def left_by(manager, status=RUNNING):
    marks = {names.ATTEMPT_ANNOTATION: "workload-uid/0"}
    marks |= {names.MANAGER_ANNOTATION: manager} if manager else {}
    copy = a_copy().admitted().with_metadata(annotations=marks)
    return a_view(copy, status and a_job(suspend=False, status=status, annotations=DIGEST))


@table(
    "sightings, want",
    {
        "any, before we have made ourselves known": ({"other": set()}, True),
        "one that has seen us": ({"us": {"other"}, "other": {"us"}}, True),
        "not one that has not": ({"us": {"other"}, "other": {"third"}}, False),
        "nor one with no Lease": ({"us": set()}, False),
    },
)
def test_a_peer_is(sightings, want):
    assert shared_workers.is_peer("other", "us", sightings) == want


def test_a_manager_answers_each_that_comes_and_then_rests():
    sightings = {"us": frozenset(), "new": frozenset({"us"})}
    assert not shared_workers.is_introduced("us", sightings)
    lease = {"metadata": {"annotations": shared_workers.introduction("us", sightings)}}
    after = shared_workers.merged([sightings, shared_workers.sightings_in(lease)])
    assert shared_workers.is_introduced("us", after)
    assert shared_workers.is_peer("us", "new", after)


@table(
    "workload, view, withdrawn, orphan, asks",
    {
        "ours, with its Workload": (a_workload(), left_by(HUB.uid), False, False, ...),
        "unmarked, with its Workload": (a_workload(), left_by(None), False, False, ...),
        "ours, and seen deleted": (None, left_by(HUB.uid), True, False, ...),
        "ours, running and unknown": (None, left_by(HUB.uid), False, True, True),
        "unmarked, running and unknown": (None, left_by(None), False, True, True),
        "ours, finished and unknown": (None, left_by(HUB.uid, COMPLETE), False, True, False),
        "a silent manager's, finished": (None, left_by("old", COMPLETE), False, True, True),
        "a silent manager's bare copy": (None, left_by("old", None), False, True, False),
    },
)
def test_a_remote_job_that_is(workload, view, withdrawn, orphan, asks):
    assert orphans.is_orphan(a_sync_snapshot(workload, view), withdrawn=withdrawn) == orphan
    assert not orphan or orphans.needs_confirmation(view, HUB.uid) == asks


def test_an_adopted_copy_is_marked_as_this_managers():
    actions = orphans.decide(a_sync_snapshot(None, left_by("old")), ADOPTER.build(), expired=False)
    assert shared_workers.manager_of(written(actions)) == HUB.uid
    assert orphans.made_for(WorkloadCopy(written(actions))) == "adopter-uid"


@table(
    "manager, want",
    {"our own is removed": (HUB.uid, ["Delete Job Foreground"]), "another's stays": ("old", [])},
)
def test_when_its_namesake_has_started_elsewhere(manager, want):
    namesake = ADOPTER.admitted(on="west").build()
    assert (
        steps(orphans.decide(a_sync_snapshot(None, left_by(manager)), namesake, expired=False))
        == want
    )


@table(
    "copy, is_kept",
    {
        "one that runs is kept": (a_copy().admitted(), True),
        "one that its worker has stopped is not": (a_copy().pending("evicted there"), False),
    },
)
def test_while_its_adopter_waits_for_quota(copy, is_kept):
    view = a_view(copy, a_job(suspend=not is_kept))
    assert view.has_unrecorded_run(a_workload().build()) == is_kept


def cluster(**annotations):
    return {"metadata": {"annotations": annotations}}


def test_a_confirmation_allows_the_sweep_that_it_was_given_for_and_no_other():
    assert orphans.pause("east", [], cluster()) is None
    assert orphans.pause("east", ["a"], cluster()).reason == "ManyRunningJobs"
    token = orphans.pause("east", ["a", "b"], cluster()).message.rpartition("=")[2]
    confirmed = cluster(**{names.CONFIRM_SWEEP_ANNOTATION: token})
    assert orphans.pause("east", ["b", "a"], confirmed) is None
    assert orphans.pause("east", ["a", "d"], confirmed).reason == "ManyRunningJobs"


def test_the_note_of_withdrawn_workloads_fits_an_annotation_and_goes_when_empty():
    uids = {orphans.short(f"{number:036}") for number in range(3 * orphans.MAX_WITHDRAWN)}
    noted = orphans.with_withdrawn(cluster(tadopters="kept"), uids).obj
    assert len(annotations_of(noted)[names.WITHDRAWN_ANNOTATION]) < 200 * 1024
    assert len(orphans.withdrawn_from(noted) & uids) == orphans.MAX_WITHDRAWN
    assert orphans.with_withdrawn(noted, uids) is None
    assert annotations_of(orphans.with_withdrawn(noted, []).obj) == {"tadopters": "kept"}
