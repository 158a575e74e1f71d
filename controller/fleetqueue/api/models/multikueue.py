"""AdmissionCheck, MultiKueueConfig and MultiKueueCluster."""

from typing import Annotated, Literal

from pydantic import Field

from fleetqueue.api.models.common import IMMUTABLE, ActiveStatus, Model, Name, checked_by, unique

MAX_CLUSTERS = 1000

ClusterName = Annotated[str, Field(min_length=1, max_length=256)]


class CheckParameters(Model):
    """What configures the check, such as a MultiKueueConfig or a ProvisioningRequestConfig."""

    api_group: Name
    """The object's API group."""
    kind: Annotated[str, Field(min_length=1, max_length=63)]
    """Its kind."""
    name: Name
    """Its name."""


class AdmissionCheckSpec(Model):
    """Who decides the check, and how."""

    controller_name: Annotated[str, Field(min_length=1, max_length=253), IMMUTABLE]
    """The controller. kueue.x-k8s.io/multikueue sends jobs to worker clusters."""
    parameters: CheckParameters | None = None
    retry_delay_minutes: int | None = None
    """From v1beta1. It has no effect, as in Kueue."""


class AdmissionCheck(Model):
    """A condition that a Workload must meet, after it has reserved quota, before it starts."""

    spec: AdmissionCheckSpec
    status: ActiveStatus | None = None


class MultiKueueConfigSpec(Model):
    """The workers of the fleet."""

    clusters: Annotated[list[ClusterName], unique(min_length=1, max_length=MAX_CLUSTERS)]
    """Names of MultiKueueClusters."""
    quota_management: Literal["Manual", "Automated"] | None = None
    """Automated keeps the nominal quota of its ClusterQueues at the sum of the active workers'."""


class MultiKueueConfig(Model):
    """The set of worker clusters that a MultiKueue AdmissionCheck sends jobs to."""

    spec: MultiKueueConfigSpec


class KubeConfig(Model):
    """Where the worker's kubeconfig is. Its credentials must be inline."""

    location: Annotated[str, Field(min_length=1, max_length=256)]
    """A Secret in the operator's namespace with the key "kubeconfig", or a file's path."""
    location_type: Literal["Secret", "Path"] = "Secret"
    """Which of the two the location is."""


class ClusterProfileRef(Model):
    """A ClusterProfile, which is not supported. The Active condition says so."""

    name: ClusterName
    """The ClusterProfile's name."""


class ClusterSource(Model):
    """How to reach the worker."""

    model_config = checked_by(
        (
            "has(self.kubeConfig) != has(self.clusterProfileRef)",
            "set exactly one of kubeConfig and clusterProfileRef",
        )
    )

    kube_config: KubeConfig | None = None
    cluster_profile_ref: ClusterProfileRef | None = None


class MultiKueueClusterSpec(Model):
    """The connection to the worker."""

    cluster_source: ClusterSource


class MultiKueueCluster(Model):
    """A worker cluster that this manager may run jobs on."""

    spec: MultiKueueClusterSpec
    status: ActiveStatus | None = None
