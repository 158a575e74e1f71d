"""What only a real API server shows: the schema, valid PodTemplates, and garbage collection."""

import pytest

from e2e.support import autoscaler, manifests
from e2e.support.cluster import Refused
from e2e.support.waiting import eventually
from fleetqueue.api.objects import annotations_of, key_of
from fleetqueue.api.resources import (
    POD_TEMPLATE,
    PROVISIONING_REQUEST,
    PROVISIONING_REQUEST_CONFIG,
)
from fleetqueue.provisioning.check import REQUEST_ANNOTATION

pytestmark = pytest.mark.together


def test_a_job_waits_for_its_nodes_and_leaves_no_request(team, east):
    bad = PROVISIONING_REQUEST_CONFIG.new(team.name, spec={"provisioningClassName": "No Name"})
    with pytest.raises(Refused, match=r"spec\.provisioningClassName"):
        east.create(PROVISIONING_REQUEST_CONFIG, bad)
    autoscaler.install(east)
    strategy = manifests.checks(autoscaler.check(team, east))
    team.fleet(2, on_workers={"admissionChecksStrategy": strategy})

    job = team.submit("train")

    [request] = eventually(lambda: east.list(PROVISIONING_REQUEST, team.name))
    eventually(lambda: "waits for nodes" in job.why())
    autoscaler.provision(east, key_of(request))
    job.runs(on=east)
    [pod] = eventually(lambda: job.pods(east))
    assert annotations_of(pod)[REQUEST_ANNOTATION] == request["metadata"]["name"]
    job.succeed(east)
    job.completes()
    eventually(lambda: east.list(PROVISIONING_REQUEST, team.name), [])
    eventually(lambda: east.list(POD_TEMPLATE, team.name), [])
