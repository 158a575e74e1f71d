"""`status`."""

import time
from collections import Counter
from collections.abc import Awaitable, Sequence

import click

from fleetqueue.api.objects import Json, key_of
from fleetqueue.api.resources import CLUSTER_QUEUE
from fleetqueue.api.view import GPU_USAGE, QUEUE_USAGE, RUN, WORKER, RunState
from fleetqueue.cli.fleet import gpus, printing
from fleetqueue.cli.fleet.session import Session
from fleetqueue.dashboard import queues
from fleetqueue.kube.client import ApiError
from fleetqueue.visibility import columns

_QUOTA_HEADINGS = ("Flavor", "Reserved/quota")


async def status(session: Session, output: str | None) -> None:
    runs = [run["status"] for run in await session.items(RUN, session.scope)]
    states = Counter(run["state"] for run in runs)
    counts = {state.value: states[state] for state in RunState if states[state]}
    workers = await _if_allowed("workers", session.items(WORKER))
    usages = await _if_allowed("GPUs", session.items(GPU_USAGE, omitNodes="true"))
    summaries = await _if_allowed("queues", _queues(session))
    if session.scope and not runs and (missing := await session.missing_namespace()):
        printing.note(missing)
    if output in ("json", "yaml"):
        parts = {"workers": workers, "gpus": usages, "queues": summaries, "jobs": counts}
        printing.document(parts, output)
        return
    name, *rest = (c for c in columns.WORKERS if c.name != "Reserved" and (output or not c.wide))
    shown = [name._replace(name="Worker"), *rest]
    _section([c.name for c in shown], [columns.cells(shown, w, time.time()) for w in workers])
    gpus.by_flavor(usages)
    if output or not any(usage["status"]["flavors"] for usage in usages):
        quotas = ((key_of(w), w["status"].get("capacity", ())) for w in workers)
        rows = [(worker, *row) for worker, each in quotas for row in columns.by_flavor(each)]
        _section(("Worker", *_QUOTA_HEADINGS), rows)
    headings = ("ClusterQueue", "State", "Pending", "Admitted", *_QUOTA_HEADINGS, "Reason")
    _section(headings, [row for queue in summaries for row in _rows_of(queue)])
    where = f'namespace "{session.scope}"' if session.scope else "all namespaces"
    totals = {state: f"{count} {printing.coloured(state)}" for state, count in counts.items()}
    if never := sum(run.get("unschedulable", False) for run in runs):
        totals[RunState.PENDING] += f" ({never} can {printing.coloured('never')} fit)"
    click.echo(f"Jobs in {where}: {', '.join(totals.values()) or 'none'}")


async def _queues(session: Session) -> list[Json]:
    """All ClusterQueues, or else those that the namespace submits to."""
    try:
        return [queues.describe(queue) for queue in await session.items(CLUSTER_QUEUE)]
    except ApiError as error:
        if error.code != 403:
            raise
    return queues.of_usages(await session.items(QUEUE_USAGE, session.scope))


def _rows_of(queue: Json) -> list[Sequence[str]]:
    """One for each flavor. What is about the whole queue stands in the first."""
    first, *others = columns.by_flavor(queue["quotas"]) or [("", "")]
    whole = (str(queue[field]) for field in ("name", "state", "pending", "admitted"))
    return [
        (*whole, *first, queue["reason"]),
        *((queue["name"], "", "", "", *o, "") for o in others),
    ]


async def _if_allowed(what: str, listing: Awaitable[list[Json]]) -> list[Json]:
    try:
        return await listing
    except ApiError as error:
        if error.code != 403:
            raise
        printing.note(f"You may not list {what}; ask for the ClusterRole fleetqueue-fleet-viewer")
        return []


def _section(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if rows:
        printing.Table(headings, shorten=False).print(rows)
        click.echo()
