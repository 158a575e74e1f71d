"""A job's submitter is whom the API server names, whatever a manifest or an edit says."""

import pytest

from e2e.support import manifests
from e2e.support.cluster import Refused
from e2e.support.manifests import JOB, QUEUE_LABEL
from e2e.support.users import Editor
from e2e.support.waiting import eventually
from fleetqueue.api.names import FIRST_SLICE_UID_ANNOTATION, SUBMITTED_ANNOTATION
from fleetqueue.api.names import SUBMITTER_ANNOTATION as SUBMITTER
from fleetqueue.api.objects import Resource, annotations_of, controller_of, dig, key_of
from fleetqueue.api.resources import POD, WORKLOAD
from fleetqueue.webhooks.submitter import SLICE_LINKS

pytestmark = pytest.mark.together

STATEFUL_SET = Resource("apps/v1", "StatefulSet", "statefulsets")
CRON_JOB = Resource("batch/v1", "CronJob", "cronjobs")
TEMPLATE = manifests.job_spec()["template"]
SELECTED = {"labels": {"app": "serve"}}
SPECS = {
    JOB: manifests.job_spec(suspend=True),
    POD: TEMPLATE["spec"],
    STATEFUL_SET: {
        "selector": {"matchLabels": SELECTED["labels"]},
        "template": {"metadata": SELECTED, "spec": TEMPLATE["spec"] | {"restartPolicy": "Always"}},
    },
}


def claiming(team, kind, labels, **metadata):
    metadata |= {"labels": labels, "annotations": {SUBMITTER: "the-boss"}}
    return kind.new(team.key("claims"), metadata=metadata, spec=SPECS[kind])


def its_workload(team):
    [workload] = eventually(lambda: team.manager.list(WORKLOAD, team.name))
    return workload


@pytest.mark.parametrize("kind", SPECS, ids=lambda kind: kind.kind)
def test_neither_a_manifest_nor_an_edit_names_another_submitter(team, manager, kind):
    def edited(resource, obj, annotations):
        # The operator's field manager is no more than a name.
        edit = {"metadata": {"annotations": annotations}}
        return annotations_of(bo.patch(resource, key_of(obj), edit, "?fieldManager=fleetqueue"))

    team.fleet(0, quota=0)
    ada, bo = Editor(team, "ada"), Editor(team, "bo")
    created, workload = (
        ada.create(kind, claiming(team, kind, {QUEUE_LABEL: "q"})),
        its_workload(team),
    )
    for resource, obj in ((kind, created), (WORKLOAD, workload)):
        assert annotations_of(obj)[SUBMITTER] == ada.user
        for value in ("the-boss", None):
            assert edited(resource, obj, {SUBMITTER: value})[SUBMITTER] == ada.user
    for link in (FIRST_SLICE_UID_ANNOTATION, *SLICE_LINKS):
        assert link not in edited(WORKLOAD, workload, {link: "another"})
    manager.delete(kind, team.key("claims"))


def test_a_job_that_is_labelled_later_is_that_of_the_user_who_queued_it(team, manager):
    team.queue(manager, 0)
    ada, bo = Editor(team, "ada"), Editor(team, "bo")
    key = key_of(ada.create(JOB, claiming(team, JOB, {})))
    bo.patch(JOB, key, {"metadata": {"labels": {QUEUE_LABEL: "q"}}})
    assert annotations_of(its_workload(team))[SUBMITTER] == bo.user
    manager.delete(JOB, key)


def test_a_child_claims_nothing_either_and_a_worker_believes_only_its_own_server(team, east):
    team.fleet(8)
    parent = team.submit("parent").runs(east)
    ada, mine = Editor(team, "ada"), annotations_of(parent.created)[SUBMITTER]
    assert annotations_of(parent.workload(east))[SUBMITTER] == mine
    assert annotations_of(parent.job(east))[SUBMITTER] not in ("", mine)
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "parent", "controller": True}
    owner["uid"] = dig(parent.created, "metadata", "uid")
    child = claiming(team, JOB, {QUEUE_LABEL: "q"}, ownerReferences=[owner])
    assert annotations_of(ada.create(JOB, child))[SUBMITTER] == ada.user


def test_an_editor_holds_a_workload_but_makes_it_no_older_smaller_or_more_urgent(team, manager):
    team.queue(manager, 0)
    ada, job = Editor(team, "ada"), team.submit("waits")
    key = key_of(workload := its_workload(team))
    older = {"metadata": {"annotations": {SUBMITTED_ANNOTATION: "2000-01-01T00:00:00Z/1"}}}
    smaller = [each | {"count": 0} for each in workload["spec"]["podSets"]]
    for edit in (older, {"spec": {"priority": 99}}, {"spec": {"podSets": smaller}}):
        with pytest.raises(Refused, match="only those who may create Workloads"):
            ada.patch(WORKLOAD, key, edit, "?fieldManager=fleetqueue")
    ada.patch(WORKLOAD, key, {"metadata": {"labels": {"mine": "yes"}}, "spec": {"active": False}})
    assert manager.patch(WORKLOAD, key, {"spec": {"priority": 99}})["spec"]["priority"] == 99
    manager.delete(JOB, key_of(job.created))


def test_the_jobs_of_a_cron_job_are_those_of_the_last_user_who_changed_them(team, manager):
    def template_after(edit):
        stored = bo.patch(CRON_JOB, key, {"spec": edit})
        return annotations_of(stored["spec"]["jobTemplate"])[SUBMITTER]

    team.queue(manager, 0)
    ada, bo, key = Editor(team, "ada"), Editor(team, "bo"), team.key("nightly")
    claim = {"labels": {QUEUE_LABEL: "q"}, "annotations": {SUBMITTER: "the-boss"}}
    spec = {"schedule": "@every 1s", "concurrencyPolicy": "Forbid"}
    spec["jobTemplate"] = {"metadata": claim, "spec": SPECS[JOB]}
    ada.create(CRON_JOB, CRON_JOB.new(key, spec=spec))
    assert annotations_of(its_workload(team))[SUBMITTER] == ada.user
    [made] = manager.list(JOB, team.name)
    owner = controller_of(made) | {"blockOwnerDeletion": False}
    child = claiming(team, JOB, claim["labels"], ownerReferences=[owner])
    assert annotations_of(bo.create(JOB, child))[SUBMITTER] == bo.user
    assert template_after({"suspend": True, "jobTemplate": {"metadata": claim}}) == ada.user
    assert template_after({"jobTemplate": {"spec": {"parallelism": 2}}}) == bo.user
    manager.delete(CRON_JOB, key)
