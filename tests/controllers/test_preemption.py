"""The order of eviction calls, and when the preemptor is let out. Tests release each call."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from fleetqueue.api import conditions
from fleetqueue.controllers.preemption import Evictor
from fleetqueue.kube.client import Unreachable
from fleetqueue.lifecycle import eviction
from fleetqueue.scheduler.preemption.search import Victim
from fleetqueue.workload.model import Workload
from fleetqueue.workload.status import StatusUpdate
from tests.scheduler.world import World, queue

URGENT = {"kind": "Job", "namespace": "ml", "name": "urgent"}


def victim(name):
    return Victim(World(queue(1)).new(name), "InClusterQueue")


class Calls:
    def __init__(self):
        self.pending, self.going, self.ended, self.marked_at_call = {}, set(), [], []
        self.evictor = Evictor(self._evict, lambda v: v.info.uid in self.going, self._ended)

    async def _evict(self, preemptor, victim):
        self.marked_at_call.append(preemptor in self.evictor.preempting)
        self.pending[victim.info.uid] = asyncio.get_running_loop().create_future()
        await self.pending[victim.info.uid]

    def _ended(self, preemptor, failed):
        self.ended.append((preemptor, failed))

    async def answer(self, *names, error=None):
        for name in names:
            call = self.pending.pop(name)
            call.set_exception(error) if error else call.set_result(None)
        for _ in range(10):
            await asyncio.sleep(0)

    @asynccontextmanager
    async def evicting(self, names):
        async with asyncio.timeout(10), asyncio.TaskGroup() as group:
            self.evictor.start(group, "urgent", [victim(name) for name in names])
            await self.answer()
            yield self


async def test_all_but_the_last_go_in_parallel_and_the_last_is_recorded_before_its_call():
    async with Calls().evicting("abc") as calls:
        assert (list(calls.pending), calls.evictor.last_victims) == (["a", "b"], {})
        await calls.answer("a")
        assert list(calls.pending) == ["b"]
        await calls.answer("b")
        assert list(calls.pending) == ["c"]
        assert calls.evictor.last_victims["urgent"].info.uid == "c"
        assert calls.ended == []
        await calls.answer("c")
    assert calls.marked_at_call == [True] * 3
    assert calls.ended == [("urgent", False)]
    assert calls.evictor.preempting == calls.evictor.last_victims == {}


async def test_the_preemptor_is_let_out_when_its_last_victim_is_going_though_the_call_hangs():
    async with Calls().evicting("ab") as calls:
        calls.going.add("a")
        calls.evictor.victim_changed("ml/a")
        await calls.answer("a")
        assert calls.ended == []
        calls.going.add("b")
        calls.evictor.victim_changed("ml/b")
        assert calls.ended == [("urgent", False)]
        await calls.answer("b")
    assert calls.ended == [("urgent", False)]


@pytest.mark.parametrize("victims", ["a", "ab"], ids=["the last", "an earlier one"])
async def test_a_failed_call_clears_the_marks_and_spares_whoever_was_next(victims):
    async with Calls().evicting(victims) as calls:
        await calls.answer("a", error=Unreachable("no answer"))
    assert (calls.pending, calls.ended) == ({}, [("urgent", True)])
    assert calls.evictor.preempting == calls.evictor.last_victims == {}


@pytest.mark.parametrize("victims", ["", "a"], ids=["none", "already going"])
async def test_the_preemptor_is_not_marked_for_victims_that_are(victims):
    calls = Calls()
    calls.going.add("a")
    async with calls.evicting(victims):
        assert (calls.pending, calls.evictor.preempting) == ({}, {})
    assert calls.ended == [("urgent", False)]


def workload(*true, uid="a", **status):
    stated = {"status": "True", "reason": "Earlier", "message": "", "lastTransitionTime": "then"}
    status |= {
        "admission": {"clusterQueue": "q"},
        "conditions": [{"type": t, **stated} for t in true],
    }
    return Workload({"metadata": {"uid": uid}, "spec": {}, "status": status})


@pytest.mark.parametrize(
    "stored",
    [None, workload(uid="successor"), workload("Evicted"), workload("Finished")],
    ids=["gone", "replaced", "going", "finished"],
)
def test_nothing_is_written_to_a_victim_that_is(stored):
    assert eviction.preempt(stored, victim("a"), URGENT, 0) == []


@pytest.mark.parametrize(("marks", "reason"), [((), "InClusterQueue"), (("Preempted",), "Earlier")])
def test_a_victim_is_evicted_and_marked_unless_it_was_marked_before(marks, reason):
    [write] = eviction.preempt(workload(*marks), victim("a"), URGENT, 0)
    assert conditions.state_of(write.obj, "Evicted")[:2] == (True, "Preempted")
    assert conditions.state_of(write.obj, "Preempted")[:2] == (True, reason)


def test_clearing_a_nomination_changes_that_field_alone_and_is_no_write_if_there_is_none():
    nominated, plain = (
        StatusUpdate(workload(nominatedClusterNames=["east"]), 0),
        StatusUpdate(workload(), 0),
    )
    nominated.nominate([])
    plain.nominate([])
    assert [write.obj for write in nominated.write()] == [workload().stored]
    assert plain.write() == []
