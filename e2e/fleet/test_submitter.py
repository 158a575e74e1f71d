"""A job's submitter is whom the API server names, whatever a manifest or an edit says."""

import json

import pytest

from e2e.fleet.viewing import editor
from e2e.support import manifests
from e2e.support.manifests import JOB, QUEUE_LABEL
from e2e.support.waiting import eventually
from fleetqueue.api.names import FIRST_SLICE_UID_ANNOTATION
from fleetqueue.api.names import SUBMITTER_ANNOTATION as SUBMITTER
from fleetqueue.api.objects import Resource, annotations_of, dig
from fleetqueue.api.resources import POD, WORKLOAD

pytestmark = pytest.mark.together

STATEFUL_SET = Resource("apps/v1", "StatefulSet", "statefulsets")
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


def as_user(team, user, *words, obj=None):
    given = ("-f", "-") if obj else ()
    flags = "--as", user, "-n", team.name, "-o", "json"
    done = team.manager.kubectl(*words, *given, *flags, stdin=json.dumps(obj))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def claiming(team, kind, labels, **metadata):
    metadata |= {"labels": labels, "annotations": {SUBMITTER: "the-boss"}}
    return kind.new(team.key("claims"), metadata=metadata, spec=SPECS[kind])


def its_workload(team):
    [workload] = eventually(lambda: team.manager.list(WORKLOAD, team.name))
    return workload


@pytest.mark.parametrize("kind", SPECS, ids=lambda kind: kind.kind)
def test_neither_a_manifest_nor_an_edit_names_another_submitter(team, manager, kind):
    team.fleet(0, 0, quota=0)
    ada, bo = editor(team, "ada"), editor(team, "bo")
    created = as_user(team, ada, "create", obj=claiming(team, kind, {QUEUE_LABEL: "q"}))
    workload = its_workload(team)
    for obj in (created, workload):
        assert annotations_of(obj)[SUBMITTER] == ada
        name = f"{obj['kind']}/{obj['metadata']['name']}"
        for edit in (f"{SUBMITTER}=the-boss", f"{SUBMITTER}-"):
            # The operator's field manager is no more than a name.
            words = "annotate", name, edit, "--overwrite", "--field-manager=fleetqueue"
            assert annotations_of(as_user(team, bo, *words))[SUBMITTER] == ada
    renamed = as_user(team, bo, "annotate", name, f"{FIRST_SLICE_UID_ANNOTATION}=another")
    assert FIRST_SLICE_UID_ANNOTATION not in annotations_of(renamed)
    manager.delete(kind, team.key("claims"))


def test_a_job_that_is_labelled_later_is_that_of_the_user_who_queued_it(team, manager):
    team.queue(manager, 0)
    ada, bo = editor(team, "ada"), editor(team, "bo")
    as_user(team, ada, "create", obj=claiming(team, JOB, {}))
    as_user(team, bo, "label", "job/claims", f"{QUEUE_LABEL}=q")
    assert annotations_of(its_workload(team))[SUBMITTER] == bo
    manager.delete(JOB, team.key("claims"))


def test_a_child_claims_nothing_either_and_a_worker_believes_only_its_own_server(team, east):
    team.fleet(8, 0)
    parent = team.submit("parent").runs(east)
    ada, mine = editor(team, "ada"), annotations_of(parent.created)[SUBMITTER]
    assert annotations_of(parent.workload(east))[SUBMITTER] == mine
    assert annotations_of(parent.job(east))[SUBMITTER] not in ("", mine)
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "parent", "controller": True}
    owner["uid"] = dig(parent.created, "metadata", "uid")
    child = claiming(team, JOB, {QUEUE_LABEL: "q"}, ownerReferences=[owner])
    assert annotations_of(as_user(team, ada, "create", obj=child))[SUBMITTER] == ada
