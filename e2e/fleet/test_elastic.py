"""What only real parts show of an elastic job: the webhooks, the manager's rights and the gates."""

import pytest

from e2e.support.cluster import Refused
from e2e.support.elastic import ElasticJob
from e2e.support.waiting import eventually
from fleetqueue.api import names

pytestmark = pytest.mark.together


def test_a_job_on_a_worker_grows_as_far_as_there_is_quota_and_shrinks(team, east):
    team.fleet(3)
    train = ElasticJob(team, east, 1)
    train.resize(3)

    train.ask_for(4)
    eventually(train.slices, [(3, True), (4, False)])
    assert len(train.job.pods(east)) == 3

    train.resize(2)
    eventually(lambda: (train.reserved(), train.reserved(east)), ("2", "2"))
    with pytest.raises(Refused, match="cannot be changed"):
        unmarked = {"metadata": {"annotations": {names.ELASTIC_ANNOTATION: None}}}
        team.manager.patch(train.job.kind, train.job.key, unmarked)
