"""Each controller shows in its own way that its pods do not start."""

import pytest

from e2e.controllers import controllers, jobs
from e2e.controllers.jobs import Example, everywhere
from e2e.support.waiting import eventually

pytestmark = pytest.mark.together

FAULTS = {
    "FailedCreate": lambda pod: pod.update(serviceAccountName="absent"),
    "ErrImagePull": lambda pod: pod["containers"][0].update(image="registry.invalid/absent:1"),
}


@everywhere
@pytest.mark.parametrize("reason", FAULTS)
# A TrainJob has no pod template to break, and its pods are a JobSet's.
@pytest.mark.parametrize("kind", sorted(controllers.OF_KIND.keys() - {"trainjob"}))
def test_the_workload_says_why_its_last_pod_does_not_start(team, kind, reason, across):
    obj = jobs.endless(kind)
    FAULTS[reason]([*jobs.pod_specs(obj)][-1])
    job = Example(team, jobs.queues(team, across), obj)
    state = eventually(lambda: job.state("PodsPending"))
    assert state.reason == reason
    assert "absent" in state.message
