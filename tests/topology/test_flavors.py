from fleetqueue.api.models.flavors import ResourceFlavorSpec
from fleetqueue.api.models.topology import TopologyRequest
from fleetqueue.scheduler.topology import flavors
from fleetqueue.webhooks import submission
from tests.builders import FLEET_CHECK, GPU, a_queue, a_queue_config, a_template, a_workload
from tests.table import table

SPECS = {
    "plain": ResourceFlavorSpec(),
    "racked": ResourceFlavorSpec(nodeLabels={"a": "b"}, topologyName="dc"),
}
RACK, BOTH = {"required": "rack"}, ["plain", "racked"]


def config_with(listed, checks=(), topologies=("dc",)):
    quotas = [{"name": name, "resources": [{"name": GPU, "nominalQuota": 8}]} for name in listed]
    queue = a_queue(checks=checks, resourceGroups=[{"coveredResources": [GPU], "flavors": quotas}])
    levels = dict.fromkeys(topologies, ("block", "rack"))
    return a_queue_config(cluster_queues={"gpus": queue}, flavors=SPECS, topologies=levels)


@table(
    "asked, listed, checks, want",
    {
        "a request needs a Topology": (RACK, BOTH, (), ["racked"]),
        "even if the queue has none": (RACK, ["plain"], (), []),
        "unless its workers decide": (RACK, ["plain"], [FLEET_CHECK], ["plain"]),
        "a manager that marks its flavors is believed": (RACK, BOTH, [FLEET_CHECK], ["racked"]),
        "no request avoids a Topology": (None, BOTH, (), ["plain"]),
        "unless every flavor has one": (None, ["racked"], (), ["racked"]),
        "the level must exist": ({"preferred": "row"}, BOTH, (), []),
        "slices cannot be wider than the pod set": (
            RACK | {"podSetSliceRequiredTopology": "block", "podSetSliceSize": 2},
            BOTH,
            (),
            [],
        ),
    },
)
def test_the_flavors_that_suit_a_pod_set(asked, listed, checks, want):
    config, request = config_with(listed, checks), asked and TopologyRequest(**asked)
    assert [name for name in listed if not flavors.mismatch(request, name, "gpus", config)] == want


def test_only_a_queue_that_places_pods_itself_needs_the_topology():
    state = config_with(BOTH, topologies=()).cluster_queue_state("gpus")
    assert (state.reason, "dc (of flavor racked)" in state.message) == ("TopologyNotFound", True)
    assert config_with(BOTH, [FLEET_CHECK], ()).cluster_queue_state("gpus").holds


def test_a_workload_with_a_malformed_request_is_refused():
    pod_set = {"name": "main", "count": 2, "template": a_template()}
    pod_set["topologyRequest"] = {"podSetSliceSize": 2}
    fault = submission.workload_fault(a_workload().with_spec(podSets=[pod_set]).build(), None)
    assert fault.startswith("spec.podSets[0].topologyRequest.podSetSliceSize: goes with")
