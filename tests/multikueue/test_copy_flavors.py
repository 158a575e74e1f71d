import pytest

from fleetqueue.multikueue import copy_flavors
from fleetqueue.scheduler import summary
from fleetqueue.scheduler.plan import Grant
from fleetqueue.workload import binding
from fleetqueue.workload.binding import Bound
from fleetqueue.workload.model import Workload
from tests.scheduler.world import GPU, World, queue, queue_config

H100 = (Bound("main", GPU, "h100"),)
QUEUE = queue({"a100": 8, "h100": 8})
LABELS = {
    "the same key": ({"gpu": "a100"}, {"gpu": "h100"}),
    "different keys": ({"pool": "old"}, {"gpu": "h100"}),
    "only the other has labels": ({"pool": "old"}, {}),
    "a shared label and one of its own": ({"spot": "no", "old": "yes"}, {"spot": "no"}),
}


def spec(**pod):
    pod["containers"] = [{"resources": {"limits": {GPU: 1}}}]
    return {"queueName": "q", "podSets": [{"name": "main", "count": 1, "template": {"spec": pod}}]}


@pytest.mark.parametrize("a100, h100", LABELS.values(), ids=LABELS)
def test_a_worker_that_goes_by_labels_alone_chooses_the_charged_flavor(a100, h100):
    flavors = {"a100": {"nodeLabels": a100}, "h100": {"nodeLabels": h100}}
    steered = copy_flavors.steered(spec(), "ml/q", H100, queue_config({"q": QUEUE}, flavors))
    worker = World(QUEUE, flavors=flavors)
    metadata = {
        "namespace": "ml",
        "name": "a",
        "uid": "a",
        "creationTimestamp": "2026-01-01T00:00:00Z",
    }
    worker.scheduler.observe("ml/a", summary.summarize({"metadata": metadata, "spec": steered}))
    verdict = worker.run().verdict("a")
    assert isinstance(verdict, Grant)
    assert verdict.assignment.usage == {("h100", GPU): 1}


def test_a_copy_is_not_kept_off_the_nodes_of_another_queues_flavor():
    queues = {"q": queue({"h100": 8}), "other": queue({"gpu": 8})}
    config = queue_config(queues, {"gpu": {"nodeLabels": {"pool": "gpu"}}})
    assert copy_flavors.steered(spec(), "ml/q", H100, config) == spec()


def test_the_jobs_own_selector_stays_and_the_managers_workload_is_untouched():
    flavors = {name: {"nodeLabels": {"gpu": name}} for name in ("a100", "h100")}
    original = spec(nodeSelector={"gpu": "a100"})
    steered = copy_flavors.steered(original, "ml/q", H100, queue_config({"q": QUEUE}, flavors))
    assert steered == original == spec(nodeSelector={"gpu": "a100"})


@pytest.mark.parametrize("given, is_wrong", [("h100", False), ("a100", True)])
def test_a_copy_in_another_flavor_is_noticed(given, is_wrong):
    admission = {"podSetAssignments": [{"name": "main", "flavors": {GPU: given}}]}
    copy = Workload({"metadata": {}, "spec": spec(), "status": {"admission": admission}})
    assert bool(binding.violation(copy, H100)) == is_wrong
