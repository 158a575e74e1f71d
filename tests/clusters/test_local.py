"""A replica whose own cluster fails on one kind."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from fleetqueue.api import config
from fleetqueue.app import readiness
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.integrations import registry
from tests.clusters.test_connection import FAULTS, Script, a_copy

pytestmark = pytest.mark.looptime


@asynccontextmanager
async def started(script):
    local = LocalCluster(script, config.parse(b""), "kueue-system", registry.ALL)
    running = asyncio.gather(*(i.run(script) for i in (*local.informers, *local.fed_by_kopf)))
    local.is_synced = asyncio.create_task(local.until_synced())
    await asyncio.sleep(20)
    try:
        yield local
    finally:
        running.cancel()
        local.is_synced.cancel()
        await asyncio.wait([running, local.is_synced])


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
async def test_a_kind_of_job_that_cannot_be_listed_holds_up_only_its_own_jobs(fault):
    script = Script([a_copy("plain", "Job"), a_copy("set", "JobSet")], jobsets=fault)
    async with started(script) as local:
        assert readiness.unsynced(local) is None
        assert local.is_synced.done()
        assert not local.hides_job_of("ml/plain")
        assert local.hides_job_of("ml/set").startswith("cannot watch jobsets")

        woken = []
        local.workloads.listeners.append(lambda key, *_: woken.append(key))
        script.faults = {}
        await asyncio.sleep(70)
        assert not local.hides_job_of("ml/set")
        assert "ml/set" in woken


async def test_a_replica_gets_ready_to_convert_the_queues_that_it_needs():
    async with started(Script(clusterqueues=FAULTS["500"])) as local:
        assert readiness.unsynced(local) is None
        assert not local.is_synced.done()


async def test_a_replica_without_workloads_is_unready_and_says_why():
    async with started(Script(**{"/workloads": FAULTS["403"]})) as local:
        assert readiness.unsynced(local) == "cannot watch workloads: HTTP status 403"
        assert not local.is_synced.done()


def test_no_kind_is_watched_twice_for_devices():
    mapping = (
        b"resources: {deviceClassMappings: [{name: gpu, deviceClassNames: [gpu.example.com]}]}"
    )
    local = LocalCluster(None, config.parse(mapping), "kueue-system", [])
    kinds = [store.resource.kind for store in local.stores]
    assert "ResourceSlice" in kinds
    assert len(kinds) == len(set(kinds))
