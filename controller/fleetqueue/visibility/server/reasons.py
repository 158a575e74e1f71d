"""Why each waiting Workload does not fit now. The scheduler works that out only for a reader.

The stored reason has no figures, and in a backlog it does not name the cause.
"""

import asyncio
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Protocol

from fleetqueue.clusters.local import LocalCluster
from fleetqueue.scheduler.plan import Explanation
from fleetqueue.workload.info import WorkloadInfo

# A pass goes from the front of each queue. Those that it does not reach show their stored reason.
MAX_WORKLOADS = 5000
PASS_SECONDS = 1.5
TIME_SLICE = 0.005
# Resting this many times as long as a long pass took leaves the CPU to the controllers.
REST_FACTOR = 4


class Explainer(Protocol):
    version: int
    """It rises whenever an explanation may have changed."""

    def explain(self, keys: Iterable[str]) -> Iterator[tuple[str, Explanation | None]]: ...


class Reasons:
    def __init__(self, local: LocalCluster, explainer: Explainer) -> None:
        self._local, self._explainer = local, explainer
        self._shown: dict[str, Explanation] = {}
        self._version: int | None = None
        self._rests_until = -math.inf
        self._turn = asyncio.Lock()

    def current(self, key: str, text: str) -> str:
        """The text, with the Workload's current reason in place of its stored one."""
        found = self._shown.get(key)
        return text.replace(found.stored, found.current) if found else text

    def refresh(self, keys: Collection[str]) -> set[str]:
        """For a few Workloads, at once. Returns those whose reason has changed."""
        return self._show(dict(self._explainer.explain(keys)))

    async def refresh_all(self, positions: Mapping[str, int]) -> set[str]:
        clock = self._local.clock
        async with self._turn:
            began = paused = clock.monotonic()
            if self._version == self._explainer.version or began < self._rests_until:
                return set()
            self._version = self._explainer.version
            firsts = await self._firsts(positions)
            found: dict[str, Explanation | None] = dict.fromkeys(self._shown)
            for key, explanation in self._explainer.explain(info.key for info in firsts):
                found[key] = explanation
                if clock.monotonic() > began + PASS_SECONDS:
                    break
                if clock.monotonic() > paused + TIME_SLICE:
                    await asyncio.sleep(0)
                    paused = clock.monotonic()
            if paused > began:
                self._rests_until = paused + REST_FACTOR * (paused - began)
            return self._show(found)

    async def _firsts(self, positions: Mapping[str, int]) -> list[WorkloadInfo]:
        waiting = [info for info in self._local.workloads.summaries.values() if info.waiting]
        firsts: list[WorkloadInfo] = []
        for start in range(0, len(waiting), MAX_WORKLOADS):
            if start:
                await asyncio.sleep(0)
            firsts += waiting[start : start + MAX_WORKLOADS]
            firsts.sort(key=lambda info: (positions.get(info.key, math.inf), info.rank))
            del firsts[MAX_WORKLOADS:]
        return firsts

    def _show(self, found: Mapping[str, Explanation | None]) -> set[str]:
        changed = {key for key, each in found.items() if each != self._shown.get(key)}
        for key in changed:
            if explanation := found[key]:
                self._shown[key] = explanation
            else:
                del self._shown[key]
        return changed
