"""A worker's connection, on a clock that the test loop fast-forwards."""

import asyncio
import itertools
from collections import Counter
from contextlib import asynccontextmanager

import pytest

from fleetqueue.api import names
from fleetqueue.api.config import Configuration, MultiKueue
from fleetqueue.api.objects import key_of, with_metadata
from fleetqueue.api.resources import NAMESPACE
from fleetqueue.clusters.connection import CONNECTED, Worker, longest_reconnect_delay
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.pacing import GAP, Pacer
from fleetqueue.clusters.probe import PROBE_TIMEOUT
from fleetqueue.clusters.worker_index import WorkerIndex
from fleetqueue.integrations import registry
from fleetqueue.kube.client import ApiError, Endpoint, Unreachable
from fleetqueue.kube.informer import Informer
from tests.builders import a_workload

pytestmark = pytest.mark.looptime

SILENCE = object()
FAULTS = {
    "429": ApiError(429, {"reason": "TooManyRequests"}),
    "500": ApiError(500, {"reason": "InternalError"}),
    "403": ApiError(403, {"reason": "Forbidden"}),
    "silence": SILENCE,
}


@pytest.mark.parametrize(("timeout", "want"), [(900, 5), (20, 2), (5, 0.5), (0, 0.25)])
def test_a_lost_worker_is_tried_many_times_before_it_is_given_up(timeout, want):
    assert longest_reconnect_delay(timeout) == want


class Script:
    """In place of a Client. `faults` says how requests fail, by a part of their path."""

    cluster = "east"

    def __init__(self, copies=(), **faults):
        self.copies, self.faults = copies, faults
        self.lists, self.watches = Counter(), []
        self._cut = asyncio.Event()

    def urgent(self, _):
        return self

    def cut_watches(self):
        self._cut.set()
        self._cut = asyncio.Event()

    async def _fail(self, path):
        for part, fault in self.faults.items():
            if part in path:
                if fault is SILENCE:
                    await asyncio.sleep(60)
                raise Unreachable("no answer") if fault is SILENCE else fault

    async def request(self, _, path, params=None, **__):
        await self._fail(path)
        if params is None:
            raise ApiError(404, {"reason": "NotFound"})
        self.lists[path] += 1
        items = self.copies if path.endswith("/workloads") else []
        return {"metadata": {"resourceVersion": "1"}, "items": items}

    async def stream(self, path, _params, _silence, on_open):
        await self._fail(path)
        self.watches.append(asyncio.get_running_loop().time())
        on_open()
        await self._cut.wait()
        raise Unreachable("the connection failed")
        yield

    async def apply(self, resource, obj, *_):
        await self._fail(resource.path(key_of(obj)))
        return with_metadata(obj, uid="lease-uid", resourceVersion="2")

    async def close(self):
        pass


@asynccontextmanager
async def connected(**scripts):
    local = LocalCluster(None, Configuration(), "kueue-system", registry.ALL)
    system = NAMESPACE.new("kube-system", metadata={"uid": "hub-uid", "resourceVersion": "1"})
    local.queue_config.namespaces.observe("ADDED", system)
    pacer = Pacer()
    workers = [
        Worker(name, local, lambda _, name: scripts[name], pacer, WorkerIndex()) for name in scripts
    ]
    for worker in workers:
        worker.set_access(Endpoint("https://localhost"))
        worker.history = []
        worker.listeners.append(lambda w: w.history.append((w.state, w.lost_since)))
    running = asyncio.gather(*(worker.run() for worker in workers))
    await asyncio.sleep(PROBE_TIMEOUT / 4)
    try:
        yield workers
    finally:
        running.cancel()
        await asyncio.wait([running])


def a_copy(name, owner_kind):
    copy = a_workload().json()
    version = next(k.resource.api_version for k in registry.ALL if k.resource.kind == owner_kind)
    owner = {"apiVersion": version, "kind": owner_kind, "name": name, "uid": "u"}
    copy["metadata"].update(name=name, resourceVersion="1", ownerReferences=[owner])
    copy["metadata"]["labels"] = {names.ORIGIN_LABEL: MultiKueue().origin}
    return copy


def was_lost(worker):
    return any(lost_since for _, lost_since in worker.history)


async def test_workers_open_their_watches_one_by_one_and_wait_for_no_other():
    east, west = Script(), Script()
    slow = {"silent": Script(**{"/": SILENCE}), "slow": Script(jobs=SILENCE, workloads=SILENCE)}
    async with connected(**slow, east=east, west=west) as workers:
        assert [worker.name for worker in workers if worker.synced] == ["east", "west"]
    watches = sorted(east.watches + west.watches)
    assert len(watches) == 2 * len(workers[0].informers)
    assert min(b - a for a, b in itertools.pairwise(watches)) == pytest.approx(GAP)


@pytest.mark.parametrize("from_the_start", [False, True])
@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
async def test_a_failing_kind_of_job_hides_only_its_own_jobs(fault, from_the_start):
    script = Script([a_copy("plain", "Job"), a_copy("set", "JobSet")])
    script.faults = {"jobsets": fault} if from_the_start else {}
    async with connected(east=script) as [worker]:
        script.faults = {"jobsets": fault}
        script.cut_watches()
        await asyncio.sleep(200)
        assert worker.state.holds
        assert worker.view("ml/plain").copy
        assert not worker.view("ml/set").synced
        assert [e.kind.resource.kind for e in worker.jobs.entries if e.informer.unavailable] == [
            "JobSet"
        ]

        script.faults = {}
        await asyncio.sleep(100)
        assert worker.state == CONNECTED
        assert worker.view("ml/set").copy
    assert not was_lost(worker)
    assert script.lists["/apis/batch/v1/jobs"] == 1


@pytest.mark.parametrize("from_the_start", [False, True])
@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
async def test_a_worker_whose_workloads_fail_is_inactive_but_not_lost(fault, from_the_start):
    script = Script(**{"workloads": fault} if from_the_start else {})
    async with connected(east=script) as [worker]:
        script.faults = {"workloads": fault}
        script.cut_watches()
        await asyncio.sleep(200)
        assert worker.state[:2] == (False, "WatchFailed")
        assert "cannot watch workloads" in worker.state.message
        assert not worker.view("ml/train").synced

        script.faults = {}
        await asyncio.sleep(100)
        assert worker.state == CONNECTED
    assert not was_lost(worker)


async def test_rights_that_are_taken_away_are_noticed_while_the_watches_stay_open():
    script = Script()
    async with connected(east=script) as [worker]:
        script.faults = {"/": FAULTS["403"]}
        await asyncio.sleep(5)
        assert worker.state[:2] == (False, "WatchFailed")
        assert "cannot read workloads" in worker.state.message

        script.faults = {}
        await asyncio.sleep(5)
        assert worker.state == CONNECTED
    assert not was_lost(worker)


async def test_a_listener_that_raises_does_not_cost_the_connection():
    script = Script()
    async with connected(east=script) as [worker]:
        worker.listeners.insert(0, lambda _: 1 / 0)
        script.faults = {"jobsets": FAULTS["500"]}
        script.cut_watches()
        await asyncio.sleep(20)
    assert worker.history[-1][0].reason == "SomeWatchesFailed"
    assert not was_lost(worker)


async def test_queues_that_cannot_be_watched_are_unknown_and_not_believed():
    script = Script()
    async with connected(east=script) as [worker]:
        assert worker.queues is not None
        script.faults = {"clusterqueues": FAULTS["429"]}
        script.cut_watches()
        await asyncio.sleep(5)
        assert worker.state[:2] == (True, "SomeWatchesFailed")
        assert worker.queues is None


async def test_watches_that_are_cut_resume_and_nobody_hears_of_it():
    script = Script()
    async with connected(east=script) as [worker]:
        for _ in range(5):
            await asyncio.sleep(20)
            script.cut_watches()
        await asyncio.sleep(1)
    assert worker.history == [(CONNECTED, None)]
    assert set(script.lists.values()) == {1}
    assert len(script.watches) == 6 * len(worker.informers)


@pytest.mark.parametrize(
    ("fault", "within"),
    [
        (Unreachable("cannot connect"), 1),
        (ApiError(401, {"reason": "Unauthorized"}), 1),
        (ApiError(500, {"reason": "InternalError"}), 1),
        (ApiError(503, {}), 1),
        (ApiError(403, {}), 1),
        (SILENCE, 13),
    ],
    ids=["no route", "credentials", "no storage", "no backend", "a proxy's refusal", "silence"],
)
async def test_a_worker_on_which_everything_fails_is_lost(fault, within):
    script = Script()
    async with connected(east=script) as [worker]:
        script.faults = {"/": fault}
        script.cut_watches()
        await asyncio.sleep(within)
        assert worker.state[:2] == (False, "ClientConnectionFailed")
        assert worker.view("ml/train").lost_since
    assert {state.reason for state, _ in worker.history} == {"Active", "ClientConnectionFailed"}


async def test_a_worker_is_tried_again_with_no_cancellation_left_over(monkeypatch):
    cancellations = []

    class Noting(Script):
        def urgent(self, _):
            cancellations.append(asyncio.current_task().cancelling())
            return self

    async def fails_at_first(informer, client):
        await (run(informer, client) if len(cancellations) > 1 else client.missing_method())

    run = Informer.run
    monkeypatch.setattr(Informer, "run", fails_at_first)
    async with connected(east=(script := Noting())) as [worker]:
        script.faults = {"/": SILENCE}
        await asyncio.sleep(4 * PROBE_TIMEOUT)
        script.faults = {}
        await asyncio.sleep(4 * PROBE_TIMEOUT)
        assert len(cancellations) >= 4
        assert (worker.synced, set(cancellations)) == (True, {0})
