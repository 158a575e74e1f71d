"""Topology, and what a pod set may ask of one."""

import itertools
from typing import Annotated, Self

from pydantic import Field, model_validator

from fleetqueue.api.models.common import Int32, Model, rules
from fleetqueue.api.names import HOSTNAME_LABEL

MAX_LEVELS = 16
MAX_SLICE_LAYERS = 3

_DNS_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_LABEL_KEY = rf"^({_DNS_LABEL}(\.{_DNS_LABEL})*/)?([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]$"
LabelKey = Annotated[str, Field(min_length=1, max_length=316, pattern=_LABEL_KEY)]


class TopologyLevel(Model):
    """One level, such as blocks, racks or nodes."""

    node_label: LabelKey
    """Nodes with the same value of this label, and of those above it, are in one domain."""


class TopologySpec(Model):
    """How the nodes are arranged."""

    levels: Annotated[
        list[TopologyLevel],
        Field(
            min_length=1,
            max_length=MAX_LEVELS,
            json_schema_extra=rules(
                ("self == oldSelf", "field is immutable"),
                (
                    "self.all(a, self.exists_one(b, a.nodeLabel == b.nodeLabel))",
                    "each nodeLabel may be listed only once",
                ),
                (
                    f"!self.exists(a, a.nodeLabel == '{HOSTNAME_LABEL}')"
                    f" || self[size(self) - 1].nodeLabel == '{HOSTNAME_LABEL}'",
                    f"{HOSTNAME_LABEL} can only be the last level",
                ),
            ),
        ),
    ]
    """From the widest to the narrowest. They cannot be changed."""


class Topology(Model):
    """The levels of a data centre, for the ResourceFlavors that name it."""

    spec: TopologySpec


class SliceLayer(Model, frozen=True):
    topology: LabelKey
    size: Annotated[Int32, Field(ge=1, lt=2**31, strict=True)]


class TopologyRequest(Model, frozen=True):
    """A pod set's `topologyRequest`."""

    required: LabelKey | None = None
    preferred: LabelKey | None = None
    unconstrained: bool | None = None
    pod_set_group_name: str | None = None
    pod_set_slice_required_topology: LabelKey | None = None
    pod_set_slice_size: Annotated[Int32, Field(ge=1)] | None = None
    podset_slice_required_topology_constraints: (
        Annotated[tuple[SliceLayer, ...], Field(max_length=MAX_SLICE_LAYERS)] | None
    ) = None

    @model_validator(mode="after")
    def _slices_are_whole(self) -> Self:
        if (self.pod_set_slice_required_topology is None) != (self.pod_set_slice_size is None):
            raise ValueError(".podSetSliceSize: goes with podSetSliceRequiredTopology; set both")
        if any(outer % inner for (_, outer), (_, inner) in itertools.pairwise(self.slices)):
            field = "podsetSliceRequiredTopologyConstraints"
            raise ValueError(f".{field}: each size must divide the one before it")
        return self

    @property
    def level(self) -> str | None:
        return self.required or self.preferred

    @property
    def slices(self) -> list[tuple[str, int]]:
        """The level and size of each layer of slices, from the widest."""
        if layers := self.podset_slice_required_topology_constraints:
            return [(layer.topology, layer.size) for layer in layers]
        level, size = self.pod_set_slice_required_topology, self.pod_set_slice_size
        return [(level, size)] if level and size else []

    @property
    def levels(self) -> list[str]:
        """All that it names, from the widest."""
        return [*filter(None, [self.level]), *(level for level, _ in self.slices)]
