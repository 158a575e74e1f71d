"""A replica whose own cluster fails on one kind."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from fleetqueue import kinds
from fleetqueue.api import config
from fleetqueue.app import readiness
from fleetqueue.fleet.home import Home
from tests.fleet.test_worker import FAULTS, Script, a_copy

pytestmark = pytest.mark.looptime


@asynccontextmanager
async def started(script):
    home = Home(script, config.parse(b""), "kueue-system", kinds.ALL)
    running = asyncio.gather(*(i.run(script) for i in (*home.informers, *home.fed_by_kopf)))
    home.is_synced = asyncio.create_task(home.until_synced())
    await asyncio.sleep(20)
    try:
        yield home
    finally:
        running.cancel()
        home.is_synced.cancel()
        await asyncio.wait([running, home.is_synced])


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
async def test_a_kind_of_job_that_cannot_be_listed_holds_up_only_its_own_jobs(fault):
    script = Script([a_copy("plain", "Job"), a_copy("set", "JobSet")], jobsets=fault)
    async with started(script) as home:
        assert readiness.unsynced(home) is None
        assert home.is_synced.done()
        assert not home.hides_job_of("ml/plain")
        assert home.hides_job_of("ml/set").startswith("cannot watch jobsets")

        woken = []
        home.workloads.listeners.append(lambda key, *_: woken.append(key))
        script.faults = {}
        await asyncio.sleep(70)
        assert not home.hides_job_of("ml/set")
        assert "ml/set" in woken


async def test_a_replica_gets_ready_to_convert_the_queues_that_it_needs():
    async with started(Script(clusterqueues=FAULTS["500"])) as home:
        assert readiness.unsynced(home) is None
        assert not home.is_synced.done()


async def test_a_replica_without_workloads_is_unready_and_says_why():
    async with started(Script(**{"/workloads": FAULTS["403"]})) as home:
        assert readiness.unsynced(home) == "cannot watch workloads: HTTP status 403"
        assert not home.is_synced.done()
