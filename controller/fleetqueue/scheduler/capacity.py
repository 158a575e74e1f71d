"""Something that Workloads take up in one cluster. Admission and preemption ask every Capacity."""

from typing import Protocol

from fleetqueue.queues.quota_tree import QuotaTree
from fleetqueue.scheduler.flavor_assigner import Choice
from fleetqueue.scheduler.requests import QuotaRequest
from fleetqueue.workload.info import Usage


class Capacity(Protocol):
    """`ClusterState.without` makes its dry runs by forgetting Workloads and assuming them again."""

    name: str

    def fits(self, request: QuotaRequest, choice: Choice) -> bool:
        """`choice` has the flavors that the request would get."""

    def assume(self, key: str, queue: str, usage: Usage) -> None: ...

    def forget(self, key: str, queue: str, usage: Usage) -> None: ...


class Quota:
    name = "quota"

    def __init__(self, tree: QuotaTree) -> None:
        self._tree = tree

    def fits(self, request: QuotaRequest, choice: Choice) -> bool:
        return self._tree[request.queue].fits(choice.usage)

    def assume(self, key: str, queue: str, usage: Usage) -> None:
        self._tree[queue].charge(usage)

    def forget(self, key: str, queue: str, usage: Usage) -> None:
        self._tree[queue].charge(usage, -1)
