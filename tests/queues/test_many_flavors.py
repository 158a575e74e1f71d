"""A LocalQueue's status lists no more flavors than its schema allows."""

from fleetqueue.api.resources import LOCAL_QUEUE
from fleetqueue.queues import status
from tests.builders import GPU, NOW, a_queue, a_queue_config, a_workload
from tests.queues.test_status import summary, tally_of


def test_of_too_many_flavors_those_in_use_are_listed():
    def group(resource, flavors):
        quota = [{"name": resource, "nominalQuota": 8}]
        listed = [{"name": name, "resources": quota} for name in flavors]
        return {"coveredResources": [resource], "flavors": listed}

    workload = a_workload().admitted().build()
    [used] = workload.admission["podSetAssignments"][0]["flavors"].values()
    groups = [group("cpu", [f"cpu-{n}" for n in range(64)]), group(GPU, [used])]
    config = a_queue_config(a_queue(resourceGroups=groups))
    tally = tally_of([summary.summarize(workload.stored)])
    shown = status.local_queue(LOCAL_QUEUE.new(workload.local_queue), config, tally, NOW)["status"]
    assert (len(shown["flavorsUsage"]), shown["flavorsUsage"][0]["name"]) == (64, used)
