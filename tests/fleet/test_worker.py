import asyncio
import itertools

import pytest

from fleetqueue import kinds
from fleetqueue.api.config import MultiKueue
from fleetqueue.fleet.worker import PROBE_TIMEOUT, Worker, longest_reconnect_delay
from fleetqueue.kube.client import Client, Endpoint
from fleetqueue.kube.informer import CONNECTION_GAP


@pytest.mark.parametrize(("timeout", "want"), [(900, 5), (20, 2), (5, 0.5), (0, 0.25)])
def test_a_lost_worker_is_tried_many_times_before_it_is_given_up(timeout, want):
    assert longest_reconnect_delay(timeout) == want


class EmptyServer:
    """In place of a Client. A worker's name says which requests it never answers."""

    def __init__(self, name, watches):
        self.name, self.watches = name, watches

    async def get(self, *_):
        if self.name == "silent":
            await asyncio.Future()

    async def request(self, *_, **__):
        if self.name == "slow-to-list":
            await asyncio.Future()
        return {"metadata": {"resourceVersion": "1"}}

    async def stream(self, *_):
        self.watches.append(asyncio.get_running_loop().time())
        yield await asyncio.Future()

    async def close(self):
        pass


@pytest.mark.looptime
async def test_workers_open_their_watches_one_by_one_and_wait_for_no_other(monkeypatch):
    watches, turn = [], asyncio.Lock()
    monkeypatch.setattr(Client, "connect", lambda _, name: EmptyServer(name, watches))
    workers = [
        Worker(name, MultiKueue(), "kueue-system", kinds.ALL, lambda _: True, turn)
        for name in ("silent", "slow-to-list", "east", "west")
    ]
    for worker in workers:
        worker.set_access(Endpoint("https://localhost"))
    running = asyncio.gather(*(worker.run() for worker in workers))

    await asyncio.sleep(PROBE_TIMEOUT / 8)

    assert [worker.name for worker in workers if worker.synced] == ["east", "west"]
    assert len(watches) == 2 * len(workers[0].informers)
    assert min(b - a for a, b in itertools.pairwise(watches)) == pytest.approx(CONNECTION_GAP)
    running.cancel()
    await asyncio.wait([running])


@pytest.mark.looptime
async def test_a_worker_that_falls_silent_is_tried_again_with_no_cancellation_left_over(
    monkeypatch,
):
    cancellations = []

    class FallsSilent(EmptyServer):
        async def get(self, *_):
            cancellations.append(asyncio.current_task().cancelling())
            if 1 < len(cancellations) < 5:
                await asyncio.Future()

    monkeypatch.setattr(Client, "connect", lambda _, name: FallsSilent(name, []))
    worker = Worker("east", MultiKueue(), "kueue-system", kinds.ALL, lambda _: True, asyncio.Lock())
    worker.set_access(Endpoint("https://localhost"))
    running = asyncio.create_task(worker.run())

    await asyncio.sleep(8 * PROBE_TIMEOUT)

    assert len(cancellations) >= 5
    assert (worker.synced, set(cancellations)) == (True, {0})
    running.cancel()
    await asyncio.wait([running])
