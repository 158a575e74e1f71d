"""What real API servers and controllers show of a failed start. The simulation has the timers."""

import pytest

from e2e.providers import Capability
from e2e.support import manifests
from e2e.support.waiting import eventually
from fleetqueue.api.resources import CONFIG_MAP, EVENT

pytestmark = [pytest.mark.together, pytest.mark.needs(Capability.SIMULATED_NODES)]

MOUNTS = [manifests.container(volumeMounts=[{"name": "v", "mountPath": "/v"}])]
LACKING = {
    "FailedCreate": ({"serviceAccountName": "trainer"}, '"trainer" not found'),
    "VolumeClaimNotFound": (
        {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "imagenet"}}]},
        '"imagenet"',
    ),
    "FailedMount": (
        {"volumes": [{"name": "v", "configMap": {"name": "script"}}], "containers": MOUNTS},
        '"script" not found',
    ),
}


def test_what_a_worker_lacks_is_named_on_the_manager(team, manager, east):
    team.fleet(8)
    team.autoscale(east)
    jobs = {reason: team.submit(reason.lower(), pod=pod) for reason, (pod, _) in LACKING.items()}
    for reason, job in jobs.items():
        eventually(lambda r=reason: manager.list(EVENT, team.name, fieldSelector=f"reason={r}"))
        assert job.state("PodsPending").reason == reason
        assert LACKING[reason][1] in job.state("PodsPending").message
    team.make(east, CONFIG_MAP, CONFIG_MAP.new(team.key("script")))
    eventually(lambda: jobs["FailedMount"].runs().state("PodsPending"), None)
