"""What happened in a run, for whoever has to find out why it failed."""

import logging
from contextlib import contextmanager
from functools import partial

from fleetqueue.api import names
from fleetqueue.api.objects import annotations_of, dig, is_deleting, key_of
from fleetqueue.api.resources import LEASE, WORKLOAD
from tests.apiserver.kinds import JOB
from tests.simulation import objects
from tests.simulation.operator import SENDER


class History(logging.Handler):
    def __init__(self, fleet):
        super().__init__()
        self._time = fleet.time
        self._entries = []
        self._written_at = {}
        for cluster in fleet.clusters.values():
            cluster.server.storage.listeners.append(partial(self._changed, cluster.name))

    def note(self, who, what):
        self._entries.append((self._time.now, who, what))

    def last_write(self, but):
        return max((time for kind, time in self._written_at.items() if kind != but), default=0)

    @contextmanager
    def taking_logs(self):
        logger = logging.getLogger("fleetqueue")
        level, propagate = logger.level, logger.propagate
        logger.addHandler(self)
        logger.setLevel(logging.INFO)
        logger.propagate = False
        try:
            yield
        finally:
            logger.removeHandler(self)
            logger.setLevel(level)
            logger.propagate = propagate

    def emit(self, record):
        self.note(SENDER.get(), f"logs: {record.getMessage()}")
        if record.levelno >= logging.ERROR:
            error = AssertionError(f"{SENDER.get()} logs an error: {record.getMessage()}")
            error.__cause__ = record.exc_info and record.exc_info[1]
            self._time.fail(error)

    def __str__(self):
        return "\n".join(
            f"{time:8.3f} {who:4} {what if isinstance(what, str) else _describe(*what)}"
            for time, who, what in self._entries
        )

    def _changed(self, cluster, change):
        self._written_at[change.resource] = self._time.now
        if change.resource != LEASE or change.author != cluster:
            self.note(change.author, (cluster, change))


def _describe(cluster, change):
    obj = change.new or change.old
    verb = "changes" if change.old and change.new else "creates" if change.new else "removes"
    said = [f'{verb} {obj["kind"]} "{key_of(obj)}" on {cluster}:']
    said += [c["type"] for c in dig(obj, "status", "conditions") or () if c["status"] == "True"]
    said += ["deleting"] * is_deleting(obj)
    if change.resource == JOB:
        counts = {name: n for name, n in obj["status"].items() if n and isinstance(n, int)}
        said += [f"suspend={obj['spec']['suspend']}", counts]
    elif change.resource == WORKLOAD:
        said += ["inactive"] * (not obj["spec"]["active"])
        said += [f"gpus={objects.gpus_of(obj)}", f"priority={obj['spec'].get('priority')}"]
        said += [f"workers={objects.workers_of(obj)}", objects.reason_to_wait(obj)]
    else:
        said += [dig(obj, "status", "phase"), obj.get("message")]
        said += [f"{k}={v}" for k, v in annotations_of(obj).items() if k in _TELLING]
    return " ".join(str(part) for part in said if part)


_TELLING = (
    *(names.DRAIN_ANNOTATION, names.DRAIN_STATE_ANNOTATION, names.OUT_OF_SERVICE_ANNOTATION),
    *(names.CONFIRM_SWEEP_ANNOTATION, names.OUTAGE_ANNOTATION, names.WITHDRAWN_ANNOTATION),
)
