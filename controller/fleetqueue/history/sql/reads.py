"""Searching the attempts, and adding up GPU-hours."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import orjson
from sqlalchemy import (
    ColumnElement,
    Select,
    and_,
    case,
    func,
    literal,
    or_,
    select,
    tuple_,
    union_all,
)

from fleetqueue.api.models.common import Requirement
from fleetqueue.api.objects import Json
from fleetqueue.history.periods import LATER, Periods, Sums
from fleetqueue.history.queries import MAX_ROWS, BadQuery, Position, Search, Total, Usage
from fleetqueue.history.record import hours
from fleetqueue.history.sql.database import Database
from fleetqueue.history.sql.schema import (
    COLUMNS,
    accounts,
    attempts,
    changes,
    daily_changes,
    documents,
)

_TOO_MANY = f"by: the limit is {MAX_ROWS:,} rows; group by less, or take a longer step"


def get(database: Database, namespace: str, name: str) -> Json | None:
    found = select(documents.c.json).join(attempts, documents.c.attempt_id == attempts.c.id)
    with database.reading() as connection:
        text = connection.scalar(
            found.where(attempts.c.name == name, attempts.c.namespace == namespace)
        )
    return orjson.loads(text) if text else None


def page(database: Database, query: Search) -> tuple[list[Json], Position | None]:
    """The latest attempts first, and where to go on if there are more."""
    order = attempts.c.admitted, attempts.c.id
    tests = [_matches(*each) for each in query.filters.items()]
    tests += map(_has_label, query.labels)
    tests += [attempts.c.admitted >= query.since] if query.since else []
    tests += [attempts.c.admitted < query.until] if query.until is not None else []
    tests += [tuple_(*order) < tuple(query.after)] if query.after else []
    latest = select(*order).where(*tests).order_by(*(column.desc() for column in order))
    found = latest.limit(query.limit + 1).subquery()
    statement = select(found, documents.c.json).join(
        documents, documents.c.attempt_id == found.c.id
    )
    with database.reading() as connection:
        rows = connection.execute(statement.order_by(*(c.desc() for c in found.c))).all()
    more = Position(*rows[query.limit - 1][:2]) if len(rows) > query.limit else None
    return [orjson.loads(row.json) for row in rows[: query.limit]], more


def totals(database: Database, query: Usage) -> list[Total]:
    """In order of time, and within a period the largest first."""
    with database.reading() as connection:
        rows = connection.execute(_changes_by_group(query).limit(2 * MAX_ROWS + 1)).all()
    if len(rows) > 2 * MAX_ROWS:
        raise BadQuery(_TOO_MANY)
    # For each group: the changes of the attempts that were not preempted, and of those that were.
    groups: defaultdict[tuple[str, ...], list[dict[int, Sums]]] = defaultdict(lambda: [{}, {}])
    for *group, preempted, period, gpus, gpu_seconds in rows:
        groups[tuple(group)][preempted][period] = Sums(gpus, gpu_seconds)
    found: list[Total] = []
    for key, parts in groups.items():
        found += _totals_of(key, query.periods, *parts)
        if len(found) > MAX_ROWS:
            raise BadQuery(_TOO_MANY)
    return sorted(found, key=lambda total: (total.start, -total.gpu_hours, total.group))


def _totals_of(
    group: tuple[str, ...], periods: Periods, others: dict[int, Sums], preempted: dict[int, Sums]
) -> Iterator[Total]:
    pairs = zip(periods.gpu_seconds(others), periods.gpu_seconds(preempted), strict=True)
    for (number, kept), (_, lost) in pairs:
        if (total := hours(kept + lost)) > 0:
            yield Total(group, *periods.bounds(number), total, hours(max(lost, 0)))


def _matches(parameter: str, value: str) -> ColumnElement[bool]:
    if parameter == "flavor":
        return attempts.c.flavors.contains(f",{value},", autoescape=True)
    if parameter == "job" and value.endswith("*"):
        return attempts.c.job.startswith(value[:-1], autoescape=True)
    if parameter == "reason" and value == "Running":
        return attempts.c.reason == ""
    return attempts.c[COLUMNS.get(parameter, parameter)] == value


def _has_label(test: Requirement) -> ColumnElement[bool]:
    texts = [f",{test.key}={value}," for value in test.values or ()] or [f",{test.key}="]
    # Not LIKE, which ignores case in SQLite.
    found = or_(*(func.replace(attempts.c.labels, text, "") != attempts.c.labels for text in texts))
    return found if test.operator in ("In", "Exists") else ~found


def _changes_by_group(query: Usage) -> Select[*tuple[Any, ...]]:
    """One statement, so that it reads the single changes and the days' sums at one moment."""
    periods, cut = query.periods, query.periods.cut_days()
    tests = [accounts.c[COLUMNS.get(name, name)] == value for name, value in query.filters.items()]

    def summed(table: Any, time: Any, seconds: Any, *when: Any) -> Select[*tuple[Any, ...]]:
        within = time // periods.step if periods.step else literal(0)
        period = case((time >= periods.until, LATER), else_=within).label("period")
        moment = table.c.gpus * (time - periods.since) + seconds
        chosen = [table.c.account_id.in_(select(accounts.c.id).where(*tests))] if tests else []
        sums = func.sum(table.c.gpus).label("gpus"), func.sum(moment).label("gpu_seconds")
        return (
            select(table.c.account_id, period, *sums)
            .where(*when, *chosen)
            .group_by(table.c.account_id, "period")
        )

    time, day = changes.c.time, daily_changes.c.day
    whole_days = day >= periods.since, *(~and_(day >= start, day < end) for start, end in cut)
    parts = union_all(
        summed(daily_changes, day, daily_changes.c.gpu_seconds, *whole_days),
        *(summed(changes, time, 0, time >= max(a, periods.since), time < b) for a, b in cut),
    ).subquery()
    keys = [accounts.c[COLUMNS.get(name, name)] for name in query.by]
    keys += [accounts.c.preempted, parts.c.period]  # type: ignore[list-item]
    return (
        select(*keys, func.sum(parts.c.gpus), func.sum(parts.c.gpu_seconds))
        .join_from(parts, accounts, parts.c.account_id == accounts.c.id)
        .group_by(*keys)
    )
