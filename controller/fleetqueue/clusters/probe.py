"""Tells a worker that cannot be reached from one on which a single kind fails."""

import asyncio
import zlib
from contextlib import suppress

from fleetqueue.api.objects import Resource
from fleetqueue.api.resources import NAMESPACE, WORKLOAD
from fleetqueue.kube.client import ApiError, Client, KubeError, TimedOut

# Together, these bound how long a silent worker passes for connected.
PROBE_INTERVAL, PROBE_TIMEOUT = 4.0, 8.0
# Workers are probed in this many groups. Waking for each by itself takes twice the CPU.
GROUPS = 32
_EARLY_TIMER = 0.01
_ABSENT = "fleetqueue-health-probe"


def until_next_probe(worker: str, now: float) -> float:
    """A worker keeps its group, so that a stall cannot gather all the probes into one."""
    phase = zlib.crc32(worker.encode()) % GROUPS * PROBE_INTERVAL / GROUPS
    return PROBE_INTERVAL + _EARLY_TIMER - (now + _EARLY_TIMER - phase) % PROBE_INTERVAL


async def probe(client: Client) -> str:
    """Raises unless the link, the credentials and the storage all work, for at least one kind.

    Returns the cause if Workloads are forbidden, which a watch that is open would not notice.
    """
    reads = [asyncio.create_task(_read(client, WORKLOAD, f"default/{_ABSENT}"))]
    try:
        async with asyncio.timeout(PROBE_TIMEOUT):
            answered, _ = await asyncio.wait(reads, timeout=PROBE_TIMEOUT / 2)
            if answered and not reads[0].exception():
                return reads[0].result()
            reads.append(asyncio.create_task(_read(client, NAMESPACE, _ABSENT)))
            for read in asyncio.as_completed(reads):
                with suppress(KubeError):
                    await read
                    return ""
            return await reads[0]
    except TimeoutError:
        raise TimedOut from None
    finally:
        for task in reads:
            task.cancel()
        await asyncio.gather(*reads, return_exceptions=True)


async def _read(client: Client, resource: Resource, key: str) -> str:
    try:
        await client.request("GET", resource.path(key))
    except ApiError as error:
        # Only an API server that knows who we are says these. A proxy's own have no reason.
        if not (error.code == 429 or (error.code in (403, 404) and error.reason)):
            raise
        if error.code == 403:
            return f"cannot read {resource.plural}: {error}"
    return ""
