"""What fleetqueue needs to know about a kind of job.

Every kind implements `Integration`, and inherits those of the optional protocols below that apply
to it. Other packages ask `Job`, which knows what the absence of each protocol means.

The protocols are abstract classes because `isinstance` is slow on a `typing.Protocol`, and runs for
every cached object. A method may see a job whose schema has not been checked yet, in a webhook.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fleetqueue.api import conditions
from fleetqueue.api.actions import Action, Write
from fleetqueue.api.objects import Json, Resource, dig
from fleetqueue.workload.model import Workload


class PodSet(NamedTuple):
    name: str
    size: int
    template: Json
    min_size: int | None = None
    """The fewest pods that the job accepts, if it allows partial admission."""


class Outcome(NamedTuple):
    succeeded: bool
    message: str


class Integration(ABC):
    resource: Resource
    framework: str
    """The kind's name in `integrations.frameworks`."""
    selector = ""
    """If set, only objects that match this label selector are cached."""
    run_policy: tuple[str, ...] = ("spec",)
    """The path to the part of the job that holds `suspend` and `managedBy`."""
    deadline_path: tuple[str, ...] = ()
    """The path to the seconds after which its controller stops all its pods for good."""
    suspend_in: tuple[str, ...] | None = None
    """The path to the part that holds `suspend`, if that is another."""
    shows_terminating_pods = False
    """True if `has_pods` counts terminating pods too."""
    supports_multikueue = False
    pod_index_label = ""
    """The label that numbers the pods of a pod set."""
    is_optional = False
    """True if it is enabled only where `integrations.frameworks` lists it."""
    is_external = False
    """True if another controller makes its Workloads, and starts and stops it: see `external`."""
    shows_outcome = True
    """False if `outcome` cannot tell how a job has ended. Its copy on the worker then does."""
    shows_pods = True
    """False if its status says nothing of its pods, so that only its Workload does."""
    spares_running_jobs = False
    """True if a job that was started without a queue's doing is left alone until it is suspended.
    Such jobs of a kind that an upgrade enables must not be stopped."""
    is_charged_unlike_kueue = False
    """True if Kueue may work out other requests for the same pods."""
    is_prepared_first = False
    """True if its controller needs `prepare` in a write before the one that unsuspends."""
    is_restored_at_once = False
    """True if the write that suspends it can also take out what admission added."""
    is_restored_last = False
    """True if its templates must not change until its pods are gone."""
    required_field: tuple[str, ...] = ()
    """A field that the CRD lacks where its controller is too old to be queued."""
    if_outdated = "through which a queued job gets its flavor; upgrade the CRD and its controller"

    @abstractmethod
    def pod_sets(self, job: Json) -> list[PodSet]:
        """Returns what the job takes quota for, in Kueue's order."""

    @abstractmethod
    def pod_labels(self, job: Json) -> Mapping[str, str]:
        """Returns labels that all the job's pods have. Other pods may have them too."""

    @abstractmethod
    def creates(self, kind: str) -> bool:
        """True if the job's controller creates objects of that kind, on the job's quota."""

    @abstractmethod
    def prepare(self, job: Json, added: Mapping[str, Sequence[Json]]) -> None:
        """Edits the job so that the pods of each pod set get what admission adds."""

    @abstractmethod
    def has_pods(self, job: Json) -> bool:
        """True if the job's status shows a pod that is active or terminating."""

    @abstractmethod
    def pods_ready(self, job: Json) -> bool:
        """True once every pod is ready or has succeeded."""

    @abstractmethod
    def outcome(self, job: Json) -> Outcome | None:
        """Returns the result of a finished job."""

    def child_fault(self, child: Json) -> str | None:
        """Says why its controller must not create this object."""
        return None

    def pods_running(self, job: Json) -> bool:
        """As `pods_ready`, for a kind whose readiness does not mean that its pods run."""
        return self.pods_ready(job)

    def pod_selectors(self, job: Json) -> list[Mapping[str, str]]:
        """Returns more sets of labels, if `pod_labels` finds only some of the job's pods."""
        return [self.pod_labels(job)]

    def is_decided(self, job: Json) -> bool:
        """True once the result can no longer change, though pods may still be stopping."""
        return self.outcome(job) is not None

    def pod_indexing(self, job: Json, pod_set: str) -> Mapping[str, str | int]:
        """Returns the fields of a `topologyRequest` that tell each pod's rank."""
        return {"podIndexLabel": self.pod_index_label} if self.pod_index_label else {}


class Suspendable(Integration):
    """A job that survives an eviction: it is suspended, restored, and started again.

    `templates.EditsPodTemplates` implements this for kinds whose pod templates can be edited.
    """

    @abstractmethod
    def is_prepared(self, job: Json) -> bool:
        """True if the job holds what `prepare` adds."""

    @abstractmethod
    def restore(self, job: Json, originals: Mapping[str, Json]) -> None:
        """Undoes `prepare`, given the Workload's pod templates by pod set."""

    @abstractmethod
    def normalize(self, job: Json) -> None:
        """Removes from the job's pod templates what this cluster's API server generated."""

    def as_submitted(self, job: Json) -> Json:
        """Returns a new job with what it needs before it is admitted."""
        return job

    def reapplied(self, old: Json, new: Json, originals: Mapping[str, Json]) -> Json:
        """Returns an edit of a running job with what `prepare` added, if it would drop that."""
        return new

    def stopping_status(self, job: Json, now: float) -> Json | None:
        """Returns a status to write, if the job's controller would not stop it, or not say so."""
        return None

    def editable_status(self, job: Json) -> Json:
        """Returns the status that a suspended job must have before its templates can change."""
        return job.get("status") or {}


class Resizable(Integration):
    """A job that can start with fewer pods, down to a pod set's `min_size`."""

    @abstractmethod
    def resize(self, job: Json, pod_set: str, size: int) -> None: ...


class Elastic(Integration):
    """A job that can grow and shrink while it runs, if it is annotated so. See `elastic`."""

    scaled_through: Resource | None = None
    """The kind of its child, if that has its size while it runs. Their pod sets are named alike."""

    @abstractmethod
    def templates(self, job: Json) -> Mapping[str, Json]:
        """Returns the job's own pod templates, not copies, by pod set."""

    @abstractmethod
    def copy_sizes(self, job: Json, source: Json, most: Mapping[str, int]) -> None:
        """Gives the job the sizes of `source`, but no pod set more than `most` pods if it can."""

    @abstractmethod
    def ready_pods(self, job: Json) -> int:
        """Counts the pods that are ready, over all pod sets."""

    def scaled_child(self, job: Json) -> str | None:
        """Returns the name of that child, once it has one."""
        return None

    def scales_itself(self, job: Json) -> bool:
        """True if its size is decided on the cluster where it runs."""
        return self.scaled_through is not None


class WithRuntime(Integration):
    """A job whose pod templates are in another object. It has none until that is recorded."""

    runtimes: tuple[Resource, ...]
    """The kinds that such an object can have."""

    @abstractmethod
    def runtime_of(self, job: Json) -> tuple[Resource, str]:
        """Returns that object's kind and key."""

    @abstractmethod
    def with_runtime(self, job: Json, runtime: Json) -> Json:
        """Returns the job with that object recorded in `names.RUNTIME_ANNOTATION`."""


class WithReclaimablePods(Integration):
    @abstractmethod
    def reclaimable_pods(self, job: Json) -> Mapping[str, int]:
        """Counts the pods that the job will not need again, for each pod set that has any."""


class WithEndedPods(Integration):
    @abstractmethod
    def ended_pods(self, job: Json) -> int:
        """Counts the pods that have succeeded or failed, also those that have gone since."""


class WithValidation(Integration):
    """A job with rules of its own. A fault names the field, the cause and the remedy."""

    @abstractmethod
    def fault(self, job: Json) -> str | None:
        """Says why the job cannot be queued."""

    def update_fault(self, old: Json, new: Json) -> str | None:
        """Says why an edit is refused."""
        return None

    def warnings(self, job: Json) -> list[str]:
        return []


class WithSkip(Integration):
    @abstractmethod
    def needs_quota(self, job: Json) -> bool:
        """False for a job that is left alone even though it names a queue."""


class WithPriorityClass(Integration):
    @abstractmethod
    def priority_class(self, job: Json) -> str | None:
        """Returns a PriorityClass that takes precedence over those of the job's pods."""


class WithKeptPods(Integration):
    """A job whose controller keeps pods after it has finished, and recreates deleted ones."""

    @abstractmethod
    def without_kept_pods(self, job: Json) -> Json | None:
        """Returns the job edited so that its controller stops those pods, if it needs an edit."""


class MultiKueueAdapter(Integration):
    """A job that can run on a worker, while `managedBy` keeps it from running on the manager."""

    supports_multikueue = True
    own_controller: str | None = None
    """The `managedBy` that means the same as none."""
    ignores_managed_by = False
    """True if its controller acts on a job that is managed by MultiKueue."""
    synced_fields: tuple[str, ...] = ()
    """The fields of `spec` whose edits are sent to the job while it runs on a worker."""

    @abstractmethod
    def idle_status(self, job: Json, outcome: Outcome | None, now: float) -> Json:
        """Returns a status without pods. It is final if there is an outcome or one was decided."""

    def merged_status(self, job: Json, remote: Json) -> Json:
        """Returns the remote job's status in a form that the manager's API server accepts."""
        return remote.get("status") or job.get("status") or {}

    def portable_spec(self, job: Json) -> Json:
        """Returns the spec without its time to live and cluster-specific fields. May edit `job`."""
        (dig(job, *self.run_policy) or {}).pop("ttlSecondsAfterFinished", None)
        spec: Json = job["spec"]
        return spec

    def delegate(self, job: Json) -> None:
        """Edits the job so that it cannot run on the manager, if `managedBy` is not enough."""

    def expires_at(self, job: Json) -> float | None:
        """Returns when the job's own controller would have deleted it, had it run here."""
        return None

    def _expiry(self, job: Json, *final_conditions: str) -> float | None:
        ttl = dig(job, *self.run_policy, "ttlSecondsAfterFinished")
        ends = [conditions.since(job, c) for c in final_conditions if conditions.is_true(job, c)]
        return ends[0] + ttl if ends and ttl is not None else None


class PodGroups(Integration):
    """A job that consists of plain Pods, and has no object or controller of its own.

    The other methods see one object that is assembled from the Pods, and has a `suspend` field.
    Such Pods are queued only if they have a queue label.
    """

    @abstractmethod
    def group_of(self, obj: Json) -> str | None:
        """Returns the name that a Pod shares with the rest of its group, and with its Workload."""

    @abstractmethod
    def gated(self, pod: Json) -> Json:
        """Returns a submitted Pod as it must be stored to wait for quota."""

    @abstractmethod
    def alone(self, pod: Json) -> Json:
        """Returns a job of this one Pod, whatever its group."""

    @abstractmethod
    def assemble(self, pods: list[Json], workload: Workload | None, for_fleet: bool) -> list[Json]:
        """Returns the jobs that consist of these local Pods, which all name one Workload."""

    @abstractmethod
    def assemble_remote(self, pods: list[Json]) -> list[Json]:
        """Returns the jobs that consist of these Pods on a worker."""

    @abstractmethod
    def parts(self, job: Json) -> list[Json]:
        """Returns the job's Pods. The job has the metadata of the first."""

    @abstractmethod
    def is_whole(self, job: Json) -> bool:
        """True once enough Pods have been submitted to know what the job needs."""

    @abstractmethod
    def eviction_reason(self, job: Json) -> str | None:
        """Returns why those of its pods were evicted that have yet to be replaced."""

    @abstractmethod
    def awaits_replacements(self, job: Json) -> bool:
        """True if nothing of the job can run until someone creates more Pods."""

    @abstractmethod
    def writes(self, action: Write) -> Sequence[Write]:
        """Translates a write to the job into writes to its Pods."""

    @abstractmethod
    def remote_writes(self, wanted: Json, remote: Json) -> Sequence[Write]:
        """Returns the writes that give the remote job the Pods that it should have."""

    @abstractmethod
    def upkeep(
        self, pods: list[Json], job: Json | None, workload: Workload | None, now: float
    ) -> Sequence[Action]:
        """Does what a controller would: finalizers, owner references and excess Pods."""
