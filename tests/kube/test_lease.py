"""The election with its default timings, on a clock that the test loop fast-forwards."""

import asyncio
import time

import pytest
from aiohttp import web

from fleetqueue.api.config import LeaderElection
from fleetqueue.api.objects import clone
from fleetqueue.kube.client import FENCE, ApiError, Client, Endpoint, Unreachable
from fleetqueue.kube.lease import Election, LeadershipLost

DEFAULTS = LeaderElection()


class Replica:
    """An election and its link to a shared Lease."""

    def __init__(self, stored, name):
        self._stored, self.cut_off, self.led_from, self.led_until = stored, False, None, None
        timings = DEFAULTS.lease_duration, DEFAULTS.renew_deadline, DEFAULTS.retry_period
        self.task = asyncio.create_task(Election(self, "ns/lease", name, *timings).lead(self.work))

    async def work(self):
        self.led_from, self.fence = now(), FENCE.get()
        try:
            await asyncio.Event().wait()
        finally:
            self.led_until = now()

    async def get(self, *_):
        while self.cut_off:
            await asyncio.Event().wait()
        return clone(self._stored) or None

    async def update(self, _, lease):
        version = lease["metadata"].get("resourceVersion", 0)
        if version != (await self.get() or lease)["metadata"].get("resourceVersion", 0):
            raise ApiError(409, {})
        self._stored.update(lease, metadata={"resourceVersion": version + 1})
        return clone(self._stored)

    create = update


def now():
    return asyncio.get_running_loop().time()


async def pair(after):
    stored = {}
    leader = Replica(stored, "a")
    await asyncio.sleep(0.3)
    follower = Replica(stored, "b")
    await asyncio.sleep(after)
    assert leader.led_from is not None
    assert follower.led_from is None
    return leader, follower


moments = pytest.mark.parametrize("moment", [60, 60.6, 61.2, 61.8, 62.4])


@moments
@pytest.mark.looptime
async def test_a_clean_stop_hands_over_within_a_retry_period(moment):
    leader, follower = await pair(moment)
    leader.task.cancel()
    await asyncio.sleep(DEFAULTS.retry_period + 0.01)
    assert leader.led_until <= follower.led_from
    follower.task.cancel()


@moments
@pytest.mark.looptime
async def test_a_silent_leader_stops_well_before_another_takes_over(moment):
    leader, follower = await pair(moment)
    leader.cut_off = True
    await asyncio.sleep(17)
    assert leader.led_until + 5 <= follower.led_from
    assert leader.task.exception().subgroup(LeadershipLost)
    follower.task.cancel()


@pytest.mark.looptime
async def test_the_fence_closes_in_a_freeze_before_any_timer_has_fired(monkeypatch):
    leader, follower = await pair(5)
    assert leader.fence() > 0
    thawed = time.monotonic() + DEFAULTS.renew_deadline
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", lambda: thawed)
        assert leader.fence() < 0
    for replica in (leader, follower):
        replica.task.cancel()


@pytest.fixture
async def server():
    """Its address, and the method and token of each request that reached it."""
    seen = []

    async def handle(request):
        seen.append((request.method, request.headers.get("Authorization")))
        return web.json_response({})

    runner = web.ServerRunner(web.Server(handle))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield f"http://127.0.0.1:{runner.addresses[0][1]}", seen
    await runner.cleanup()


async def test_behind_a_closed_fence_reads_go_out_and_writes_do_not(server):
    url, seen = server
    client = Client.connect(Endpoint(url))

    async def lapsed():
        FENCE.set(lambda: -1)
        await client.request("GET", "/")
        with pytest.raises(Unreachable, match="no longer holds the Lease"):
            await asyncio.create_task(client.request("POST", "/"))

    await asyncio.create_task(lapsed())
    await client.request("PUT", "/")  # other tasks, such as the election's, are not fenced
    await client.close()
    assert [method for method, _ in seen] == ["GET", "PUT"]


async def test_the_session_that_kopf_gets_follows_a_rotated_token(server):
    url, seen = server
    client = Client.connect(Endpoint(url, token="old"))
    async with client.session() as session:
        await session.get(url)
        client.configuration.api_key["BearerToken"] = "Bearer new\n"
        await session.get(url)
    await client.request("GET", "/")  # closing that session leaves the client usable
    await client.close()
    assert [token for _, token in seen] == ["Bearer old", "Bearer new", "Bearer new"]
