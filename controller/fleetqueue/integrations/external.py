"""A kind in `externalFrameworks`, whose Workloads another controller makes and looks after.

Its children get no Workload. On a manager it is also sent to a worker, and its status is copied
back. Nothing else of it is understood or written, so the rest is taken from its Workload.
"""

from collections.abc import Mapping, Sequence

from fleetqueue.api import names
from fleetqueue.api.objects import Json, Resource, annotations_of, dig, with_metadata
from fleetqueue.integrations.interface import MultiKueueAdapter, Outcome, PodSet
from fleetqueue.workload.model import PODS_READY, Workload

_DERIVED = "derived"
"""A field that is never stored."""


class External(MultiKueueAdapter):
    is_external = True
    shows_outcome = shows_pods = False
    suspend_in = (_DERIVED,)

    def __init__(self, resource: Resource, *, is_sent: bool = False) -> None:
        self.resource = resource
        self.framework = f"{resource.kind}.{resource.version}.{resource.group}"
        self.supports_multikueue = is_sent

    @classmethod
    def named(cls, name: str, *, is_sent: bool) -> "External":
        kind, version, group = name.split(".", 2)
        return cls(Resource(f"{group}/{version}", kind, _plural(kind.lower())), is_sent=is_sent)

    def on_manager(self, obj: Json, workload: Workload) -> Json:
        derived = {"suspend": not workload.may_run, "podSets": workload.pod_sets}
        derived["ready"] = workload.is_true(PODS_READY)
        annotations = annotations_of(obj) | {names.PREBUILT_WORKLOAD: workload.name}
        return with_metadata(obj, annotations=annotations) | {_DERIVED: derived}

    def on_worker(self, obj: Json) -> Json:
        """Whether it has stopped cannot be seen, so an eviction deletes it without waiting."""
        return obj | {_DERIVED: {"suspend": True}}

    def stored(self, job: Json) -> Json:
        return {field: value for field, value in job.items() if field != _DERIVED}

    def pod_sets(self, job: Json) -> list[PodSet]:
        pod_sets = dig(job, _DERIVED, "podSets") or ()
        return [PodSet(each["name"], each["count"], each["template"]) for each in pod_sets]

    def pod_labels(self, job: Json) -> Mapping[str, str]:
        return {}

    def creates(self, kind: str) -> bool:
        return True

    def prepare(self, job: Json, added: Mapping[str, Sequence[Json]]) -> None:
        """Its own controller does that, on the cluster that runs it."""

    def has_pods(self, job: Json) -> bool:
        return False

    def pods_ready(self, job: Json) -> bool:
        return bool(dig(job, _DERIVED, "ready"))

    def outcome(self, job: Json) -> Outcome | None:
        return None

    def idle_status(self, job: Json, outcome: Outcome | None, now: float) -> Json:
        return job.get("status") or {}

    def portable_spec(self, job: Json) -> Json:
        spec: Json = job["spec"]
        return spec


def _plural(singular: str) -> str:
    """By the rules of English, as in the chart, which cannot ask the API server."""
    if singular.endswith("y") and singular[-2:-1] not in "aeiou":
        return f"{singular[:-1]}ies"
    return singular + ("es" if singular.endswith(("s", "x", "ch", "sh")) else "s")
