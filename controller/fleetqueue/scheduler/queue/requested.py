"""What the pending Workloads of each LocalQueue ask for, kept as they come and go."""

from collections import Counter, defaultdict

from fleetqueue.scheduler.requests import Requests


class Requested:
    def __init__(self) -> None:
        self._totals: dict[str, Counter[str]] = defaultdict(Counter)
        self._workloads = Counter[str]()

    def count(self, local_queue: str, requests: Requests | None, workloads: int) -> None:
        if requests is None:
            return
        totals = self._totals[local_queue]
        for pod_set in requests.pod_sets:
            for resource, units in pod_set.each.items():
                totals[resource] += units * pod_set.count * workloads
        self._workloads[local_queue] += workloads
        if not self._workloads[local_queue]:
            del self._workloads[local_queue], self._totals[local_queue]

    def totals(self) -> dict[str, Counter[str]]:
        return {local_queue: +totals for local_queue, totals in self._totals.items()}
