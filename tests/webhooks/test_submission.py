"""What the webhooks change, refuse and warn of."""

from fleetqueue.api import config, names
from fleetqueue.integrations import templates
from fleetqueue.integrations.scope import Scope
from fleetqueue.webhooks import submission
from tests.builders import (
    FLEET_CHECK,
    a_job,
    a_jobset,
    a_queue,
    a_queue_config,
    a_template,
    a_workload,
)
from tests.table import table

ADMITTED = a_workload().admitted()
STARTED = templates.started(a_job(), ADMITTED.build(), a_queue_config().flavors)
EVICTED_JOBSET = templates.started(
    a_jobset(), a_workload(a_jobset()).admitted().build(), a_queue_config().flavors
).with_run_policy(suspend=True)
COMPLETED = {"type": "Completed", "status": "True"}


@table(
    "configuration, job, namespace, want",
    {
        "a labelled job": (b"", a_job(), "ml", True),
        "a job with a prebuilt Workload": (b"", a_job(queue=None, prebuilt="w"), "ml", True),
        "no unlabelled job": (b"", a_job(queue=None), "ml", False),
        "unless configured": (b"manageJobsWithoutQueueName: true", a_job(queue=None), "ml", True),
        "none of our own namespace": (b"", a_job(), "own", False),
        "none of a system namespace, whatever the selector": (
            b"managedJobsNamespaceSelector: {}",
            a_job(),
            "kube-system",
            False,
        ),
        "none outside the selector": (
            b"managedJobsNamespaceSelector: {matchLabels: {queued: 'yes'}}",
            a_job(),
            "ml",
            False,
        ),
    },
)
def test_the_scope_includes(configuration, job, namespace, want):
    scope = Scope.of(config.parse(configuration), "own")
    assert scope.includes(job, {"kubernetes.io/metadata.name": namespace}) == want


@table(
    "job, for_fleet, want",
    {
        "is set for a fleet's queue": (a_job(), True, names.MULTIKUEUE_CONTROLLER),
        "replaces the kind's own controller": (
            a_job(managedBy="kubernetes.io/job-controller"),
            True,
            names.MULTIKUEUE_CONTROLLER,
        ),
        "is not set for a local one": (a_job(), False, None),
        "is left as the user gave it": (a_job(managedBy="a.io/b"), True, "a.io/b"),
    },
)
def test_managed_by(job, for_fleet, want):
    assert submission.defaulted(job, for_fleet, None, a_queue_config()).managed_by == want


@table(
    "prebuilt, gpus, starts",
    {
        "with no Workload it is suspended": (None, 1, False),
        "with an admitted one it starts": (ADMITTED.unowned(), 1, True),
        "not if that still waits": (a_workload().unowned(), 1, False),
        "not if that belongs to another job": (ADMITTED, 1, False),
        "not if it asks for more": (ADMITTED.unowned(), 2, False),
    },
)
def test_a_new_job(prebuilt, gpus, starts):
    job = a_job(suspend=False, gpus=gpus, prebuilt="w")
    result = submission.defaulted(job, False, prebuilt and prebuilt.build(), a_queue_config())
    assert (result.suspended, result.prepared) == (not starts, starts)


def test_a_manifest_exported_from_a_started_job_is_queued_like_any_other():
    exported = templates.started(a_job(), ADMITTED.build(), a_queue_config().flavors)
    result = submission.defaulted(exported, False, None, a_queue_config())
    assert (result.suspended, result.prepared) == (True, False)


@table(
    "job, path",
    {
        "a queue's name": (a_job(queue="Not_A_Name"), f"metadata.labels[{names.QUEUE_LABEL}]"),
        "a Workload's name": (a_job(prebuilt="a/b"), "metadata.annotations["),
        "a time limit of 0": (a_job(labels={names.MAX_EXECUTION_LABEL: "0"}), "metadata.labels["),
        "one with a unit": (a_job(labels={names.MAX_EXECUTION_LABEL: "5m"}), "metadata.labels["),
        "no pods": (a_jobset(replicatedJobs=[]), "spec: has 0 pod sets"),
        "a word for a number": (a_jobset(pods="many"), "spec: a field is missing or of"),
        "a number for a list": (a_jobset(replicatedJobs=7), "spec: a field is missing or of"),
    },
)
def test_a_bad_job_is_refused_with_the_path(job, path):
    assert submission.job_fault(job).startswith(path)


@table(
    "child, owner, cause",
    {
        "its owner runs": (a_job(suspend=False), a_jobset(suspend=False), None),
        "it waits as its owner does": (a_job(), a_jobset(), None),
        "it was made just before an eviction": (STARTED, EVICTED_JOBSET, None),
        "it only looks started": (STARTED, a_jobset(), "has no quota"),
        "its owner has ended": (
            a_job(suspend=False),
            a_jobset(suspend=False, status={"conditions": [COMPLETED]}),
            "has no quota",
        ),
        "its owner waits": (a_job(suspend=False), a_jobset(), "has no quota"),
        "its owner runs on a worker": (
            a_job(suspend=False),
            a_jobset(suspend=False, delegated=True),
            "has no quota",
        ),
        "it has only its owner's name": (a_job(suspend=False), None, "does not exist"),
    },
)
def test_a_child_is_let_in_only_on_quota_that_its_owner_has(child, owner, cause):
    fault = submission.child_fault(child, owner)
    assert cause in fault if cause else fault is None


@table(
    "queue_config, want",
    {
        "every queue has workers": (a_queue_config(a_queue(checks=[FLEET_CHECK])), True),
        "a manager has no queue yet": (a_queue_config(cluster_queues={}), True),
        "one runs jobs here": (a_queue_config(), False),
        "a single cluster has none yet": (a_queue_config(cluster_queues={}, checks={}), False),
    },
)
def test_a_queue_that_does_not_exist_yet_is_taken_to_have_workers_if(queue_config, want):
    assert submission.unknown_queue_leads_to_fleet(queue_config) == want


def test_an_annotation_without_effect_is_named():
    key = "kueue.x-k8s.io/podset-required-topology"
    [warning] = submission.job_warnings(a_job(annotations={key: "rack"}))
    assert key in warning


def with_template(template):
    return a_workload().with_spec(podSets=[{"name": "main", "count": 1, "template": template}])


@table(
    "template, fault",
    {
        "no quantity": (a_template("many"), "containers[0].resources.limits: nvidia.com/gpu:"),
        "a negative one": (a_template(-1), "must not be negative"),
        "no containers": ({"spec": {}}, "spec.podSets[0].template.spec.containers"),
        "text for a pod": ({"spec": "pod"}, "spec.podSets[0].template.spec.containers"),
    },
)
def test_a_hand_written_workload_is_refused_for(template, fault):
    assert fault in submission.workload_fault(with_template(template).build(), None)


def test_a_workload_can_grow_only_while_it_holds_no_quota():
    larger = with_template(a_template(8)).build()
    assert submission.workload_fault(larger, a_workload().build()) is None
    assert submission.workload_fault(larger, ADMITTED.build()).startswith("spec.podSets")


def test_nor_can_its_time_limit_change_then_as_a_worker_would_keep_the_old_one():
    longer = a_workload().with_spec(maximumExecutionTimeSeconds=3600).build()
    assert submission.workload_fault(longer, a_workload().build()) is None
    assert submission.workload_fault(longer, ADMITTED.build()).startswith("spec.maximumExec")
