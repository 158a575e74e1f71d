"""Evicts pods through the Eviction API, which asks their PodDisruptionBudgets."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from fleetqueue.api.objects import Resource, dig
from fleetqueue.api.resources import POD
from fleetqueue.drain.occupants import EvictPod, Pod
from fleetqueue.kube import backoff
from fleetqueue.kube.client import ApiError, Client
from fleetqueue.kube.workqueue import WorkQueue

CONCURRENCY = 8
LONGEST_RETRY_DELAY = 15.0

_EVICTION = Resource("policy/v1", "Eviction", "evictions")


@dataclass
class _Attempt:
    uid: str
    refusal: str | None = None
    failures: int = 0


class PodEvictor:
    def __init__(self, client: Client, on_refusal: Callable[[], None]) -> None:
        self._client, self._on_refusal = client, on_refusal
        self._queue = WorkQueue(
            "The eviction of Pod", self._evict, concurrency=CONCURRENCY, kind="Pod"
        )
        self._attempts: dict[str, _Attempt] = {}

    async def run(self) -> None:
        await self._queue.run()

    def want(self, evictions: Collection[EvictPod]) -> None:
        """Replaces the earlier requests, so that a withdrawn drain evicts nothing more."""
        wanted = {eviction.key: eviction.uid for eviction in evictions}
        self._attempts = {k: a for k, a in self._attempts.items() if wanted.get(k) == a.uid}
        for key in sorted(wanted.keys() - self._attempts.keys()):
            self._attempts[key] = _Attempt(wanted[key])
            self._queue.add(key)

    def refusal(self, pod: Pod) -> str | None:
        attempt = self._attempts.get(pod.key)
        return attempt.refusal if attempt and attempt.uid == pod.uid else None

    async def _evict(self, key: str) -> None:
        attempt = self._attempts.get(key)
        if attempt is None:
            return
        # A StatefulSet's next pod has the same name, and may be on another node.
        body = _EVICTION.new(key, deleteOptions={"preconditions": {"uid": attempt.uid}})
        try:
            await self._client.request("POST", f"{POD.path(key)}/eviction", body=body)
        except ApiError as error:
            if error.code == 404:
                return
            if error.code == 409:
                raise  # the pod was replaced, which the watch will show, or the budget was busy
            causes = dig(error.details, "causes") or ()
            attempt.refusal = "; ".join(c.get("message", "") for c in causes) or str(error)
            attempt.failures += 1
            self._on_refusal()
            self._queue.add_after(key, backoff.delay(attempt.failures, 0.5, LONGEST_RETRY_DELAY))
