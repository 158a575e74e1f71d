import asyncio
import signal

from fleetqueue.sandbox.children import Child


async def test_a_child_that_exits_is_restarted_until_it_is_stopped(tmp_path):
    child = Child("sleeper", ["sleep", "60"], tmp_path / "log")
    await child.start()
    child.keep_running()
    first = child.pid
    child.signal(signal.SIGKILL)
    async with asyncio.timeout(30):
        while child.pid in (first, None):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    await child.stop(signal.SIGTERM)
    await asyncio.sleep(3.5)  # past the next back-off
    assert (child.pid, child.restarts) == (None, 1)
