"""`history`: attempts, as the database has them."""

import time
from collections.abc import AsyncIterator, Mapping
from typing import Any

from fleetqueue.api.objects import Json, Resource, dig, namespace_of
from fleetqueue.api.view import HISTORY
from fleetqueue.cli.fleet import printing, spreadsheet
from fleetqueue.cli.fleet.session import Failure, Session, split_job
from fleetqueue.kube.client import ApiError
from fleetqueue.visibility import columns, history_columns
from fleetqueue.visibility.columns import Column

PAGE = 500
_PARAMETERS = {"cluster_queue": "clusterQueue", "result": "reason", "selector": "labelSelector"}
_NAMESPACE = Column("Namespace", "", lambda attempt, _: namespace_of(attempt))
_CSV = {
    "team": ("metadata", "namespace"),
    "kind": ("spec", "job", "kind"),
    "job": ("spec", "job", "name"),
    "attempt": ("status", "number"),
    "user": ("spec", "submitter"),
    **{name: ("spec", name) for name in ("queue", "clusterQueue", "submitted")},
    **{name: ("status", name) for name in ("admittedAt", "startedAt", "endedAt", "cluster")},
    **{name: ("status", name) for name in ("flavors", "pods", "gpuHours", "reason")},
    "gpus": ("spec", "gpus"),
    "exitCode": ("status", "failure", "exitCode"),
    "message": ("status", "message"),
}


def parameters(flags: Mapping[str, str | None]) -> dict[str, str]:
    return {_PARAMETERS.get(name, name): value for name, value in flags.items() if value}


async def ask(session: Session, resource: Resource, namespace: str, params: dict[str, str]) -> Json:
    try:
        listed = await session.client.request("GET", resource.collection(namespace), params)
    except ApiError as error:
        if error.code == 400:
            # It starts with the parameter's name.
            raise Failure(f"--{error}".replace("labelSelector", "selector", 1)) from None
        raise session.absence(resource, error) or error from None
    for warning in listed.get("warnings", ()) if "continue" not in params else ():
        printing.note(f"Warning: {warning}")
    return listed


async def search(
    session: Session,
    job: str | None,
    flags: Mapping[str, str | None],
    limit: int,
    output: str | None,
) -> None:
    params = parameters(flags) | (naming(job) if job else {})
    if reason := params.get("reason"):
        params["reason"] = reason[0].upper() + reason[1:]
    pages = _pages(session, params, limit)
    if output in ("json", "yaml"):
        printing.document(printing.as_list([a async for page in pages for a in page]), output)
    elif output == "csv":
        spreadsheet.print_rows([list(_CSV)])
        async for page in pages:
            spreadsheet.print_rows(
                [_cell(c, dig(a, *path)) for c, path in _CSV.items()] for a in page
            )
    else:
        shown = [c for c in history_columns.ATTEMPTS if output or not c.wide]
        shown = shown if session.scope else [_NAMESPACE, *shown]
        table, now, found = printing.Table(column.name for column in shown), time.time(), False
        async for page in pages:
            table.print(columns.cells(shown, attempt, now) for attempt in page)
            found = True
        if not found:
            where = f' in namespace "{session.scope}"' if session.scope else ""
            printing.note(f"No attempt{where} matches")


async def _pages(session: Session, params: dict[str, str], limit: int) -> AsyncIterator[list[Json]]:
    left = limit
    while True:
        size = {"limit": str(min(left, PAGE) if limit else PAGE)}
        page = await ask(session, HISTORY, session.scope, params | size)
        if page["items"]:
            yield page["items"]
        if not (token := dig(page, "metadata", "continue")):
            return
        if limit and (left := left - len(page["items"])) <= 0:
            printing.note(f"These are the latest {limit}; --limit 0 lists all")
            return
        params = params | {"continue": token}


def naming(job: str) -> dict[str, str]:
    if job == "*":
        return {}
    # A name cannot end in - or ., but its start can.
    kind, name = split_job(f"{job[:-1]}x" if job.endswith("*") else job)
    return parameters({"kind": kind, "job": f"{name[:-1]}*" if job.endswith("*") else name})


def _cell(column: str, value: Any) -> str | float:
    if column == "gpus":
        return float(sum(each["count"] for each in value))
    return " ".join(value) if isinstance(value, list) else "" if value is None else value
