"""Our manager sees the free quota of stock workers, and has just one of them preempt."""

from contextlib import ExitStack

import pytest

from e2e.support.placement import PREEMPTS, run_on, urgent
from e2e.support.waiting import consistently, eventually
from fleetqueue.api import conditions
from fleetqueue.api.resources import WORKLOAD


@pytest.fixture(scope="module")
def provider(mixed_fleet):
    return mixed_fleet(workers=3, stock_on="workers")


def test_one_urgent_job_stops_exactly_one_job_on_three_full_workers(team):
    team.fleet(2, 2, 2, on_workers=PREEMPTS)
    kept, victim, also_kept = (
        run_on(team, worker, f"job-{n}", priority, gpus=2, backoffLimit=0)
        for n, (worker, priority) in enumerate(zip(team.workers, (2, 1, 3), strict=True))
    )
    with ExitStack() as stack:
        histories = [stack.enter_context(w.history(WORKLOAD, team.name)) for w in team.workers]
        job = urgent(team, gpus=2, seconds=2).runs(team.workers[1])
        eventually(lambda: victim.holds("QuotaReserved"), False)
        assert victim.state("Preempted")[:2] == (True, "InClusterQueue")
        job.completes()
        victim.runs(team.workers[1])
        consistently(lambda: [kept.state("Evicted"), also_kept.state("Evicted")], [None, None], 0.5)

    def names(history):
        return {obj["metadata"]["name"].split("-")[1] for _, obj in history}

    assert ["urgent" in names(history) for history in histories] == [False, True, False]
    evicted = [
        {o["metadata"]["uid"] for _, o in h if conditions.is_true(o, "Evicted")} for h in histories
    ]
    assert [len(uids) for uids in evicted] == [0, 1, 0]
    assert not victim.status("failed")
