from fleetqueue.api import conditions, names
from fleetqueue.api.conditions import State
from fleetqueue.api.resources import MULTIKUEUE_CLUSTER
from fleetqueue.integrations.pods import Pods
from fleetqueue.visibility import columns, pods, runs, unqueued, workers
from fleetqueue.workload.from_job import Priorities
from tests.builders import FLEET_CHECK, GPU, RUNNING, a_job, a_workload
from tests.integrations.stored import Stored
from tests.integrations.test_pods import a_group_pod
from tests.table import table

WORKLOAD = a_workload()
WAITS = "Waiting for its pods to start"
STATES = {
    "no quota": (WORKLOAD.pending("no room"), {}, "Pending", "no room"),
    "a back-off": (
        WORKLOAD.pending("lost").with_status(requeueState={"requeueAt": "2030-01-01T00:00:00Z"}),
        {},
        "Pending",
        "Backing off until 2030-01-01T00:00:00Z. lost",
    ),
    "deactivated": (WORKLOAD.with_spec(active=False), {}, "Held", "The workload is deactivated"),
    "quota, but no worker": (
        WORKLOAD.reserved().check(FLEET_CHECK, "Pending", "east: full").check("budget", "Pending"),
        {},
        "Placing",
        'east: full; Waiting for AdmissionCheck "budget"',
    ),
    "admitted": (WORKLOAD.admitted("east"), {}, "Starting", WAITS),
    "a pod that exists": (WORKLOAD.admitted("east"), {"active": 1}, "Starting", WAITS),
    "a pod that cannot start": (
        WORKLOAD.admitted("east").condition("PodsPending", True, "ErrImagePull", "no such image"),
        {"active": 1},
        "Starting",
        "no such image",
    ),
    "a pod that has just ended": (
        WORKLOAD.admitted("east").condition("PodsReady", False, "WaitForRecovery", ""),
        {"active": 1},
        "Running",
        None,
    ),
    "with pods": (WORKLOAD.admitted("east"), RUNNING, "Running", None),
    "evicted": (WORKLOAD.admitted("east").evicted(), RUNNING, "Stopping", "for a reason"),
    "done": (WORKLOAD.admitted("east").finished(), {}, "Succeeded", "the end"),
    "any other end": (WORKLOAD.finished("OutOfSync"), {}, "Failed", "the end"),
}


@table("workload, job_status, state, reason", STATES)
def test_a_run_says_how_far_its_job_has_come_and_why(workload, job_status, state, reason):
    status = runs.describe(workload.build(), a_job(status=job_status))["status"]
    assert (status["state"], status.get("reason")) == (state, reason)


def test_a_job_that_could_not_start_is_not_running_once_it_is_deleted():
    workload = WORKLOAD.admitted("east").condition("PodsPending", True, "ErrImagePull", "")
    assert runs.describe(workload.build(), None)["status"]["state"] == "Starting"


def test_a_run_has_its_workloads_name_and_its_jobs_labels():
    workload, job = WORKLOAD.admitted("east", gpus=4).build(), a_job(labels={"team": "vision"})
    run = runs.describe(workload, job)
    assert run["metadata"]["name"] == workload.name
    assert run["metadata"]["labels"]["team"] == "vision"
    assert (run["spec"]["requests"], run["status"]["cluster"]) == ({GPU: "4"}, "east")


def test_only_an_unfinished_run_mentions_that_its_worker_is_lost():
    def reason(workload):
        run = runs.describe(workload.build(), a_job(), link=State(False, "", "timed out"))
        return run["status"]["reason"]

    assert reason(WORKLOAD.admitted("east")).startswith('Worker "east" is unreachable')
    assert reason(WORKLOAD.admitted("east").finished()) == "the end"


def test_a_job_that_only_names_a_workload_is_not_its_job():
    own, other = a_job(), a_job(uid="other")
    assert runs.job_of(WORKLOAD.build(), [other, own]) is own
    assert runs.job_of(WORKLOAD.build(), [other]) is None


DRAINS = {
    "never asked": ({}, "Idle"),
    "asked, and waiting for a slot": ({"drain": "DrainRequired", "drain-state": "Idle"}, "Waiting"),
    "under way": ({"drain": "DrainRequired", "drain-state": "Draining"}, "Draining"),
}


@table("notes, state", DRAINS)
def test_a_worker_shows_its_drain_state(notes, state):
    annotations = {f"fleetqueue.io/{name}": value for name, value in notes.items()}
    metadata = {
        "uid": "u",
        "resourceVersion": "1",
        "creationTimestamp": "",
        "annotations": annotations,
    }
    worker = workers.describe(MULTIKUEUE_CLUSTER.new("east", metadata=metadata), None, 0)
    assert worker["status"] == {"health": "Unknown", "drainState": state, "runs": 0}


@table(
    "notes, reason, shown",
    {
        "in service": ({}, "Active", False),
        "evacuated": ({names.OUT_OF_SERVICE_ANNOTATION: "true"}, "Active", True),
        "a kind cannot be watched": ({}, conditions.PARTLY_WATCHED, True),
    },
)
def test_a_connected_worker_says_why_it_may_get_no_jobs(notes, reason, shown):
    metadata = {"uid": "u", "resourceVersion": "1", "creationTimestamp": "", "annotations": notes}
    cluster = MULTIKUEUE_CLUSTER.new("east", metadata=metadata)
    conditions.set_state(cluster, conditions.ACTIVE, State(True, reason, "why"), 0)
    assert workers.describe(cluster, None, 0)["status"].get("reason") == ("why" if shown else None)


def test_a_cell_is_one_line_that_no_terminal_obeys():
    run = runs.describe(WORKLOAD.pending("a\x1b[2J\nb\x9b\u202eé").build(), None)
    assert columns.cells(columns.RUNS, run, 0)[-1] == "a\\x1b[2J\\nb\\x9b\\u202eé"


CHOICES = {
    "the oldest that runs": (["Failed", "Running", "Running"], 1),
    "else the last that ended": (["Failed", "Failed", "Pending"], 1),
    "else the first that waits": (["Pending", "Pending"], 0),
}


@table("phases, chosen", CHOICES)
def test_the_pod_whose_log_is_shown(phases, chosen):
    own = [
        {"metadata": {"name": "p", "creationTimestamp": str(age)}, "status": {"phase": phase}}
        for age, phase in enumerate(phases)
    ]
    assert pods.default_pod(own[::-1]) is own[chosen]


GANGS = {
    "a follower waits for it": ("Pending", True, 0),
    "another reader does not": ("Pending", False, 1),
    "nobody does once it has ended": ("Succeeded", True, 1),
}


@table("phase, can_wait, chosen", GANGS)
def test_when_index_0_is_not_running(phase, can_wait, chosen):
    def pod(index, phase):
        notes = {pods.COMPLETION_INDEX: str(index)}
        metadata = {"name": f"gang-{index}", "creationTimestamp": "", "annotations": notes}
        return {"metadata": metadata, "status": {"phase": phase}}

    own = [pod(0, phase), pod(1, "Running")]
    assert pods.default_pod(own, can_wait=can_wait) is own[chosen]


@table(
    "workload, kind",
    {"its job": (WORKLOAD, "Job"), "its Workload": (WORKLOAD.unowned(), "Workload")},
)
def test_a_run_has_an_owner_so_that_no_gitops_tool_takes_it_for_its_own(workload, kind):
    [owner] = runs.describe(workload.build(), None)["metadata"]["ownerReferences"]
    assert (owner["kind"], owner.keys()) == (kind, {"apiVersion", "kind", "name", "uid"})


def test_an_incomplete_pod_group_has_a_pending_run_that_names_the_group():
    job = Stored(Pods(), map(a_group_pod, "ab")).job()
    run = unqueued.describe(job, Priorities(), "gpus")
    assert (run["status"]["state"], runs.job_name(run)) == ("Pending", "gang")
    assert "not complete" in run["status"]["reason"]


def test_a_job_that_is_about_to_get_its_workload_has_no_run_yet():
    job = Stored(Pods(), map(a_group_pod, "abc")).job()
    assert unqueued.describe(job, Priorities(), "gpus") is None
