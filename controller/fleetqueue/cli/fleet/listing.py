"""`jobs`."""

import time
from collections.abc import Callable

import click

from fleetqueue.api.objects import Json, key_of, namespace_of
from fleetqueue.api.view import RUN
from fleetqueue.cli.fleet import printing
from fleetqueue.cli.fleet.session import Session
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
    missing = await session.missing_namespace() if session.scope and not runs else ""
    if missing:
        printing.note(missing)
    if runs or output in ("json", "yaml"):
        show(runs)
    elif not missing:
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
