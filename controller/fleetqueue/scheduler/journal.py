"""Which workers' use of quota has changed, so that the scheduler need not look at them all."""

from collections.abc import Hashable, Iterator


class Journal:
    def __init__(self) -> None:
        self.serial = 0
        """The number of the latest change."""
        self.held: dict[str, int] = {}
        """In how many clusters a Workload of each key has reserved quota."""
        self._last_changed: dict[Hashable, int] = {}  # the latest last

    def note(self, cluster: Hashable) -> None:
        """The cluster's use of quota has changed, if only in a dry run."""
        self.serial += 1
        self._last_changed.pop(cluster, None)
        self._last_changed[cluster] = self.serial

    def count(self, key: str, change: int) -> None:
        if clusters := self.held.pop(key, 0) + change:
            self.held[key] = clusters

    def changed_since(self, serial: int) -> Iterator[Hashable]:
        for cluster, last in reversed(self._last_changed.items()):
            if last <= serial:
                return
            yield cluster
