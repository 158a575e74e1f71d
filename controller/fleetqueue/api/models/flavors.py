"""ResourceFlavor and WorkloadPriorityClass."""

from typing import Annotated

from pydantic import Field

from fleetqueue.api.models.common import (
    Int32,
    Model,
    Name,
    TaintEffect,
    Time,
    Tolerations,
    checked_by,
)


class Taint(Model):
    """A taint that the flavor's nodes carry."""

    key: str
    """The taint's key."""
    value: str | None = None
    """The taint's value."""
    effect: TaintEffect
    """What it does to pods that do not tolerate it."""
    time_added: Time | None = None
    """When a NoExecute taint was added."""


def _fixed_by_topology(field: str) -> tuple[str, str]:
    """Jobs are pinned to the flavor's nodes, so these must stay the same nodes."""
    old, new = f"oldSelf.{field}", f"self.{field}"
    same = f"has({new}) ? has({old}) && {new} == {old} : !has({old})"
    return f"!has(oldSelf.topologyName) || ({same})", f"{field} is immutable with a topologyName"


class ResourceFlavorSpec(Model):
    """Which nodes the flavor stands for."""

    model_config = checked_by(
        (
            "!has(self.topologyName) || has(self.nodeLabels) && size(self.nodeLabels) > 0",
            "a flavor with a topologyName needs at least one of nodeLabels",
        ),
        *map(_fixed_by_topology, ("topologyName", "nodeLabels", "tolerations")),
    )

    node_labels: Annotated[dict[str, str], Field(max_length=8)] | None = None
    """Labels of its nodes. They become the node selector of a job that is given this flavor."""
    node_taints: Annotated[list[Taint], Field(max_length=8)] | None = None
    """Taints of its nodes. Only jobs that tolerate them are given this flavor."""
    tolerations: Tolerations | None = None
    """Tolerations added to a job that is given this flavor."""
    topology_name: Name | None = None
    """The Topology of its nodes. A job that is given this flavor is pinned to domains of it."""


class ResourceFlavor(Model):
    """A variety of hardware, such as a GPU model or spot capacity, that has a quota of its own."""

    spec: ResourceFlavorSpec | None = None


class WorkloadPriorityClass(Model):
    """A queueing priority, chosen by a job's kueue.x-k8s.io/priority-class label.

    It does not change the priority of the job's pods.
    """

    value: Int32
    """Higher values are admitted first. A change applies to later jobs only."""
    description: Annotated[str, Field(max_length=2048)] | None = None
    """When to use this class."""
