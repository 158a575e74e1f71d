"""A job's create lands late, on a worker whose webhook has a stale cache."""

import pytest

from fleetqueue.api import conditions
from fleetqueue.api.objects import with_metadata
from fleetqueue.api.resources import WORKLOAD
from fleetqueue.kube.errors import Disconnected
from tests.simulation.fleet import Fleet
from tests.simulation.operator import Operator


@pytest.mark.parametrize("delay, restarts", [(4, False), (4, True), (13, False)])
def test_a_finished_job_does_not_run_again(delay, restarts):
    with Fleet({"east": 2}) as fleet:
        east, link = fleet["east"], fleet.link("east")
        follower = Operator(east, "follower")
        east.review, cache = follower.review, follower._local.workloads
        follower.is_ready, send, held = True, link.send, []

        async def hold_the_first_create(request, timeout):
            is_create = request.method == "POST" and request.path.endswith("/jobs")
            if held or not is_create or "dryRun" in request.params:
                return await send(request, timeout)
            held.append(request)
            cache.observe("ADDED", *east.list(WORKLOAD))  # the last that it hears of this copy
            raise Disconnected("the connection failed")

        link.send = hold_the_first_create
        fleet.submit("train")
        fleet.wait_until(lambda: east.pods("train"), 3)
        fleet.end_pods("train")
        if restarts:
            fleet.manager.kill_operator()
            fleet.manager.start_operator()
        fleet.advance(delay)
        assert conditions.is_true(fleet.manager.job("train"), "Complete")
        copy = east.history(WORKLOAD)[0]
        cache.observe("ADDED", with_metadata(copy, name="other", uid="other"))  # it is not silent
        status, _ = fleet.time.run(east.routes.serve(held[0], "hub"))
        fleet.advance(15)
        assert (status, east.job("train"), east.list(WORKLOAD)) == (409, None, [])
