"""What is kept in memory of the pods that topology-aware scheduling places."""

import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fleetqueue.api import names
from fleetqueue.api.models.topology import TopologyRequest
from fleetqueue.api.objects import Json, annotations_of, labels_of
from fleetqueue.api.times import parse_time


class PodTopology(NamedTuple):
    """What a pod set asks of its flavor's Topology."""

    levels: tuple[str, ...]
    request: TopologyRequest


class Pinning(NamedTuple):
    version: str
    """Until it is bound: its resource version, which guards a patch."""
    created: float
    """Until it is bound."""
    is_gated: bool
    other_gates: tuple[str, ...]
    selector: Mapping[str, str]
    indexes: Mapping[str, int]
    """While it is gated: its labels that are numbers. Its Workload says which give its rank."""
    index_offset: int

    @classmethod
    def of(cls, pod: Json) -> "Pinning | None":
        annotations = annotations_of(pod)
        gates = [gate["name"] for gate in pod["spec"].get("schedulingGates") or ()]
        is_gated = names.TOPOLOGY_GATE in gates
        if not (is_gated or any(key.startswith(names.TOPOLOGY_PREFIX) for key in annotations)):
            return None
        selector = (pod["spec"].get("nodeSelector") or {}).items()
        offset = annotations.get(names.POD_INDEX_OFFSET_ANNOTATION, "")
        unbound = {} if pod["spec"].get("nodeName") else pod["metadata"]
        return cls(
            unbound.get("resourceVersion", ""),
            parse_time(created) if (created := unbound.get("creationTimestamp")) else 0,
            is_gated,
            tuple(gate for gate in gates if gate != names.TOPOLOGY_GATE),
            {sys.intern(key): sys.intern(value) for key, value in selector},
            {k: int(v) for k, v in labels_of(pod).items() if is_gated and v.isdecimal()},
            int(offset) if offset.isdecimal() and len(offset) < 10 else 0,
        )

    def domain(self, levels: Sequence[str]) -> tuple[str, ...]:
        return tuple(self.selector.get(level, "") for level in levels)
