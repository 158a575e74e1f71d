"""A kind of job that is described by paths: built in, or from the configuration."""

from collections.abc import Iterator, Mapping

from fleetqueue.api import conditions
from fleetqueue.api.conditions import State
from fleetqueue.api.config.jobs import KindDescription, PodSetPaths, StatusTest
from fleetqueue.api.objects import Json, Resource, clone, dig
from fleetqueue.integrations import paths
from fleetqueue.integrations.interface import MultiKueueAdapter, Outcome, PodSet
from fleetqueue.integrations.templates import EditsPodTemplates


class Described(EditsPodTemplates, MultiKueueAdapter):
    def __init__(self, description: KindDescription) -> None:
        self.resource = Resource(description.api_version, description.kind, description.plural)
        self.framework = f"{self.resource.group}/{description.kind.lower()}"
        self.own_controller = description.own_controller
        self.supports_multikueue = description.own_controller is not None
        self.run_policy = tuple(map(str, paths.parse(description.run_policy)))
        self._description = description
        self._results = {True: description.succeeded, False: description.failed}

    def pod_sets(self, job: Json) -> list[PodSet]:
        return [each for where in self._description.pod_sets for each in _pod_sets(job, where)]

    def pod_labels(self, job: Json) -> Mapping[str, str]:
        label = self._description.pod_name_label
        return {label: job["metadata"]["name"]} if label else {}

    def creates(self, kind: str) -> bool:
        return True

    def outcome(self, job: Json) -> Outcome | None:
        for succeeded, test in self._results.items():
            if test and _passes(job, test):
                source = conditions.find(job, test.condition) if test.condition else job["status"]
                return Outcome(succeeded, str(dig(source, "message") or ""))
        return None

    def has_pods(self, job: Json) -> bool:
        return any(_passes(job, test) for test in self._description.active)

    def pods_ready(self, job: Json) -> bool:
        ready = self._description.ready
        return _passes(job, ready) if ready else self.has_pods(job)

    def idle_status(self, job: Json, outcome: Outcome | None, now: float) -> Json:
        result: Json = {"metadata": {}, "status": clone(job.get("status") or {})}
        for test in filter(None, (*self._description.active, self._description.ready)):
            _make_fail(result, test, now)
        if outcome and (final := self._results[outcome.succeeded]):
            _make_pass(result, final, outcome.message, now)
        status: Json = result["status"]
        return status


def _pod_sets(job: Json, where: PodSetPaths) -> Iterator[PodSet]:
    if (found := paths.value_at(job, paths.parse(where.at))) is None:
        return
    for part in found if where.name_from else [found]:
        count, template = (
            paths.value_at(part, paths.parse(path)) for path in (where.count, where.template)
        )
        name = where.name
        if where.name_from:
            name = paths.value_at(part, paths.parse(where.name_from)).lower()
        yield PodSet(name, 1 if count is None else count, template or {})


def _passing_fields(job: Json, test: StatusTest) -> list[paths.Path]:
    if test.field is None:
        return []
    found = (
        (path, paths.value_at(job, path)) for path in paths.matching(job, paths.parse(test.field))
    )
    return [path for path, value in found if (value in test.values if test.values else value)]


def _passes(job: Json, test: StatusTest) -> bool:
    if test.condition:
        return conditions.is_true(job, test.condition)
    return bool(_passing_fields(job, test))


def _make_fail(job: Json, test: StatusTest, now: float) -> None:
    if test.condition and conditions.is_true(job, test.condition):
        state = State(False, "LeftWorker", "The job is no longer on its worker")
        conditions.set_state(job, test.condition, state, now)
    for path in reversed(_passing_fields(job, test)):  # deleting an item shifts those after it
        parent, last = paths.value_at(job, path[:-1]), path[-1]
        if isinstance(parent[last], int):
            parent[last] = type(parent[last])()  # a schema may require a counter
        else:
            del parent[last]


def _make_pass(job: Json, test: StatusTest, message: str, now: float) -> None:
    if test.condition:
        conditions.set_state(job, test.condition, State(True, "FinishedOnWorker", message), now)
        return
    *steps, last = map(str, paths.parse(test.field or ""))
    parent = job
    for step in steps:
        parent = parent.setdefault(step, {})
    parent[last] = test.values[0]
    job["status"]["message"] = message
