"""The state of the drains, as gauges."""

from collections.abc import Iterator, Sequence

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from fleetqueue.controllers.drain.controller import DrainController
from fleetqueue.drain.members import STAGES, Member


class DrainGauges(Collector):
    def __init__(self, drains: Sequence[DrainController]) -> None:
        self._drains = drains

    def collect(self) -> Iterator[GaugeMetricFamily]:
        counts = GaugeMetricFamily(
            "fleetqueue_drain_members",
            "Nodes and worker clusters, by pool and drain state",
            labels=["kind", "pool", "state"],
        )
        times = GaugeMetricFamily(
            "fleetqueue_drain_since_timestamp_seconds",
            "When a member that is not Idle entered its state",
            labels=["kind", "name", "state"],
        )
        for drain in self._drains:
            members: dict[str, Member] = {}
            for pool in drain.pools():
                members.update(pool.members)
                census = pool.census()
                for stage in STAGES:
                    counts.add_metric([drain.kind, pool.name, stage], census[stage])
            for member in members.values():
                if member.since and member.stage != "Idle":
                    times.add_metric([drain.kind, member.name, member.stage], member.since)
        yield from (counts, times)
