"""A child Job's pod template, when its parent's controller resumes it after an eviction."""

import pytest

from fleetqueue.api.models.flavors import ResourceFlavorSpec
from fleetqueue.api.objects import annotations_of, clone, labels_of
from fleetqueue.integrations import child_jobs, templates
from fleetqueue.integrations.child_jobs import APPLIED_ANNOTATION
from fleetqueue.workload.model import Workload
from tests.builders import a_workload
from tests.integrations.stored import Stored

SPOT, OWN = {"key": "spot", "operator": "Exists"}, {"key": "own", "operator": "Exists"}
FIRST = ResourceFlavorSpec.model_validate({"nodeLabels": {"gpu": "a100"}, "tolerations": [SPOT]})
SECOND = ResourceFlavorSpec.model_validate({"nodeLabels": {"pool": "t4"}})


def started(flavor, kind="jobset", pod=None, **update):
    """The parent's first pod template, once it has been admitted on that flavor."""
    job = Stored.of(kind).job()
    name, _, template, _ = job.pod_sets[0]
    template["spec"] |= pod or {}
    admitted = a_workload(job).admitted()
    workload = admitted.check("c", "Ready", podSetUpdates=[{"name": name, **update}]).json()
    for assignment in workload["status"]["admission"]["podSetAssignments"]:
        assignment["flavors"] = {"cpu": "it"}
    return templates.started(job, Workload(workload), {"it": flavor}).pod_sets[0].template


def resumed(child, parent):
    """Merges as JobSet's controller does, and then applies the webhook."""
    merged = clone(child)
    for field in ("labels", "annotations"):
        merged["metadata"][field] |= parent["metadata"][field]
    merged["spec"]["nodeSelector"] |= parent["spec"]["nodeSelector"]
    present = merged["spec"].setdefault("tolerations", [])
    present += [each for each in parent["spec"].get("tolerations", ()) if each not in present]
    return child_jobs.pruned(child, merged, [FIRST, SECOND])


@pytest.mark.parametrize("kind", ["jobset", "mpijob"])
def test_nothing_of_the_first_admission_is_left(kind):
    child = started(FIRST, kind, labels={"paid": "yes"}, annotations={"booking": "7"})
    assert labels_of(child)["paid"] and annotations_of(child)["booking"]
    assert resumed(child, started(SECOND, kind)) == started(SECOND, kind)


def test_what_others_added_to_the_child_stays():
    child = started(FIRST)
    child["spec"]["nodeSelector"]["tenant"] = "ml"
    child["spec"]["tolerations"].append(OWN)
    pod = resumed(child, started(SECOND))["spec"]
    assert (pod["nodeSelector"], pod["tolerations"]) == ({"tenant": "ml", "pool": "t4"}, [OWN])


def test_the_users_edits_between_two_runs_reach_the_child():
    child = started(FIRST, pod={"nodeSelector": {"zone": "a"}})
    parent = started(SECOND, pod={"nodeSelector": {"gpu": "a100"}, "tolerations": [SPOT]})
    assert resumed(child, parent) == parent


@pytest.mark.parametrize("record", [None, "not JSON", '{"keys": 7}'])
def test_a_child_without_a_record_loses_what_a_flavor_would_have_added(record):
    child = started(FIRST, pod={"nodeSelector": {"tenant": "ml"}})
    del child["metadata"]["annotations"][APPLIED_ANNOTATION]
    child["metadata"]["annotations"] |= {APPLIED_ANNOTATION: record} if record else {}
    pod = resumed(child, started(SECOND))["spec"]
    assert pod["nodeSelector"] == {"tenant": "ml", "pool": "t4"} and "tolerations" not in pod


def test_a_job_that_is_restored_without_its_workload_loses_the_record():
    stored = Stored.of("jobset")
    stored.start(stored.admitted())
    assert APPLIED_ANNOTATION in str(stored.job().obj)
    assert APPLIED_ANNOTATION not in str(templates.restored(stored.job(), None).obj)
