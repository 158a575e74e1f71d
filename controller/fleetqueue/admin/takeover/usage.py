"""Finds the features that a cluster's Kueue is used for and that fleetqueue lacks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from fleetqueue.admin.takeover import stored
from fleetqueue.api import names, unsupported
from fleetqueue.api.config import Configuration
from fleetqueue.api.objects import Json, clone, dig, key_of, labels_of
from fleetqueue.integrations import registry, serving
from fleetqueue.integrations.job import Integration
from fleetqueue.workload.model import Phase, Workload

MAX_NAMED = 3
_SHORT_NAME = 63
# The chart sets these, or they describe Kueue's own pods.
_NOT_CARRIED = ("namespace", "health", "webhook", "internalCertManagement", "leaderElection")


class Findings:
    """One line for each cause, however many objects have it."""

    def __init__(self, kinds: Sequence[Integration]) -> None:
        self._kinds = kinds
        self._objects: dict[tuple[str, str], list[str]] = defaultdict(list)

    def add(self, obj: Json, cause: str) -> None:
        self._objects[obj["kind"], cause].append(key_of(obj))

    def look_at(self, obj: Json, schema: Json) -> None:
        is_workload = obj["kind"] == "Workload"
        if not (is_workload and Workload(obj).is_finished):
            for message in unsupported.messages(obj):
                self.add(obj, message)
            for need in self._needs(obj) if is_workload else ():
                self.add(obj, f"no support for {need}")
        for path in sorted(set(stored.pruned(obj, schema))):
            self.add(obj, f"{path} is unknown here, and would be dropped")

    def lines(self) -> Iterator[str]:
        for (kind, cause), keys in self._objects.items():
            named = ", ".join(f'"{key}"' for key in keys[:MAX_NAMED])
            rest = f" and {len(keys) - MAX_NAMED} more" if len(keys) > MAX_NAMED else ""
            yield f"{kind} {named}{rest}: {cause}"

    def _needs(self, workload: Json) -> Iterator[str]:
        for owner in (workload["metadata"].get("ownerReferences") or ())[:1]:
            resource = next((k.resource for k in self._kinds if k.resource.describes(owner)), None)
            parent = next((k for k in serving.ALL if k.resource.describes(owner)), None)
            if isinstance(parent, serving.WithGroups):
                if Workload(workload).winner:
                    yield f"a {owner['kind']} that Kueue has sent to a worker; delete it first"
                elif not _is_named_for(workload, parent, owner):
                    yield f"a name that its {owner['kind']} would not find; create that again"
            elif resource is None:
                yield f"the job kind {owner['kind']}"
            elif not Workload(workload).is_slice and _is_shortened(
                workload, names.workload_name(resource, owner["name"], owner["uid"])
            ):
                yield f"{unsupported.SHORT_NAMES.name}; {unsupported.SHORT_NAMES.remedy}"
        if _is_growing(Workload(workload)):
            yield "an elastic job in the middle of growing; wait until this is admitted"


def _is_growing(workload: Workload) -> bool:
    """Kueue has finished the slice before it by now, so here its job would be stopped."""
    is_first_try = workload.winner or not workload.evictions
    return bool(workload.replaces and workload.phase is Phase.RESERVED and is_first_try)


def _is_named_for(workload: Json, kind: serving.WithGroups, owner: Json) -> bool:
    """Kueue keeps the names that its earlier releases gave, and may cut long ones."""
    name = workload["metadata"]["name"]
    _, group = kind.named_by(name) or ("", 0)
    expected = names.workload_name(kind.resource, kind.stem(owner["name"], group), owner["uid"])
    return name == expected or names.ORIGIN_LABEL in labels_of(workload)


def _is_shortened(workload: Json, expected: str) -> bool:
    """True if the name was cut, so that the job would not find its Workload.

    A copy does not count, because its job names it.
    """
    name = workload["metadata"]["name"]
    cut = len(name) <= _SHORT_NAME < len(expected) and expected.startswith(name.rpartition("-")[0])
    return cut and names.ORIGIN_LABEL not in labels_of(workload)


def with_kueues_defaults(document: Json) -> Json:
    """Kueue queues only Jobs unless told otherwise. Queueing more would stop those that run."""
    integrations = document.get("integrations") or {}
    if not isinstance(integrations, dict) or integrations.get("frameworks") is not None:
        return document
    return document | {"integrations": integrations | {"frameworks": ["batch/job"]}}


def ignored(parsed: Configuration) -> list[str]:
    """The keys that will have no effect, less those that describe Kueue's own pods."""
    _, keys = unsupported.in_configuration(parsed)
    return [key for key in keys if not key.startswith(_NOT_CARRIED)]


def lost_worker_note(parsed: Configuration) -> str:
    if (seconds := parsed.multi_kueue.worker_lost_timeout) is None:
        return (
            "a lost worker's jobs will stay there until it returns or you run `fleetqueue "
            "evacuate`, where Kueue moves them after 15m. Set multiKueue.workerLostTimeout for that"
        )
    return (
        f"a lost worker's jobs will be queued again after {seconds:g}s, as under Kueue, and may "
        "then run twice at once. Remove multiKueue.workerLostTimeout to keep them there"
    )


def carried(document: Json, parsed: Configuration) -> Json:
    """Kueue's configuration as the chart's `config`, less what would have no effect."""
    config = clone(document)
    for path in (*parsed.unsupported(), *_NOT_CARRIED, "apiVersion", "kind"):
        *parents, key = path.split(".")
        (dig(config, *parents) or {}).pop(key, None)
    if lease := dig(document, "leaderElection", "resourceName"):
        config["leaderElection"] = {"resourceName": lease}
    if parsed.integrations.frameworks is not None:
        served = registry.frameworks(parsed)
        frameworks = [name for name in parsed.integrations.frameworks if name in served]
        config["integrations"]["frameworks"] = frameworks
    return config
