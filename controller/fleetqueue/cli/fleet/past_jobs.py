"""What `why` and `logs` say of a job that has no Run any more: what the history has."""

from collections import defaultdict
from collections.abc import Awaitable, Sequence

import click

from fleetqueue.api import view
from fleetqueue.api.objects import Json
from fleetqueue.api.view import HISTORY
from fleetqueue.cli.fleet import history, printing
from fleetqueue.cli.fleet.attempts import show as show_attempts
from fleetqueue.cli.fleet.logs import Reader, path_of
from fleetqueue.cli.fleet.session import Failure, NoRun, Session
from fleetqueue.kube.client import ApiError
from fleetqueue.visibility import history_columns
from fleetqueue.visibility.columns import printable


async def unless_present(session: Session, job: str, command: Awaitable[None]) -> list[Json]:
    """Run the command. If it finds no Run, return the attempts of the last job of that name."""
    try:
        await command
    except NoRun as absence:
        found = await _search(session, history.naming(job), absence)
        if not (found := [a for a in found if absence.uid in (None, a["spec"]["job"]["uid"])]):
            raise
        return _of_last_job(found)
    return []


async def logs_by_label(
    session: Session,
    selector: str,
    command: Awaitable[None],
    options: dict[str, str],
    *,
    all_pods: bool,
) -> None:
    """Run the command. If no Run has the labels, print the logs of the last job of each name."""
    try:
        return await command
    except NoRun as absence:
        if not (found := await _search(session, {"labelSelector": selector}, absence)):
            raise
    if len(found) == history.PAGE:
        printing.note(f"These are the jobs of the latest {history.PAGE} attempts with those labels")
    by_name, has_failed = defaultdict(list), False
    for attempt in found:
        by_name[attempt["spec"]["job"]["name"], attempt["spec"]["job"]["kind"]].append(attempt)
    for (name, _), attempts in sorted(by_name.items()):
        try:
            await logs(session, _of_last_job(attempts), options, all_pods=all_pods, prefixed=True)
        except (ApiError, Failure) as error:
            has_failed = True
            printing.note(f"{name}: {error}")
    if has_failed:
        raise click.exceptions.Exit(1)
    return None


def _of_last_job(latest_first: Sequence[Json]) -> list[Json]:
    own = (a for a in latest_first if a["spec"]["job"] == latest_first[0]["spec"]["job"])
    return sorted(own, key=lambda a: (a["status"]["admittedAt"], a["status"]["number"]))


async def _search(session: Session, params: dict[str, str], absence: NoRun) -> list[Json]:
    params = params | {"limit": str(history.PAGE)}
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
    show_attempts(attempts[-1] | {"status": {"attempts": [each["status"] for each in attempts]}})


async def logs(
    session: Session,
    attempts: Sequence[Json],
    options: dict[str, str],
    *,
    all_pods: bool = False,
    prefixed: bool = False,
) -> None:
    """The log that is kept for a while, and after that the last lines of a failure."""
    prefixed |= all_pods
    asked = [a for a in attempts if options.get("attempt") in (None, str(a["status"]["number"]))]
    if not asked:
        raise Failure(f"The history has no attempt {options['attempt']} of this job")
    try:
        chosen: list[dict[str, str]] = [{}]
        if all_pods:
            listed = await session.client.request("GET", path_of(asked[-1]), {"list": "true"})
            chosen = [{"pod": pod["name"]} for pod in listed["items"]]
        for pod in chosen:
            await Reader(session, asked[-1], options | pod, prefixed=prefixed).read()
        return
    except ApiError as error:
        failure = asked[-1]["status"].get("failure", {})
        is_its = all(options.get(f) in (None, failure.get(f)) for f in ("pod", "container", "rank"))
        if not (error.code == 410 and is_its and (lines := failure.get("lastLines"))):
            raise
    printing.note(f"Only the last lines of pod {failure['pod']} are left, in the history")
    for line in lines[max(len(lines) - int(options.get("tailLines", len(lines))), 0) :]:
        click.echo(printable(f"[{failure['pod']}] {line}" if prefixed else line))
