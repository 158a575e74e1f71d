"""Which kinds of job are queued."""

from typing import Literal

from pydantic import (
    Field,
)

from fleetqueue.api.config.section import Section, Unsupported

Framework = Literal[
    "batch/job",
    "jobset.x-k8s.io/jobset",
    "kubeflow.org/jaxjob",
    "kubeflow.org/mpijob",
    "kubeflow.org/paddlejob",
    "kubeflow.org/pytorchjob",
    "kubeflow.org/tfjob",
    "kubeflow.org/xgboostjob",
    "trainer.kubeflow.org/trainjob",
    "ray.io/raycluster",
    "ray.io/rayjob",
    "ray.io/rayservice",
    "workload.codeflare.dev/appwrapper",
    "sparkoperator.k8s.io/sparkapplication",
    "leaderworkerset.x-k8s.io/leaderworkerset",
    "pod",
    "deployment",
    "statefulset",
]


class Integrations(Section):
    frameworks: list[Framework] | None = None
    """The job kinds to queue. Unset, every kind that fleetqueue supports."""
    label_keys_to_copy: list[str] = Field(default_factory=list)
    """Labels that a Workload inherits from its job."""
    external_frameworks: Unsupported = None
