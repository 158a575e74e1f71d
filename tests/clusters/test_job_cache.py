"""The cache of jobs: kinds that are missing, and jobs that other jobs own."""

import asyncio
from collections import Counter
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from fleetqueue.api.config import Configuration
from fleetqueue.clusters.job_cache import JobCache
from fleetqueue.controllers.workload import WorkloadController
from fleetqueue.integrations import registry
from fleetqueue.integrations.scope import Scope
from fleetqueue.kube import informer
from fleetqueue.kube.client import ApiError
from tests.builders import a_job, a_jobset, a_workload

SCOPE = Scope.of(Configuration(), "kueue-system")


class Bare:
    """A cluster that serves no kind."""

    def __init__(self):
        self.asked = Counter()

    async def request(self, _method, path, *_, **__):
        self.asked[path] += 1
        raise ApiError(404, {})

    async def get(self, *_):
        return None


async def settle():
    for _ in range(20):
        await asyncio.sleep(0)


async def test_a_kind_that_a_worker_lacks_is_asked_for_again_only_on_demand(monkeypatch):
    monkeypatch.setattr(informer, "RECHECK_MISSING_SECONDS", 0)
    cache, worker = JobCache.on_worker(registry.ALL, "hub"), Bare()
    tasks = [asyncio.create_task(entry.informer.follow(worker)) for entry in cache.entries]
    await settle()
    once = Counter(kind.resource.collection() for kind in registry.ALL)
    assert worker.asked == once
    cache.look_for(registry.ALL[1])
    await settle()
    assert worker.asked - once == {registry.ALL[1].resource.collection(): 1}
    for task in tasks:
        task.cancel()


def owned_by(parent, child):
    reference = {field: parent[field] for field in ("apiVersion", "kind")}
    reference |= {"name": "train", "uid": "job-uid", "controller": True}
    child["metadata"]["ownerReferences"] = [reference]
    return child


@pytest.mark.parametrize("queue, is_child", [("training", True), (None, False)])
async def test_a_queued_job_covers_its_grandchildren(queue, is_child):
    cache, top = JobCache.local(registry.ALL, SCOPE), a_jobset(queue=queue).obj
    middle = owned_by(top, a_job(queue=None).obj)
    for obj in (top, middle):
        cache.entry_for(obj).store.observe("ADDED", obj)
    assert (
        await cache.is_child(
            owned_by(middle, {"kind": "Pod", "metadata": {"namespace": "ml"}}), Bare()
        )
        is is_child
    )


async def test_an_owner_is_known_by_its_uid_and_not_by_its_name():
    cache, same_name = JobCache.local(registry.ALL, SCOPE), a_jobset(uid="another").obj
    cache.entry_for(same_name).store.observe("ADDED", same_name)
    assert await cache.queued_ancestor(owned_by(same_name, a_job().obj), Bare()) == [None]


async def test_a_job_does_not_cover_the_jobs_that_its_pods_submit():
    cache, driver = JobCache.local(registry.ALL, SCOPE), a_job(suspend=False).obj
    cache.entry_for(driver).store.observe("ADDED", driver)
    assert not await cache.is_child(owned_by(driver, a_job().obj), Bare())


async def test_a_pod_covers_nothing_that_it_creates():
    job = owned_by({"apiVersion": "v1", "kind": "Pod"}, a_job().obj)
    assert not await JobCache.local(registry.ALL, SCOPE).is_child(job, Bare())


@pytest.mark.parametrize("renamed, is_gone", [({}, False), ({"name": "job-tr-12345"}, True)])
async def test_a_job_keeps_alive_only_the_workload_that_it_names(renamed, is_gone):
    client = SimpleNamespace(get=AsyncMock(return_value=a_job().obj))
    local = SimpleNamespace(jobs=JobCache.local(registry.ALL, SCOPE), scope=SCOPE, client=client)
    workload = a_workload().admitted().with_metadata(**renamed).build()
    assert (
        await WorkloadController._owner_is_gone(SimpleNamespace(_local=local), workload) is is_gone
    )
