"""What a kind of job must tell, and what it need not if it is like most."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from fleetqueue.api import conditions
from fleetqueue.api.actions import Action, Write
from fleetqueue.api.objects import Json, Resource, dig
from fleetqueue.integrations import additions, child_jobs


class PodSet(NamedTuple):
    name: str
    size: int
    template: Json
    min_size: int | None = None
    """The fewest pods that would do, if the job can be admitted in part."""


class Outcome(NamedTuple):
    succeeded: bool
    message: str


class Integration(ABC):
    """All that differs between job kinds. Webhooks see a job before any schema has been checked."""

    resource: Resource
    framework: str
    run_policy: tuple[str, ...] = ("spec",)
    """The path to the part of the job that holds `suspend` and `managedBy`."""
    own_controller: str | None = None
    """The `managedBy` that means the same as none."""
    travels = True
    """Whether it has a `managedBy`, without which its controller would run it at home too."""
    shows_terminating_pods = False
    keeps_child_jobs = False
    """True if its controller resumes the Jobs that it suspended; see `child_jobs`."""
    pod_indexing: Mapping[str, str] = {}
    """The labels that number its pods, for a worker that schedules by topology."""

    # Its spec.

    @abstractmethod
    def pod_sets(self, job: Json) -> list[PodSet]:
        """What it takes quota for, in the order in which Kueue lists them."""

    def templates(self, job: Json) -> Mapping[str, Json]:
        """The job's own pod templates, not copies, by pod set."""
        return {pod_set.name: pod_set.template for pod_set in self.pod_sets(job)}

    def fault(self, job: Json) -> str | None:
        """Why it cannot be queued, and the remedy."""
        return None

    def update_fault(self, old: Json, new: Json) -> str | None:
        return None

    def warnings(self, job: Json) -> list[str]:
        return []

    def needs_quota(self, job: Json) -> bool:
        return True

    def creates(self, kind: str) -> bool:
        """Whether its controller makes objects of that kind, on the job's quota."""
        return True

    def priority_class(self, job: Json) -> str | None:
        """A PriorityClass that beats those of its pods."""
        return None

    def generated_labels(self, job: Json) -> Collection[str]:
        """Template labels that the API server made up for this one object."""
        return ()

    @abstractmethod
    def pod_labels(self, job: Json) -> Mapping[str, str]:
        """Labels that all its pods have. Other pods may have them too."""

    def portable_spec(self, job: Json) -> Json:
        """Without what is tied to this cluster, and its time to live. It may change the job."""
        (dig(job, *self.run_policy) or {}).pop("ttlSecondsAfterFinished", None)
        spec: Json = job["spec"]
        return spec

    # Starting and stopping. These change the job in place.

    def prepare(self, job: Json, added: Mapping[str, Sequence[Json]]) -> None:
        """Give the pods of each pod set what admission adds."""
        for name, template in self.templates(job).items():
            additions.add_to_template(template, added[name])
            if self.keeps_child_jobs:
                child_jobs.record_applied(template)

    def restore(self, job: Json, originals: Mapping[str, Json]) -> None:
        generated = self.generated_labels(job)
        for name, template in self.templates(job).items():
            additions.take_out(template, originals.get(name, template), generated)

    def is_prepared(self, job: Json) -> bool:
        templates = self.templates(job).values()
        return any(additions.is_marked(each.get("metadata") or {}) for each in templates)

    def delegate(self, job: Json) -> None:
        """For a kind whose controller would run it at home despite its `managedBy`."""
        return

    def resize(self, job: Json, pod_set: str, size: int) -> None:
        """For a kind whose pod sets can have a `min_size`."""
        return

    # Its status.

    @abstractmethod
    def outcome(self, job: Json) -> Outcome | None: ...

    def is_decided(self, job: Json) -> bool:
        """Whether the result is settled, though pods may still be stopping."""
        return self.outcome(job) is not None

    def without_kept_pods(self, job: Json) -> Json | None:
        """A finished job as it must be for its controller to stop the pods that it keeps."""
        return None

    def expires_at(self, job: Json) -> float | None:
        """When its own controller deletes a finished job, but only one that it manages."""
        return None

    def _expiry(self, job: Json, *final_conditions: str) -> float | None:
        ttl = dig(job, *self.run_policy, "ttlSecondsAfterFinished")
        ends = [conditions.since(job, c) for c in final_conditions if conditions.is_true(job, c)]
        return ends[0] + ttl if ends and ttl is not None else None

    @abstractmethod
    def has_pods(self, job: Json) -> bool:
        """Whether any pod is active or terminating."""

    @abstractmethod
    def pods_ready(self, job: Json) -> bool:
        """Whether every pod is ready or has succeeded."""

    def reclaimable_pods(self, job: Json) -> Mapping[str, int]:
        """How many pods of each pod set it will not need again. None is listed with 0."""
        return {}

    def stopping_status(self, job: Json) -> Json | None:
        """The status that a suspended job needs, if its controller ignores `suspend` without it."""
        return None

    def editable_status(self, job: Json) -> Json:
        """The status that a suspended job must have before its templates can change."""
        return job.get("status") or {}

    def merged_status(self, job: Json, remote: Json) -> Json:
        """The remote job's status, in a form that the API server accepts for the job at home."""
        return remote.get("status") or job.get("status") or {}

    @abstractmethod
    def idle_status(self, job: Json, outcome: Outcome | None, now: float) -> Json:
        """The status with no pods; finished if there is an outcome or the result was settled."""

    # A job is usually one object. Where it is several, policy still sees one, made up from them.

    selector = ""
    """If set, only objects with these labels are cached, and only with a queue label checked."""

    def group_of(self, obj: Json) -> str | None:
        """The name that it shares with the other objects of its job, and with their Workload."""
        return None

    def alone(self, obj: Json) -> Json:
        """One object, as if it were the whole job."""
        return obj

    def parts(self, job: Json) -> list[Json]:
        """The real objects. The job has the metadata of the first."""
        return [job]

    def assemble(self, objects: list[Json], workload: Json | None, for_fleet: bool) -> list[Json]:
        """The jobs that these objects, which all name one Workload, make up."""
        return objects

    def assemble_remote(self, objects: list[Json]) -> list[Json]:
        return objects

    def is_whole(self, job: Json) -> bool:
        """Whether enough of it has been submitted to know what it needs."""
        return True

    def awaits_replacements(self, job: Json) -> bool:
        """Whether nothing of it can run until someone submits more objects."""
        return False

    def held(self, obj: Json) -> Json | None:
        """A submitted object as it must be stored, if `suspend` is not what holds it."""
        return None

    def writes(self, action: Write) -> Sequence[Write]:
        """The writes to real objects that stand for this write to the job."""
        return (action,)

    def upkeep(
        self, objects: list[Json], job: Json | None, workload: Json | None, now: float
    ) -> Sequence[Action]:
        """What its objects need that no controller of their own would do."""
        return ()

    def differences(self, wanted: Json, remote: Json) -> Sequence[Write]:
        """What makes the remote job have the objects that it should."""
        return ()
