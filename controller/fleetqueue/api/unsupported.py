"""The one list of what fleetqueue does not support.

The webhooks' warnings and refusals, the messages of queues, workers and Workloads, the start-up
log, `doctor`, `takeover` and docs/unsupported.md all come from it.
"""

from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

from fleetqueue.api import names
from fleetqueue.api.config import Configuration
from fleetqueue.api.objects import Json, dig

CONFIGURATION = "Configuration"


class Handling(Enum):
    IGNORED = "ignored"
    BLOCKS = "blocks"
    """What depends on it does not run."""
    REFUSED = "refused"


class Feature(NamedTuple):
    name: str
    kind: str
    paths: tuple[str, ...]
    """The fields that turn it on. `[]` stands for every item of a list."""
    effect: str
    remedy: str
    handling: Handling = Handling.IGNORED
    value: str | None = None
    """If only this value does."""

    def message(self, path: str = "") -> str:
        link = ", since" if self.handling is Handling.REFUSED else ", so"
        cause = f"no support for {self.name}{link} {self.effect}"
        return f"{path or self.paths[0]}: {cause}; {self.remedy}"


class Use(NamedTuple):
    feature: Feature
    path: str

    @property
    def message(self) -> str:
        return self.feature.message(self.path)


DEVICE_CAPACITY = Feature(
    "DRA quota by capacity",
    CONFIGURATION,
    ("resources.deviceClassMappings[].sources[].capacity",),
    "jobs that claim such a class wait",
    "give quota in devices, or by a counter",
    Handling.BLOCKS,
)
CLUSTER_PROFILES = Feature(
    "ClusterProfiles",
    "MultiKueueCluster",
    ("spec.clusterSource.clusterProfileRef",),
    "the worker is inactive",
    "use kubeConfig, with a credential plugin if need be",
    Handling.BLOCKS,
)
SHORT_NAMES = Feature(
    "names cut by ShortWorkloadNames",
    CONFIGURATION,
    ("featureGates.ShortWorkloadNames",),
    "a job would not find a Workload whose name Kueue has cut",
    "let such jobs finish before you replace Kueue",
)
_UNCHARGED = "the pods that it adds would take no quota"

ALL = (
    Feature(
        "concurrent admission",
        "ClusterQueue",
        ("spec.concurrentAdmissionPolicy",),
        "a job stays in the flavor that it gets first",
        "remove the policy",
    ),
    Feature(
        "preemption gates",
        "Workload",
        ("spec.preemptionGates",),
        "it may preempt while they are closed",
        "use the best-fit dispatcher, which preempts on one worker only",
    ),
    Feature(
        "orchestrated preemption",
        CONFIGURATION,
        ("featureGates.MultiKueueOrchestratedPreemption",),
        "every worker that has a copy may preempt for it",
        "use the best-fit dispatcher, which preempts on one worker only",
    ),
    CLUSTER_PROFILES,
    DEVICE_CAPACITY,
    SHORT_NAMES,
    Feature(
        "autoscaling a PyTorchJob",
        "PyTorchJob",
        ("spec.elasticPolicy.metrics",),
        "it is stopped and queued again whenever its replicas change",
        "remove the metrics",
    ),
    Feature(
        "a wrapped HorizontalPodAutoscaler",
        "AppWrapper",
        ("spec.components[].template.kind",),
        _UNCHARGED,
        "remove it",
        Handling.REFUSED,
        value="HorizontalPodAutoscaler",
    ),
    Feature(
        "Ray's autoscaler in an AppWrapper",
        "AppWrapper",
        (
            "spec.components[].template.spec.enableInTreeAutoscaling",
            "spec.components[].template.spec.rayClusterSpec.enableInTreeAutoscaling",
        ),
        _UNCHARGED,
        f"turn it off, or queue the Ray job by itself with {names.ELASTIC_ANNOTATION}",
        Handling.REFUSED,
    ),
    Feature(
        "the training operator's MPIJob",
        "MPIJob",
        ("apiVersion",),
        "it would run outside any quota",
        "use kubeflow.org/v2beta1, or describe this version under fleetqueue.jobKinds",
        Handling.REFUSED,
        value="kubeflow.org/v1",
    ),
)


def used_in(obj: Json) -> list[Use]:
    return [
        Use(feature, found)
        for feature in ALL
        if feature.kind == obj.get("kind")
        for path in feature.paths
        for found, value in _at(obj, path.split("."))
        if value and feature.value in (None, value)
    ]


def messages(obj: Json) -> list[str]:
    """For what is accepted."""
    return [use.message for use in used_in(obj) if use.feature.handling is not Handling.REFUSED]


def refusal(obj: Json) -> str | None:
    return next((u.message for u in used_in(obj) if u.feature.handling is Handling.REFUSED), None)


def in_configuration(configuration: Configuration) -> tuple[list[Use], list[str]]:
    """The features that it turns on, and its other keys that have no effect."""
    read = configuration.model_dump(by_alias=True, include={"kind", "feature_gates", "resources"})
    uses = used_in(read)
    return uses, [key for key in configuration.unsupported() if key not in (u.path for u in uses)]


def _at(node: object, steps: list[str], path: str = "") -> Iterator[tuple[str, object]]:
    if not steps:
        yield path.removeprefix("."), node
        return
    key = steps[0].removesuffix("[]")
    child = dig(node, key)
    if key == steps[0]:
        yield from _at(child, steps[1:], f"{path}.{key}")
    elif isinstance(child, list):
        for index, item in enumerate(child):
            yield from _at(item, steps[1:], f"{path}.{key}[{index}]")
