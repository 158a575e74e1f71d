"""What only a real API server shows: the schemas' rules, and that a gated pod can be pinned."""

import pytest

from e2e.support import manifests
from e2e.support.cluster import Refused
from e2e.support.waiting import eventually
from fleetqueue.api import names
from fleetqueue.api.resources import RESOURCE_FLAVOR, TOPOLOGY

HOST, LINUX = names.HOSTNAME_LABEL, {"kubernetes.io/os": "linux"}


def test_a_job_that_requires_one_node_has_its_pods_pinned_to_it(team, east):
    def topology(*levels):
        return TOPOLOGY.new(team.name, spec={"levels": [{"nodeLabel": each} for each in levels]})

    for levels, fault in (([HOST, "rack"], "only be the last"), (["a", "a"], "only once")):
        with pytest.raises(Refused, match=fault):
            east.create(TOPOLOGY, topology(*levels))
    team.make(east, TOPOLOGY, topology(*LINUX, HOST))
    team.flavor(east, nodeLabels=LINUX, topologyName=team.name)
    with pytest.raises(Refused, match="nodeLabels is immutable"):
        east.patch(RESOURCE_FLAVOR, team.name, {"spec": {"nodeLabels": {"a": "b"}}})
    team.fleet(2, 2)
    spec = manifests.job_spec(pods=2)
    spec["template"]["metadata"] = {
        "annotations": {f"{names.TOPOLOGY_PREFIX}required-topology": HOST}
    }

    job = team.submit("train", spec=spec).runs(on=east)

    eventually(lambda: job.status("ready"), 2)
    [node] = {pod["spec"]["nodeName"] for pod in job.pods(east)}
    assert [pod["spec"]["nodeSelector"] for pod in job.pods(east)] == [LINUX | {HOST: node}] * 2
    [placed] = job.workload(east)["status"]["admission"]["podSetAssignments"]
    assert placed["topologyAssignment"]["domains"] == [{"values": [node], "count": 2}]
