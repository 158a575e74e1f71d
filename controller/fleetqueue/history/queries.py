"""What can be asked of the history, read from a request's parameters."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from fleetqueue.api import selectors
from fleetqueue.api.models.common import Requirement
from fleetqueue.api.times import parse_duration
from fleetqueue.history.periods import DAY, HOUR, Periods
from fleetqueue.history.record import MAX_NAME

DIMENSIONS = ("team", "user", "queue", "clusterQueue", "cluster", "flavor", "resource")
"""What GPU-hours can be grouped and filtered by. A team is a namespace."""
SEARCH_FILTERS = (*DIMENSIONS[:-1], "job", "kind", "reason")

PAGE, MAX_PAGE = 50, 500
DEFAULT_SINCE = "7d"
MAX_PERIODS = 400
MAX_LABEL_TESTS = 50
MAX_ROWS = 50_000
# Only whole days are summed in advance.
MAX_DAYS_BY_HOUR = 8

_TOKEN = re.compile(r"([0-9]{1,12})-([0-9]{1,18})")


class BadQuery(ValueError):
    """The text names the parameter and the remedy."""


class Position(NamedTuple):
    """Where a page of attempts ends."""

    admitted: int
    id: int

    def __str__(self) -> str:
        return f"{self.admitted}-{self.id}"


@dataclass(frozen=True)
class Search:
    filters: Mapping[str, str] = field(default_factory=dict)
    since: int = 0
    until: int | None = None
    limit: int = PAGE
    after: Position | None = None
    labels: Sequence[Requirement] = ()


@dataclass(frozen=True)
class Usage:
    periods: Periods
    by: tuple[str, ...] = ()
    filters: Mapping[str, str] = field(default_factory=dict)


class Total(NamedTuple):
    """What one group used in one period."""

    group: tuple[str, ...]
    start: int
    end: int
    gpu_hours: float
    preempted_gpu_hours: float


def search(given: Mapping[str, str], now: float) -> Search:
    since, until = _window(given, now, "")
    limit, token = given.get("limit") or "0", _TOKEN.fullmatch(given.get("continue", ""))
    if not re.fullmatch("[0-9]{1,18}", limit):
        raise BadQuery(f"limit: {limit[:40]!r} is not a whole number from 0 up")
    if given.get("continue") and not token:
        raise BadQuery("continue: this is no token of an earlier page; list again")
    after = Position(int(token[1]), int(token[2])) if token else None
    filters = _filters({**given, "labelSelector": ""}, SEARCH_FILTERS)
    labels = _label_tests(given.get("labelSelector", ""))
    return Search(filters, since, until, min(int(limit) or PAGE, MAX_PAGE), after, labels)


def _label_tests(selector: str) -> Sequence[Requirement]:
    try:
        if selector.count(",") >= MAX_LABEL_TESTS:
            raise ValueError(f"the limit is {MAX_LABEL_TESTS} tests and values; use fewer")
        return selectors.parse_labels(selector).match_expressions or ()
    except ValueError as error:
        raise BadQuery(f"labelSelector: {error}") from None


def usage(given: Mapping[str, str], now: float) -> Usage:
    since, until = _window(given, now, DEFAULT_SINCE)
    until = int(now) if until is None else min(until, int(now))
    periods = Periods(min(since, until), until, _step(given.get("step", "")))
    if (count := len(periods.numbers)) > MAX_PERIODS:
        cause = f"that makes {count} periods, and the limit is {MAX_PERIODS}"
        raise BadQuery(f"step: {cause}; take a longer step, or a shorter time")
    if periods.step % DAY and until - since > MAX_DAYS_BY_HOUR * DAY:
        raise BadQuery(f"step: for more than {MAX_DAYS_BY_HOUR} days, it must be whole days")
    by = tuple(dict.fromkeys(filter(None, map(str.strip, given.get("by", "").split(",")))))
    if unknown := [name for name in by if name not in DIMENSIONS]:
        raise BadQuery(f"by: {unknown[0][:40]!r} is none of {', '.join(DIMENSIONS)}")
    return Usage(periods, by, _filters(given, DIMENSIONS))


def _filters(given: Mapping[str, str], known: tuple[str, ...]) -> dict[str, str]:
    for selector in ("labelSelector", "fieldSelector"):
        if given.get(selector):
            raise BadQuery(f"{selector}: not supported here; use the parameters {', '.join(known)}")
    chosen = {name: given[name] for name in known if given.get(name)}
    for name, value in chosen.items():
        if len(value) > MAX_NAME or not value.isprintable():
            raise BadQuery(f"{name}: must be up to {MAX_NAME} printable characters")
    return chosen


def _window(given: Mapping[str, str], now: float, default: str) -> tuple[int, int | None]:
    since = _moment("since", given.get("since") or default, now) or 0
    until = _moment("until", given.get("until", ""), now)
    if until is not None and until <= since:
        default = "" if given.get("since") else f", which is {default or '1970'} by default"
        raise BadQuery(f"until: must be later than since{default}")
    return since, until


def _moment(name: str, text: str, now: float) -> int | None:
    if not text:
        return None
    try:
        if text[4:5] != "-":
            return int(max(now - parse_duration(text), 0))
        moment = datetime.fromisoformat(text)
        return int(max(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), 0))
    except ValueError:
        forms = "7d, 12h, 2026-03-01 or 2026-03-01T09:00:00Z"
        raise BadQuery(f"{name}: {text[:40]!r} is not a time; write it like {forms}") from None


def _step(text: str) -> int:
    try:
        step = parse_duration(text) if text else 0
    except ValueError:
        step = -1
    if step % HOUR or not 0 <= step <= 366 * DAY:
        raise BadQuery(f"step: {text[:40]!r} is not whole hours, up to a year; write 1h, 1d or 7d")
    return int(step)
