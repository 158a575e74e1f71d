"""Something that Workloads take up in one cluster. Admission and preemption ask every Capacity."""

from typing import Protocol

from fleetqueue.queues.quota_tree import QuotaTree
from fleetqueue.scheduler.requests import QuotaRequest
from fleetqueue.workload.info import Usage


class Capacity(Protocol):
    """`ClusterState.without` makes its dry runs by forgetting Workloads and assuming them again."""

    name: str

    def fits(self, request: QuotaRequest, usage: Usage) -> bool:
        """`usage` is the request in the flavors that it would get."""

    def assume(self, key: str, queue: str, usage: Usage) -> None: ...

    def forget(self, key: str, queue: str, usage: Usage) -> None: ...


class Quota:
    name = "quota"

    def __init__(self, tree: QuotaTree) -> None:
        self._tree = tree

    def fits(self, request: QuotaRequest, usage: Usage) -> bool:
        return self._tree[request.queue].fits(usage)

    def assume(self, key: str, queue: str, usage: Usage) -> None:
        self._tree[queue].charge(usage)

    def forget(self, key: str, queue: str, usage: Usage) -> None:
        self._tree[queue].charge(usage, -1)
