"""DrainPool."""

from typing import Annotated, Literal

from pydantic import Field, WithJsonSchema

from fleetqueue.api.models.common import Conditions, Count, LabelSelector, Model, checked_by, rules

MemberKind = Literal["Nodes", "Clusters"]

NumberOrPercentage = Annotated[
    int | str,
    WithJsonSchema(
        {
            "anyOf": [{"type": "integer"}, {"type": "string"}],
            "x-kubernetes-int-or-string": True,
        }
        | rules(
            (
                "type(self) == int ? self >= 0 : self.matches('^(100|[1-9]?[0-9])%$')",
                "must be a whole number from 0 up, or a percentage from 0% to 100%",
            )
        )
    ),
]
Duration = Annotated[
    str,
    Field(
        max_length=32,
        json_schema_extra=rules(
            (
                "self.matches('^(0|([0-9]{1,6}([.][0-9]+)?(ms|s|m|h))+)$')",
                "must be a duration like 30s, 15m or 1h30m",
            )
        ),
    ),
]


class DrainPoolSpec(Model):
    """Which members share the budget, and how they drain."""

    # A pool that the operator could not read would leave its members without their budget.
    model_config = checked_by(
        (
            "!has(self.selector) || !has(self.selector.matchExpressions) || "
            "self.selector.matchExpressions.all(e, (has(e.values) && size(e.values) > 0) == "
            "(e.operator == 'In' || e.operator == 'NotIn'))",
            "selector: values are needed for In and NotIn, and not allowed otherwise",
        )
    )

    members: MemberKind
    """Nodes of this cluster, or the MultiKueueClusters of this manager."""
    selector: LabelSelector | None = None
    """The members, by their labels. Without it, all of them."""
    max_unavailable: NumberOrPercentage | None = None
    """How many members may be Draining or DrainComplete at once. A percentage is rounded down,
    but not below 1. 0 pauses the pool. Without it there is no limit."""
    grace_period: Duration = "0s"
    """How long queued jobs may run on after the cordon, before they are evicted."""


class DrainPoolStatus(Model):
    """The members, counted by state."""

    members: Count = 0
    """How many the selector matches."""
    budget: Count = 0
    """How many of them may be unavailable at once."""
    idle: Count = 0
    """In service, and not asking to drain."""
    waiting: Count = 0
    """In service, and asking to drain."""
    draining: Count = 0
    """Cordoned, and not yet empty."""
    drain_complete: Count = 0
    """Cordoned and empty."""
    conditions: Conditions | None = None
    """Active says whether members may start to drain and, if not, why."""


class DrainPool(Model):
    """A budget for maintenance: how many nodes, or worker clusters, may be drained at once."""

    spec: DrainPoolSpec
    status: DrainPoolStatus | None = None
