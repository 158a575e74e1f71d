"""What admission adds to pod templates."""

from fleetqueue.api import names
from fleetqueue.api.objects import labels_of
from fleetqueue.integrations import templates
from tests.builders import a_job, a_queue_config, a_workload

OWN, SPOT = {"key": "own", "operator": "Exists"}, {"key": "spot", "operator": "Exists"}
JOB = a_job(pod={"nodeSelector": {"zone": "a"}, "tolerations": [OWN]})
QUEUE_CONFIG = a_queue_config(
    flavor={"nodeLabels": {"accelerator": "a100"}, "tolerations": [OWN, SPOT]}
)
UPDATE = {"name": "main", "nodeSelector": {"pool": "7"}, "labels": {"paid": "yes"}}
WORKLOAD = a_workload(JOB).admitted().check("budget", "Ready", podSetUpdates=[UPDATE]).build()


def test_flavors_and_checks_add_to_what_the_user_wrote():
    [(_, _, template, _)] = templates.started(JOB, WORKLOAD, QUEUE_CONFIG.flavors).pod_sets
    assert template["spec"]["nodeSelector"] == {"zone": "a", "accelerator": "a100", "pool": "7"}
    assert template["spec"]["tolerations"] == [OWN, SPOT]
    assert labels_of(template) == labels_of(JOB.pod_sets[0].template) | {
        "paid": "yes",
        names.POD_SET_LABEL: "main",
        names.LOCAL_QUEUE_LABEL: "training",
        names.CLUSTER_QUEUE_LABEL: "gpus",
    }


def test_restoring_takes_all_of_it_out_again():
    started = templates.started(JOB, WORKLOAD, QUEUE_CONFIG.flavors)
    assert templates.restored(started, WORKLOAD).pod_sets == JOB.pod_sets


def test_a_delegated_job_is_only_unsuspended():
    job = a_job(delegated=True)
    assert (
        templates.started(job, WORKLOAD, QUEUE_CONFIG.flavors).obj
        == a_job(delegated=True, suspend=False).obj
    )


def test_a_name_too_long_for_a_label_is_left_out():
    workload = a_workload().admitted(cluster_queue="q" * 64).build()
    [(_, _, template, _)] = templates.started(a_job(), workload, QUEUE_CONFIG.flavors).pod_sets
    assert names.CLUSTER_QUEUE_LABEL not in labels_of(template)
