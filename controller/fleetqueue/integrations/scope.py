"""Which jobs are queued, by their labels and their namespace."""

from collections.abc import Mapping
from dataclasses import dataclass

from fleetqueue.api.config import Configuration
from fleetqueue.api.models.common import LabelSelector, Requirement
from fleetqueue.integrations.job import Job

SYSTEM_NAMESPACES = ("kube-system", "kube-node-lease", "kube-public")


@dataclass(frozen=True)
class Scope:
    namespaces: LabelSelector
    unlabelled_jobs: bool

    @classmethod
    def of(cls, configuration: Configuration, own_namespace: str) -> "Scope":
        chosen = configuration.managed_jobs_namespace_selector or LabelSelector()
        never = Requirement(
            key="kubernetes.io/metadata.name",
            operator="NotIn",
            values=sorted({*SYSTEM_NAMESPACES, own_namespace}),
        )
        tests = [*(chosen.match_expressions or ()), never]
        selector = chosen.model_copy(update={"match_expressions": tests})
        return cls(selector, configuration.manage_jobs_without_queue_name)

    def asks_for_queue(self, job: Job) -> bool:
        named = job.queue_name or job.prebuilt_workload
        unlabelled = self.unlabelled_jobs and not job.is_plain_pods
        return bool(named or unlabelled) and job.needs_quota

    def includes(self, job: Job, namespace_labels: Mapping[str, str]) -> bool:
        return self.asks_for_queue(job) and self.namespaces.matches(namespace_labels)
