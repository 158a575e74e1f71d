"""The writes that stop a job."""

import pytest

from fleetqueue.integrations.job import Job
from fleetqueue.lifecycle import suspension
from tests.integrations.stored import Stored


@pytest.mark.parametrize(
    "name, at_once", [("pytorchjob", True), ("mpijob", True), ("jobset", True), ("job", False)]
)
def test_the_write_that_suspends_a_job_restores_its_templates_if_its_kind_allows(name, at_once):
    stored = Stored.of(name)
    stored.start(workload := stored.admitted())
    [write] = suspension.stop(stored.job(), workload)
    stopped = Job(stored.kind, write.obj)
    assert stopped.suspended and stopped.prepared != at_once
