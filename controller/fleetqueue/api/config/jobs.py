"""Which kinds of job are queued."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fleetqueue.api.config.section import Section
from fleetqueue.api.models.common import ShortName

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


ExternalKind = Annotated[
    str, Field(pattern=r"^[A-Za-z][A-Za-z0-9]*\.[a-z0-9]+\.[a-z0-9][-a-z0-9.]*$")
]


class Integrations(Section):
    frameworks: list[Framework] | None = None
    """The job kinds to queue. Unset, all but SparkApplication."""
    label_keys_to_copy: list[str] = Field(default_factory=list)
    """Labels that a Workload inherits from its job."""
    external_frameworks: list[ExternalKind] = Field(default_factory=list)
    """Kinds, as `Kind.version.group`, for which another controller makes the Workloads. What
    they create is not queued again."""


class ExternalFramework(Section):
    name: ExternalKind
    """The kind, as `Kind.version.group`."""


Path = Annotated[str, Field(pattern=r"^[A-Za-z][-\w]*(\.[A-Za-z][-\w]*)*$")]
"""Field names joined by dots."""
Pattern = Annotated[str, Field(pattern=r"^status(\.([A-Za-z][-\w]*|\*))+$")]
"""A path into the status, in which `*` stands for every item of a list or map."""


class StatusTest(Section):
    """A test of a job's status: a true condition, or a field with some value."""

    condition: str | None = None
    """The type of a condition that is true."""
    field: Pattern | None = None
    """A field that has one of `values`, or else is neither empty nor zero."""
    values: list[str] = Field(default_factory=list)
    """The values that count."""

    @model_validator(mode="after")
    def _is_one_or_the_other(self) -> Self:
        if (self.condition is None) == (self.field is None) or (self.condition and self.values):
            raise ValueError("give either condition, or field and perhaps values")
        return self


class PodSetPaths(Section):
    """Where a job describes one pod set, or a list of them."""

    at: Path = "spec"
    """The part of the job that the other paths start from. A job may lack it."""
    name: ShortName = "main"
    """The pod set's name."""
    name_from: Path | None = None
    """If set, `at` is a list with an item for each pod set, and this is an item's name."""
    template: Path = "template"
    """The pod template."""
    count: Path = "replicas"
    """How many pods run at once; 1 where the job leaves it out."""


class KindDescription(Section):
    """A kind of job whose controller honours a `suspend` field."""

    api_version: Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?/[a-z0-9]+$")]
    """The API group and version of the kind."""
    kind: Annotated[str, Field(pattern=r"^[A-Z][A-Za-z0-9]*$")]
    """The name of the kind."""
    plural: ShortName
    """The name of its resource in the API."""
    run_policy: Annotated[Path, Field(pattern=r"^spec(\.[A-Za-z][-\w]*)*$")] = "spec"
    """The part that holds `suspend`, `managedBy` and `ttlSecondsAfterFinished`."""
    own_controller: str | None = None
    """The `managedBy` of the kind's own controller. Without it, jobs cannot go to a worker."""
    pod_sets: Annotated[list[PodSetPaths], Field(min_length=1)]
    """Where a job describes its pods."""
    pod_name_label: str | None = None
    """A label of its pods that holds the job's name."""
    active: Annotated[list[StatusTest], Field(min_length=1)]
    """The job has pods while any of these tests passes."""
    ready: StatusTest | None = None
    """The test that all the job's pods are ready. Unset, it is the same as `active`."""
    succeeded: StatusTest | None = None
    """The test that the job has succeeded."""
    failed: StatusTest | None = None
    """The test that the job has failed."""

    @model_validator(mode="after")
    def _results_can_be_written(self) -> Self:
        for test in (self.succeeded, self.failed):
            if test and test.field and ("*" in test.field or not test.values):
                raise ValueError("succeeded and failed need a condition, or values and no *")
        return self


class JobKinds(Section):
    job_kinds: list[KindDescription] = Field(default_factory=list)
    """Further kinds of job to queue, described by paths."""

    @model_validator(mode="after")
    def _each_is_described_once(self) -> Self:
        named = [(kind.api_version.partition("/")[0], kind.kind) for kind in self.job_kinds]
        if twice := next((name for name in named if named.count(name) > 1), None):
            raise ValueError(f"jobKinds describes {twice[1]} twice; remove one")
        return self
