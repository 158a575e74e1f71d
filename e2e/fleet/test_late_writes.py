"""A manager's creates land on a worker again, long after they were sent."""

from contextlib import contextmanager

import pytest

from e2e.providers import Capability
from e2e.support import manifests
from e2e.support.cluster import Refused
from e2e.support.manifests import GPU, JOB, JOBSET, QUEUE_LABEL
from e2e.support.team import Submitted
from e2e.support.waiting import eventually
from fleetqueue.api import conditions, names
from fleetqueue.api.objects import annotations_of, clone, key_of, labels_of
from fleetqueue.api.resources import POD, WORKLOAD
from fleetqueue.integrations import registry, templates
from fleetqueue.integrations.job import Job


@contextmanager
def creates_on(worker, team):
    """Yields a list that afterwards has each (resource, body) that the manager created there."""
    sent = []
    with (
        worker.history(WORKLOAD, team.name) as copies,
        worker.history(JOB, team.name) as jobs,
        worker.history(JOBSET, team.name) as sets,
        worker.history(POD, team.name) as pods,
    ):
        yield sent
    for resource, events in ((WORKLOAD, copies), (JOB, jobs), (JOBSET, sets), (POD, pods)):
        made = (obj for event, obj in events if event == "ADDED")
        sent += [
            (resource, as_sent(resource, o)) for o in made if names.ORIGIN_LABEL in labels_of(o)
        ]


def as_sent(resource, obj):
    """Without what the worker's API server and webhook have added."""
    if resource in (JOB, JOBSET):
        job = Job(next(kind for kind in registry.ALL if kind.resource == resource), obj)
        obj = templates.restored(job, None).with_run_policy(suspend=True).portable().obj
    marks = {"labels": labels_of(obj), "annotations": annotations_of(obj)}
    return resource.new(key_of(obj), metadata=marks, spec=obj["spec"])


def assert_refused(worker, resource, obj):
    with pytest.raises(Refused, match="which a manager sent it for") as refusal:
        worker.create(resource, obj)
    assert refusal.value.code == 409


def a_pod(team, name, labels=None, annotations=None):
    container = manifests.container(seconds=0, resources={"limits": {GPU: 1}})
    metadata = {"labels": {QUEUE_LABEL: "q"} | (labels or {}), "annotations": annotations or {}}
    spec = {"restartPolicy": "Never", "containers": [container]}
    made = team.make(team.manager, POD, POD.new(team.key(name), metadata=metadata, spec=spec))
    return Submitted(team, team.manager, POD, made)


@pytest.mark.needs(Capability.CUT_LINK)
def test_late_creates_start_nothing_and_leave_nothing(team, provider, manager, east, west):
    def left_on_east():
        return [
            key_of(o) for kind in (WORKLOAD, JOB, JOBSET, POD) for o in east.list(kind, team.name)
        ]

    team.fleet(8, 0)
    with creates_on(east, team) as sent:
        done = team.submit("done", seconds=0)
        moved = team.submit("moved")
        deleted = team.submit("deleted", kind=JOBSET, spec=manifests.jobset_spec(workers=1))
        group = {names.POD_GROUP: "gang"}, {names.POD_GROUP_SIZE_ANNOTATION: "2"}
        pods = [a_pod(team, "single"), *(a_pod(team, name, *group) for name in "ab")]
        done.completes()
        eventually(lambda: [pod.status("phase") for pod in pods], ["Succeeded"] * 3)
        eventually(lambda: deleted.job(east))
        manager.delete(JOBSET, deleted.key)
        moved.runs(east)
        team.set_gpus(west, 8)
        team.use_workers(west)
        moved.set_active(False)
        eventually(lambda: moved.holds("QuotaReserved"), False)
        moved.set_active(True)
        moved.runs(west)
        eventually(left_on_east, [])
    copies = {key_of(obj): obj for resource, obj in sent if resource == WORKLOAD}
    jobs = [(resource, obj) for resource, obj in sent if resource != WORKLOAD]
    assert (len(copies), len(jobs)) == (5, 6)
    run = moved.uid(west)

    # Or the manager would remove each copy before its job could follow.
    provider.set_link(east.name, "cut")
    for resource, obj in jobs:
        assert_refused(east, resource, obj)
        untied = clone(obj)  # as stock Kueue sends it
        del untied["metadata"]["annotations"][names.COPY_UID_ANNOTATION]
        assert_refused(east, resource, untied)
    for copy in copies.values():
        east.create(WORKLOAD, copy)
    eventually(lambda: all(conditions.is_true(east.get(WORKLOAD, k), "Admitted") for k in copies))
    for resource, obj in jobs:
        assert_refused(east, resource, obj)
    provider.set_link(east.name, "up")

    eventually(left_on_east, [])
    assert (moved.winner(), moved.uid(west)) == (west.name, run)


def test_a_create_that_is_repeated_while_its_job_runs_gets_a_conflict(team, east):
    team.fleet(8)
    job = team.submit("train").runs(east)
    eventually(lambda: job.workload(east)["metadata"].get("ownerReferences"))
    assert_refused(east, JOB, as_sent(JOB, job.job(east)))
