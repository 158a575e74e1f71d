"""What `why` and `logs` say of a job that has no Run any more: what the history has."""

import time
from collections.abc import Awaitable, Sequence

import click

from fleetqueue.api import view
from fleetqueue.api.objects import Json
from fleetqueue.api.view import HISTORY
from fleetqueue.cli.fleet import history, printing
from fleetqueue.cli.fleet.session import Failure, NoRun, Session
from fleetqueue.kube.client import ApiError
from fleetqueue.visibility import columns, history_columns
from fleetqueue.visibility.columns import printable


async def unless_present(session: Session, job: str, command: Awaitable[None]) -> list[Json]:
    """Run the command. If it finds no Run, return the attempts of the last job of that name."""
    try:
        await command
    except NoRun as absence:
        found = await _search(session, job, absence)
        if not (found := [a for a in found if absence.uid in (None, a["spec"]["job"]["uid"])]):
            raise
        own = (a for a in found if a["spec"]["job"] == found[0]["spec"]["job"])
        return sorted(own, key=lambda a: (a["status"]["admittedAt"], a["status"]["number"]))
    return []


async def _search(session: Session, job: str, absence: NoRun) -> list[Json]:
    params = history.naming(job) | {"limit": str(history.PAGE)}
    try:
        page = await session.client.request("GET", HISTORY.collection(session.namespace), params)
    except ApiError as error:
        if error.reason == view.DATABASE_UNAVAILABLE:
            raise Failure(f"{absence.message}. {error}") from None
        if error.reason == view.NO_DATABASE and absence.uid is None:
            remedy = "`fleetqueue history` says how to keep a record of deleted jobs"
            raise Failure(f"{absence.message}. {remedy}") from None
        return []  # some may read only Runs
    items: list[Json] = page["items"]
    return items


def why(attempts: Sequence[Json], output: str | None) -> None:
    if output:
        printing.document(printing.as_list(list(attempts)), output)
        return
    spec, last = attempts[-1]["spec"], attempts[-1]["status"]
    where = f" on {last['cluster']}" if "cluster" in last else ""
    outcome = f"{history_columns.result(attempts[-1])}{where}"
    click.echo(printable(f"{spec['job']['name']}: {outcome}, and now only in the history"))
    facts = {
        "Reason": last.get("message"),
        "Queue": f"{spec['queue']} (ClusterQueue {spec['clusterQueue']})",
        "User": spec["submitter"],
    }
    for name, text in facts.items():
        if text:
            click.echo(f"  {name + ':':<10}{printable(text)}")
    click.echo()
    shown = [c for c in history_columns.ATTEMPTS if not c.wide and c.name not in ("Job", "User")]
    table, now = printing.Table((column.name for column in shown), shorten=False), time.time()
    table.print(columns.cells(shown, attempt, now) for attempt in attempts)
    if lines := last.get("failure", {}).get("lastLines"):
        click.echo("\n" + printable(f"The last lines of pod {last['failure']['pod']}:"))
        click.echo("\n".join(f"  {printable(line)}" for line in lines))


async def logs(session: Session, attempts: Sequence[Json], options: dict[str, str]) -> None:
    job, status = attempts[-1]["spec"]["job"]["name"], attempts[-1]["status"]
    failure = status.get("failure", {})
    is_asked_for = all(options.get(f) in (None, failure.get(f)) for f in ("pod", "container"))
    if not (is_asked_for and (lines := failure.get("lastLines"))):
        raise Failure(f'"{job}" is gone, and so is that log; `fleetqueue why {job}` has the rest')
    printing.note(f"Only the last lines of pod {failure['pod']} are left, in the history")
    for line in lines[max(len(lines) - int(options.get("tailLines", len(lines))), 0) :]:
        click.echo(printable(line))
