"""NodeSummary."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from fleetqueue.api.models.common import Model, Time
from fleetqueue.api.models.flavors import Taint

Amounts = dict[str, int]


class NodeClass(Model):
    """What some nodes have in common."""

    labels: dict[str, str] = Field(default_factory=dict)
    """Their labels, apart from those in omittedLabels."""
    taints: list[Taint] = Field(default_factory=list)
    """The taints that keep pods away."""
    allocatable: Amounts = Field(default_factory=dict)
    """Of each node. CPU is in thousandths, and all else in whole units."""
    capacity: Amounts = Field(default_factory=dict)
    """Of the devices that are not all healthy."""
    unavailable: str = ""
    """Why they take no new pods for now."""


class NodeGroup(Model):
    """Nodes of one class that are used alike. Amounts are for each node."""

    node_class: Annotated[int, Field(ge=0)]
    """The index of their class."""
    count: Annotated[int, Field(ge=1)]
    """How many nodes."""
    others: Amounts = Field(default_factory=dict)
    """What pods outside the queues take."""
    workloads: dict[str, Amounts] = Field(default_factory=dict)
    """What the pods of each Workload take, by its namespace and name."""
    unlisted: Amounts = Field(default_factory=dict)
    """What the pods of Workloads take for which the summary has no room."""


class NodeSummary(Model):
    """A worker's nodes and their use, which its operator writes for its managers."""

    fixed_flavors: list[str] = Field(default_factory=list)
    """The flavors whose jobs are admitted only if their pods fit on nodes."""
    fixed_for_cpu: list[str] = Field(default_factory=list)
    """The same, for pods that request no accelerator."""
    omitted_labels: list[str] = Field(default_factory=list)
    """The label keys that are left out because they have too many values."""
    classes: list[NodeClass] = Field(default_factory=list)
    """The kinds of node."""
    groups: list[NodeGroup] = Field(default_factory=list)
    """Every node is in one group."""
    unlisted_before: Time | None = None
    """A Workload that reserved its quota before then, and is in no group, counts as unlisted."""

    @model_validator(mode="after")
    def _classes_exist(self) -> Self:
        if any(group.node_class >= len(self.classes) for group in self.groups):
            raise ValueError("a group names a class that is not listed")
        return self
