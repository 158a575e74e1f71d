"""Cohort."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from fleetqueue.api.models.common import Conditions, Model, Name
from fleetqueue.api.models.queues import QuotaSpec


class CohortSpec(QuotaSpec):
    """Quota on top of its members', and limits for all of them together."""

    parent_name: Name | None = None
    """The cohort that this one borrows from and lends to."""

    @model_validator(mode="after")
    def _limits_need_a_parent(self) -> Self:
        if not self.parent_name:
            self.refuse_limits("needs a parent; set spec.parentName")
        return self


class Share(Model):
    """How much of its parent's quota the cohort uses."""

    weighted_share: Annotated[int, Field(json_schema_extra={"format": "int64"})]
    """The largest part of a lendable resource that it borrows, in thousandths, over its weight."""


class CohortStatus(Model):
    """Updated at most once a second."""

    conditions: Conditions | None = None
    """Active says whether the queues below it admit Workloads and, if not, why."""
    fair_sharing: Share | None = None
    """Only with fair sharing on."""


class Cohort(Model):
    """A group of ClusterQueues and other Cohorts that share quota.

    The object is optional: a cohort exists as soon as something names it.
    """

    spec: CohortSpec = CohortSpec()
    status: CohortStatus | None = None
