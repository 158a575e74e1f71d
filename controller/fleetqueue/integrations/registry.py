"""The built-in integrations, and those that a configuration enables."""

from fleetqueue.api.config import Configuration
from fleetqueue.integrations import kubeflow, serving
from fleetqueue.integrations.appwrapper import AppWrapper
from fleetqueue.integrations.batch import BatchJob
from fleetqueue.integrations.described import Described
from fleetqueue.integrations.external import External
from fleetqueue.integrations.interface import Integration
from fleetqueue.integrations.jobset import JobSet
from fleetqueue.integrations.pods import Pods
from fleetqueue.integrations.ray import RayCluster, RayJob, RayService
from fleetqueue.integrations.spark import SparkApplication
from fleetqueue.integrations.trainjob import TrainJob

ALL: tuple[Integration, ...] = (
    BatchJob(),
    JobSet(),
    *kubeflow.ALL,
    TrainJob(),
    RayCluster(),
    RayJob(),
    RayService(),
    AppWrapper(),
    SparkApplication(),
    Pods(),
)


def enabled(configuration: Configuration) -> list[Integration]:
    """A kind that the configuration describes is always on, and replaces a built-in one."""
    wanted = configuration.integrations.frameworks
    if wanted and enabled_serving(configuration):
        wanted = [*wanted, "pod"]
    described = [Described(each) for each in configuration.fleetqueue.job_kinds]
    replaced = {kind.framework for kind in described}
    built_in = [
        kind
        for kind in ALL
        if (not kind.is_optional if wanted is None else kind.framework in wanted)
    ]
    own = [*(kind for kind in built_in if kind.framework not in replaced), *described]
    sent = [each.name for each in configuration.multi_kueue.external_frameworks]
    by_kind = {(kind.resource.group, kind.resource.kind): kind for kind in own}
    for name in (*sent, *configuration.integrations.external_frameworks):
        external = External.named(name, is_sent=name in sent)
        by_kind.setdefault((external.resource.group, external.resource.kind), external)
    return list(by_kind.values())


def enabled_serving(configuration: Configuration) -> list[serving.ServingKind]:
    """Returns the kinds that are queued through their pods."""
    wanted = configuration.integrations.frameworks
    return [kind for kind in serving.ALL if wanted is None or kind.framework in wanted]


def frameworks(configuration: Configuration) -> set[str]:
    kinds = (kind.framework for kind in enabled(configuration))
    return {*kinds, *(kind.framework for kind in enabled_serving(configuration))}
