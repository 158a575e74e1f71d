"""The part of `why` that sets a waiting job against its team's quota."""

from collections.abc import Iterator, Sequence

import click

from fleetqueue.api.objects import Json, key_of
from fleetqueue.api.view import RUN, Fit, RunState
from fleetqueue.cli.fleet import printing
from fleetqueue.cli.fleet.session import Session
from fleetqueue.kube.client import ApiError
from fleetqueue.visibility import columns
from fleetqueue.visibility.columns import printable

_VERDICTS = {
    Fit.NOW: "has enough quota free for it",
    Fit.LATER: "has too little quota free for it",
    Fit.NEVER: "could not hold it even if nothing ran",
}
_HEADINGS = ("Flavor", "Resource", "Quota", "Reserved", "Available", "Requested", "Missing")


async def read(session: Session, run: Json) -> Json | None:
    """None if quota has nothing to add to the run's reason."""
    if run["status"]["state"] != RunState.PENDING:
        return None
    try:
        found: Json = (await session.client.request("GET", f"{RUN.path(key_of(run))}/quota"))[
            "status"
        ]
    except ApiError as error:
        if error.code == 403:
            printing.note(
                "You may not read runs/quota; ask for the ClusterRole fleetqueue-run-viewer"
            )
        elif error.code != 404:
            raise
        return None
    # If nodes are why it can never run, the jobs that hold quota are beside the point.
    fits = [Fit.NEVER] if run["status"].get("unschedulable") else list(Fit)
    return found if found.get("fit") in fits else None


def show(quota: Json, now: float) -> None:
    title = f"ClusterQueue {quota['clusterQueue']} {_VERDICTS[quota['fit']]}"
    if cohort := quota.get("cohort"):
        title += f", counting what it may borrow in cohort {cohort}"
    _part(title, _HEADINGS, [row for flavor in quota["flavors"] for row in _rows_of(flavor)])
    if (holders := quota["holders"])["total"]:
        title = f"What is missing is held by {_jobs(holders['total'])}{_unlisted(holders)}"
        rows = [
            (*_about(job, now), job["clusterQueue"], job.get("cluster", ""), _held(job))
            for job in holders["items"]
        ]
        _part(title, ("Job", "Priority", "For", "ClusterQueue", "Cluster", "Holds"), rows)
    if (ahead := quota["ahead"])["total"]:
        rows = [(*_about(job, now), columns.amounts(job.get("requests"))) for job in ahead["items"]]
        higher = f", {ahead['higherPriority']} of higher priority" * bool(ahead["higherPriority"])
        strict = quota["queueingStrategy"] == "StrictFIFO"
        order = "Jobs start strictly in order" if strict else "A job that fits may pass others"
        title = f"It is behind {_jobs(ahead['total'])}{higher}{_unlisted(ahead)}. {order}"
        _part(title, ("Job", "Priority", "Age", "Requests"), rows)


def _rows_of(flavor: Json) -> Iterator[Sequence[str]]:
    for row in flavor.get("resources", ()):
        reserved = row["reserved"] + _note(row, "borrowed")
        missing = {
            Fit.NOW: "0",
            Fit.LATER: row["missing"],
            Fit.NEVER: f"{row['missing']}; the queue can never have more than {row['maximum']}",
        }[row["fit"]]
        amounts = row["nominal"] + _note(row, "lent"), reserved, row["available"], row["requested"]
        yield flavor["name"], row["resource"], *amounts, missing
    if cause := flavor.get("mismatch"):
        only = f"only for {', '.join(flavor['podSets'])}" if "podSets" in flavor else "not for it"
        yield flavor["name"], *[""] * 5, f"{only}: {cause}"


def _note(row: Json, field: str) -> str:
    return "" if row[field] == "0" else f" ({row[field]} {field})"


def _about(job: Json, now: float) -> Sequence[str]:
    return f"{job['namespace']}/{job['job']}", str(job["priority"]), columns.age(job["since"], now)


def _held(job: Json) -> str:
    by_flavor: dict[str, Json] = {}
    for each in job["reserved"]:
        by_flavor.setdefault(each["flavor"], {})[each["resource"]] = each["amount"]
    return "; ".join(f"{flavor}: {columns.amounts(held)}" for flavor, held in by_flavor.items())


def _jobs(count: int) -> str:
    return f"{count} job{'s' * (count != 1)}"


def _unlisted(jobs: Json) -> str:
    listed, hidden = len(jobs["items"]), jobs["hidden"]
    notes = [f"the first {listed} are listed"] * (listed + hidden < jobs["total"])
    notes += [f"{hidden} in namespaces that you may not see"] * bool(hidden)
    return f" ({'; '.join(notes)})" if notes else ""


def _part(title: str, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    click.echo(printable(title) + (":" if rows else "."))
    if rows:
        printing.Table(headings, shorten=False).print(rows)
    click.echo()
