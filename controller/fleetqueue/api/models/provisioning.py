"""ProvisioningRequestConfig."""

from typing import Annotated, Literal

from pydantic import Field

from fleetqueue.api.models.common import Int32, Model, Name, ResourceName, keyed_by, unique

MAX_PARAMETERS = 100

_PREFIX = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/"
_LABEL_KEY = rf"^({_PREFIX})?([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]$"


class RetryStrategy(Model):
    """What follows a request that has failed. The job gives its quota back while it waits."""

    backoff_limit_count: Int32 = 3
    """How often to try again. After that, the Workload is deactivated."""
    backoff_base_seconds: Int32 = 60
    """The first delay. Each later one is twice the last."""
    backoff_max_seconds: Int32 = 1800
    """The longest delay."""


class SelectorFromDetail(Model):
    """A node selector term whose value the autoscaler supplies."""

    key: Annotated[str, Field(min_length=1, max_length=317, pattern=_LABEL_KEY)]
    """The node label."""
    value_from_provisioning_class_detail: Annotated[str, Field(min_length=1, max_length=32768)]
    """The key of its value in the request's status.provisioningClassDetails."""


class PodSetUpdates(Model):
    """What ties a job's pods to the nodes that were provisioned for them."""

    node_selector: Annotated[list[SelectorFromDetail], keyed_by("key", max_length=8)] | None = None
    """A term whose detail is absent is left out."""


class ProvisioningRequestConfigSpec(Model):
    """What to ask the autoscaler for."""

    provisioning_class_name: Name
    """How it provides the nodes, such as best-effort-atomic-scale-up.autoscaling.x-k8s.io."""
    parameters: (
        Annotated[
            dict[str, Annotated[str, Field(max_length=255)]], Field(max_length=MAX_PARAMETERS)
        ]
        | None
    ) = None
    """For that class. A job's annotation provreq.kueue.x-k8s.io/NAME adds or replaces one."""
    managed_resources: Annotated[list[ResourceName], unique(max_length=100)] | None = None
    """Nodes are requested only for pod sets that use one of these; if empty, for all."""
    retry_strategy: RetryStrategy = RetryStrategy()
    pod_set_updates: PodSetUpdates | None = None
    pod_set_merge_policy: (
        Literal["IdenticalPodTemplates", "IdenticalWorkloadSchedulingRequirements"] | None
    ) = None
    """Which pod sets are requested as one, for classes that take only a single set."""


class ProvisioningRequestConfig(Model):
    """The parameters of an AdmissionCheck that has an autoscaler add a job's nodes first."""

    spec: ProvisioningRequestConfigSpec | None = None
