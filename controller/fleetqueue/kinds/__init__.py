"""One adapter for each kind of job."""

from fleetqueue.api.config import Configuration
from fleetqueue.kinds import kubeflow
from fleetqueue.kinds.appwrapper import AppWrapper
from fleetqueue.kinds.batch import BatchJob
from fleetqueue.kinds.described import Described
from fleetqueue.kinds.jobset import JobSet
from fleetqueue.kinds.pods import Pods
from fleetqueue.kinds.ray import RayCluster, RayJob
from fleetqueue.policy.kind import JobKind

ALL: tuple[JobKind, ...] = (
    BatchJob(),
    JobSet(),
    *kubeflow.ALL,
    RayCluster(),
    RayJob(),
    AppWrapper(),
    Pods(),
)


def enabled(configuration: Configuration) -> list[JobKind]:
    """A kind that the configuration describes is always on, and replaces a built-in one."""
    wanted = configuration.integrations.frameworks
    described = [Described(each) for each in configuration.fleetqueue.job_kinds]
    replaced = {kind.framework for kind in described}
    built_in = [kind for kind in ALL if wanted is None or kind.framework in wanted]
    return [*(kind for kind in built_in if kind.framework not in replaced), *described]
