"""A part of the connection to a worker fails, and the rest goes on."""

import pytest

from e2e.fleet.viewing import await_view
from e2e.providers import Capability
from e2e.support.rights import forbidden
from e2e.support.settings import WORKER_LOST_TIMEOUT
from e2e.support.team import settled
from e2e.support.waiting import consistently, eventually
from fleetqueue.api.resources import MULTIKUEUE_CLUSTER, WORKLOAD
from fleetqueue.api.view import RUN

pytestmark = pytest.mark.needs(Capability.CUT_LINK, Capability.LOCAL_FILES)


def test_a_job_that_cannot_be_watched_stays_where_it_is_and_says_so(
    team, provider, manager, east, west
):
    team.fleet(8, 0)
    job = team.submit("train").runs(east)
    uid = job.uid(east)
    team.set_gpus(west, 8)
    await_view(manager)
    with forbidden(provider, east, "jobs"):
        active = lambda: settled(manager, MULTIKUEUE_CLUSTER, east.name)[:2]  # noqa: E731
        eventually(active, (True, "SomeWatchesFailed"))
        consistently(job.places, [east], seconds=WORKER_LOST_TIMEOUT + 1)
        assert "cannot watch jobs" in manager.get(RUN, job.workload_key)["status"]["reason"]
        assert job.uid(east) == uid
        log = manager.kubectl("get", "--raw", f"{RUN.path(job.workload_key)}/log")
        assert log.returncode == 0, log.stderr
        job.succeed(east)
    job.completes()
    assert job.evictions() == 0


def test_watches_that_a_load_balancer_closes_resume_without_a_list(team, provider, manager, east):
    def requests(verb):
        events = provider.audit(east.name)[before:]
        ours = [e for e in events if e["user"]["username"] == "fleetqueue-manager"]
        return [e["requestURI"] for e in ours if e["verb"] == verb]

    team.fleet(8)
    job = team.submit("train").runs(east)
    before = len(provider.audit(east.name))
    with manager.history(MULTIKUEUE_CLUSTER, "") as changes:
        provider.set_link(east.name, "idle")
        path = WORKLOAD.collection()
        eventually(lambda: sum(uri.startswith(path) for uri in requests("watch")) >= 2)
        job.succeed(east)
        job.completes()
    assert {event for event, _ in changes} == {"ADDED"}
    assert not [uri for uri in requests("list") if uri.startswith(path)]
