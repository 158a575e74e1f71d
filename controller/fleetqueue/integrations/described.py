"""A kind of job that is described by paths: built in, or from the configuration."""

from collections.abc import Iterator, Mapping
from typing import Any

from fleetqueue.api import conditions
from fleetqueue.api.conditions import State
from fleetqueue.api.config.jobs import KindDescription, PodSetPaths, Sign
from fleetqueue.api.objects import Json, Resource, clone, dig
from fleetqueue.integrations.interface import Integration, Outcome, PodSet


class Described(Integration):
    def __init__(self, description: KindDescription) -> None:
        self.resource = Resource(description.api_version, description.kind, description.plural)
        self.framework = f"{self.resource.group}/{description.kind.lower()}"
        self.own_controller = description.own_controller
        self.travels = description.own_controller is not None
        self.run_policy = tuple(description.run_policy.split("."))
        self._is = description

    def pod_sets(self, job: Json) -> list[PodSet]:
        return [pod_set for paths in self._is.pod_sets for pod_set in _pod_sets(job, paths)]

    def pod_labels(self, job: Json) -> Mapping[str, str]:
        label = self._is.pod_name_label
        return {label: job["metadata"]["name"]} if label else {}

    def outcome(self, job: Json) -> Outcome | None:
        for succeeded, sign in ((True, self._is.succeeded), (False, self._is.failed)):
            if sign and _shows(job, sign):
                source = conditions.find(job, sign.condition) if sign.condition else job["status"]
                return Outcome(succeeded, str(dig(source, "message") or ""))
        return None

    def has_pods(self, job: Json) -> bool:
        return any(_shows(job, sign) for sign in self._is.active)

    def pods_ready(self, job: Json) -> bool:
        return _shows(job, self._is.ready) if self._is.ready else self.has_pods(job)

    def idle_status(self, job: Json, outcome: Outcome | None, now: float) -> Json:
        result: Json = {"metadata": {}, "status": clone(job.get("status") or {})}
        for sign in filter(None, (*self._is.active, self._is.ready)):
            _erase(result, sign, now)
        if outcome and (final := self._is.succeeded if outcome.succeeded else self._is.failed):
            _declare(result, final, outcome.message, now)
        status: Json = result["status"]
        return status


def _at(obj: Json, path: str) -> Any:
    return dig(obj, *path.split("."))


def _pod_sets(job: Json, paths: PodSetPaths) -> Iterator[PodSet]:
    if (found := _at(job, paths.at)) is None:
        return
    for part in found if paths.name_from else [found]:
        name = _at(part, paths.name_from).lower() if paths.name_from else paths.name
        count = _at(part, paths.count)
        yield PodSet(name, 1 if count is None else count, _at(part, paths.template) or {})


def _places(job: Json, sign: Sign) -> list[tuple[Json, str]]:
    """The fields that show the sign, each as its parent and its name."""
    *steps, last = (sign.field or "").split(".")
    nodes: list[Any] = [job]
    for step in steps:
        nodes = [child for node in nodes for child in _children(node, step)]
    return [
        (node, name)
        for node in nodes
        if isinstance(node, dict)
        for name, value in node.items()
        if last in (name, "*") and (value in sign.values if sign.values else value)
    ]


def _children(node: Any, step: str) -> list[Any]:
    if step != "*":
        return [dig(node, step)]
    return list(node.values()) if isinstance(node, dict) else node if isinstance(node, list) else []


def _shows(job: Json, sign: Sign) -> bool:
    return conditions.is_true(job, sign.condition) if sign.condition else bool(_places(job, sign))


def _erase(job: Json, sign: Sign, now: float) -> None:
    if sign.condition and conditions.is_true(job, sign.condition):
        state = State(False, "LeftWorker", "The job is no longer on its worker")
        conditions.set_state(job, sign.condition, state, now)
    for parent, name in _places(job, sign):
        if isinstance(parent[name], int):
            parent[name] = type(parent[name])()  # a schema may require a counter
        else:
            del parent[name]


def _declare(job: Json, sign: Sign, message: str, now: float) -> None:
    if sign.condition:
        conditions.set_state(job, sign.condition, State(True, "FinishedOnWorker", message), now)
        return
    *steps, last = (sign.field or "").split(".")
    parent = job
    for step in steps:
        parent = parent.setdefault(step, {})
    parent[last] = sign.values[0]
    job["status"]["message"] = message
