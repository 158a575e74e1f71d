"""The fields of a log line, which say what it is about."""

import contextvars
import logging

from fleetqueue.api.objects import split_key

_WORKER = contextvars.ContextVar("worker", default="")


def about(kind: str, key: str, worker: str | None = None) -> dict[str, dict[str, str]]:
    """Name a line's object, as in `log.info(..., extra=about("Workload", key))`."""
    namespace, name = split_key(key) if kind else ("", "")
    fields = {"kind": kind, "namespace": namespace, "name": name, "worker": worker}
    if kind == "MultiKueueCluster":
        fields["worker"] = name
    return {"fields": {field: value for field, value in fields.items() if value}}


def for_worker(name: str) -> contextvars.Context:
    """Return a context for a task, so that all its lines and its subtasks' name this worker."""
    context = contextvars.copy_context()
    context.run(_WORKER.set, name)
    return context


def of(record: logging.LogRecord) -> dict[str, str]:
    """Return a line's fields. Call it in the task that logs."""
    worker = _WORKER.get()
    return ({"worker": worker} if worker else {}) | getattr(record, "fields", {})
