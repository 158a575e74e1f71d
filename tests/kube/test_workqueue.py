"""The work queue, on a clock that skips ahead."""

import asyncio
from itertools import pairwise

import pytest

from fleetqueue.kube.client import ApiError, Unreachable
from fleetqueue.kube.workqueue import WorkQueue

pytestmark = pytest.mark.looptime


class Handler:
    """Notes each call as (key, time), takes `seconds`, and raises each of `errors` in turn."""

    def __init__(self, seconds=0, errors=(), concurrency=1):
        self.calls = []
        self.queue = WorkQueue("Thing", self, concurrency=concurrency)
        self._seconds, self._errors = seconds, iter(errors)
        self._start = asyncio.get_running_loop().time()

    async def __call__(self, key):
        self.calls.append((key, round(asyncio.get_running_loop().time() - self._start, 3)))
        await asyncio.sleep(self._seconds)
        if error := next(self._errors, None):
            raise error

    def add_at(self, time, key):
        asyncio.get_running_loop().call_later(time, self.queue.add, key)

    async def run(self, *keys, seconds=1000):
        for key in keys:
            self.queue.add(key)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(self.queue.run(), seconds)
        return self.calls


async def test_a_key_waits_once_and_keys_are_served_in_order():
    assert await Handler(seconds=1).run("a", "b", "a") == [("a", 0), ("b", 1)]


async def test_no_more_keys_are_handled_at_once_than_allowed():
    assert await Handler(1, concurrency=2).run("a", "b", "c") == [("a", 0), ("b", 0), ("c", 1)]


async def test_changes_during_a_pass_cause_one_more_after_it():
    handler = Handler(seconds=10, concurrency=4)
    handler.add_at(1, "a")
    handler.add_at(2, "a")
    assert await handler.run("a") == [("a", 0), ("a", 10)]


async def test_the_earliest_wake_up_holds():
    handler = Handler()
    for seconds in (20, 10, 30):
        handler.queue.add_after("a", seconds)
    assert await handler.run() == [("a", 10)]


async def test_a_pass_cancels_the_wake_up_that_was_asked_for_before_it():
    handler = Handler()
    handler.queue.add_after("a", 10)
    assert await handler.run("a") == [("a", 0)]


async def test_failures_back_off_up_to_a_limit_and_success_resets_that():
    down = Unreachable("down")
    handler = Handler(errors=[*[down] * 12, None, down])
    handler.add_at(500, "a")
    waits = [later - earlier for (_, earlier), (_, later) in pairwise(await handler.run("a"))]
    longest = [min(0.1 * 2**failures, 30) for failures in range(12)]
    for wait, most in zip([*waits[:12], *waits[13:]], [*longest, 0.1], strict=True):
        assert 0.8 * most - 0.002 <= wait <= most + 0.002


async def test_a_bug_in_one_pass_is_logged_and_delays_no_other_key(caplog):
    calls = await Handler(errors=[KeyError("bug")]).run("a", "b")
    assert [key for key, _ in calls] == ["a", "b", "a"]
    assert calls[1] == ("b", 0)
    assert 'Thing "a" failed' in caplog.text


@pytest.mark.parametrize("conflicts, logged", [(3, 0), (4, 1)])
async def test_a_conflict_is_logged_only_if_it_persists(caplog, conflicts, logged):
    await Handler(errors=[ApiError(409, {})] * conflicts).run("a")
    assert len(caplog.records) == logged


async def test_a_key_goes_ahead_of_a_crowd_of_lazy_ones_which_are_all_served_once():
    handler, crowd = Handler(seconds=0.001), [str(number) for number in range(1000)]
    for key in crowd:
        handler.queue.add_lazily(key)
    handler.add_at(0.1, "new")
    handler.add_at(0.1, crowd[-1])

    calls = await handler.run()

    assert sorted(key for key, _ in calls) == sorted([*crowd, "new"])
    assert max(dict(calls)[key] for key in ("new", crowd[-1])) < 0.11


async def test_a_queue_that_is_never_empty_still_serves_lazy_keys():
    handler = Handler(seconds=1)
    for second in range(20):
        for key in "abc":
            handler.add_at(second, key)
    handler.queue.add_lazily("lazy")

    assert dict(await handler.run("a", "b", "c"))["lazy"] < 5
