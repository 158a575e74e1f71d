"""`jobs` and `status`."""

import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence

import click

from fleetqueue.api.objects import Json, key_of, namespace_of
from fleetqueue.api.resources import CLUSTER_QUEUE
from fleetqueue.api.view import RUN, WORKER, RunState
from fleetqueue.cli.fleet import printing
from fleetqueue.cli.fleet.session import Session
from fleetqueue.dashboard import queues
from fleetqueue.kube.client import ApiError
from fleetqueue.kube.informer import Informer
from fleetqueue.kube.store import Store
from fleetqueue.visibility import columns
from fleetqueue.visibility.columns import Column

_NAMESPACE = Column("Namespace", "", lambda run, _: namespace_of(run))


async def jobs(session: Session, selector: str, output: str | None, *, watch: bool) -> None:
    store: Store[Json] = Store(RUN, lambda run: run)
    informer = Informer(store, namespace=session.scope, selector=selector)
    try:
        await informer.sync(session.client)
    except ApiError as error:
        raise session.absence(RUN, error) or error from None
    runs = sorted(store.summaries.values(), key=_by_age)
    show = _printer(session, output, watch=watch)
    if runs or output in ("json", "yaml"):
        show(runs)
    else:
        printing.note(f'No jobs in namespace "{session.scope}"' if session.scope else "No jobs")
    if not watch:
        return

    def changed(_: str, old: Json | None, new: Json | None) -> None:
        if old and not new:
            show([old | {"status": {"state": "Deleted"}}])
        elif new and not (old and _same(old, new)):
            show([new])

    store.listeners.append(changed)
    await informer.run(session.client)


def _by_age(run: Json) -> tuple[str, int, str]:
    return run["metadata"]["creationTimestamp"], run["status"].get("position", 0), key_of(run)


def _same(old: Json, new: Json) -> bool:
    """Compare two runs without their versions, which a new leader changes."""
    return (old["spec"], old["status"]) == (new["spec"], new["status"])


def _printer(session: Session, output: str | None, *, watch: bool) -> Callable[[list[Json]], None]:
    def each_as_document(runs: list[Json]) -> None:
        for run in runs:
            click.echo("---\n" if output == "yaml" else "", nl=False)
            printing.document(run, str(output))

    if output in ("json", "yaml"):
        return (
            each_as_document
            if watch
            else lambda runs: printing.document(printing.as_list(runs), output)
        )
    name, *rest, reason = columns.RUNS
    shown = [*rest, name._replace(name="Run", wide=True), reason]
    shown = [_NAMESPACE] * (not session.scope) + [c for c in shown if output or not c.wide]
    table = printing.Table((column.name for column in shown), shorten=not output)
    return lambda runs: table.print(columns.cells(shown, run, time.time()) for run in runs)


async def status(session: Session, output: str | None) -> None:
    states = Counter(run["status"]["state"] for run in await session.items(RUN, session.scope))
    counts = {state.value: states[state] for state in RunState if states[state]}
    workers = await _if_allowed("workers", session.items(WORKER))
    cluster_queues = await _if_allowed("ClusterQueues", session.items(CLUSTER_QUEUE))
    summaries = [queues.describe(queue) for queue in cluster_queues]
    if output in ("json", "yaml"):
        printing.document({"workers": workers, "queues": summaries, "jobs": counts}, output)
        return
    name, *rest = (column for column in columns.WORKERS if output or not column.wide)
    _section([name._replace(name="Worker"), *rest], workers)
    _section(_QUEUES, summaries)
    where = f'namespace "{session.scope}"' if session.scope else "all namespaces"
    totals = ", ".join(f"{count} {printing.coloured(state)}" for state, count in counts.items())
    click.echo(f"Jobs in {where}: {totals or 'none'}")


async def _if_allowed(what: str, listing: Awaitable[list[Json]]) -> list[Json]:
    try:
        return await listing
    except ApiError as error:
        if error.code != 403:
            raise
        printing.note(f"You may not list {what}; ask for the ClusterRole fleetqueue-fleet-viewer")
        return []


def _section(shown: Sequence[Column], objects: list[Json]) -> None:
    if objects:
        table = printing.Table((column.name for column in shown), shorten=False)
        table.print(columns.cells(shown, obj, time.time()) for obj in objects)
        click.echo()


_QUEUES = (
    Column("ClusterQueue", "", lambda queue, _: queue["name"]),
    Column("State", "", lambda queue, _: queue["state"]),
    Column("Pending", "", lambda queue, _: queue["pending"]),
    Column("Admitted", "", lambda queue, _: queue["admitted"]),
    Column("Use", "", lambda queue, _: columns.use(queue["quotas"])),
    Column("Reason", "", lambda queue, _: queue["reason"]),
)
