"""A trace of jobs, from a CSV file or from what `fleetqueue history -o csv` prints."""

import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice
from typing import NamedTuple, TypeVar

from fleetqueue.api.documents import BadDocument
from fleetqueue.api.times import parse_duration

MAX_BYTES = 64 * 2**20
MAX_ROWS = 200_000
MAX_GPUS = 100_000
MAX_SECONDS = 2**31 - 1
MAX_TITLE_ROWS = 20

_SPELLINGS = {
    "name": ("name", "job", "jobid", "jobname", "id"),
    "submitted": ("submitted", "submissiontime", "submittime", "submit"),
    "duration": ("duration", "runtime", "elapsed"),
    "gpus": ("gpus", "gpu", "numgpu", "numgpus"),
    "pods": ("pods", "nodes"),
    "limit": ("limit", "timelimit"),
    "namespace": ("namespace", "team"),
    "queue": ("queue",),
    "priority": ("priority",),
    "gpuType": ("gputype",),
    **{name: (name.lower(),) for name in ("attempt", "kind", "startedAt", "endedAt")},
}
_COLUMN_OF = {each: column for column, spellings in _SPELLINGS.items() for each in spellings}
_ELAPSED = re.compile(r"(?:([0-9]+)-)?([0-9]+):([0-5][0-9]):([0-5][0-9])")
_SERIAL_DATE = re.compile(r"[45][0-9]{4}([.,][0-9]+)?")
_COMPACT_DATE = re.compile(
    r"(20[0-9]{2})([01][0-9])([0-3][0-9])[ T]?([0-9]{4}|[0-9]{6}|[0-9]{2}:.+)?"
)
_DECIMAL = re.compile(r"(0|[0-9]{4,})\.[0-9]+|[0-9]+\.([0-9]{1,2}|[0-9]{4,})")
_REMARK = re.compile("#(?![0-9])|```")
_NO_VALUE = ("", "-", "n/a", "none", "null", "unlimited")

_T = TypeVar("_T")


class Job(NamedTuple):
    submitted: float
    duration: float
    gpus: int
    """Of all its pods together."""
    name: str = ""
    line: int = 0
    pods: int | None = None
    limit: int | None = None
    namespace: str = ""
    queue: str = ""
    priority: int = 0
    gpu_type: str = ""


class Trace(NamedTuple):
    jobs: list[Job]
    """In the order of submission."""
    left_out: int = 0
    """The attempts of a history that never started, have not ended or had no GPU."""


def read(data: bytes) -> Trace:
    if len(data) > MAX_BYTES:
        raise BadDocument(f"it is larger than {MAX_BYTES >> 20} MiB; replay a part of it")
    jobs: dict[object, Job] = {}
    left_out, dated = 0, set[bool]()
    text = data.decode(json.detect_encoding(data), errors="replace")
    rows = list(islice(_rows(text), MAX_ROWS + 1))
    if len(rows) > MAX_ROWS:
        raise BadDocument(f"it has more than {MAX_ROWS:,} rows; replay a part of it")
    _settle_numbers(rows)
    for row in rows:
        if (job := _job(row)) is None:
            left_out += 1
            continue
        dated.add(bool(re.match(r"[0-9]{4}[-/]", row.cells["submitted"])))
        if len(dated) > 1:
            raise row.fault("submitted", "mixes dates with seconds; write them all in one way")
        # The attempts of one job are replayed as one job.
        same = job.namespace, row.cells.get("kind"), job.name, job.submitted
        key = same if "attempt" in row.cells else row.line
        earlier = jobs.get(key)
        jobs[key] = earlier._replace(duration=earlier.duration + job.duration) if earlier else job
    if not jobs:
        raise BadDocument("it has no job that ran on GPUs; add a row for each below the header")
    return Trace(sorted(jobs.values(), key=lambda job: job.submitted), left_out)


def with_limits(jobs: Sequence[Job], steps: Sequence[float]) -> list[Job]:
    """A job without a limit gets the shortest of these that it stays within, if there is one."""

    def limit_of(job: Job) -> int | None:
        enough = (math.ceil(step) for step in steps if step >= job.duration)
        return job.limit or min(enough, default=None)

    return [job._replace(limit=limit_of(job)) for job in jobs]


class _Row(NamedTuple):
    line: int
    cells: dict[str, str]

    def optional(self, column: str, parse: Callable[[str], _T]) -> _T | None:
        if self.cells.get(column, "").lower() in _NO_VALUE:
            return None
        try:
            return parse(self.cells[column])
        except ValueError as error:
            raise self.fault(column, str(error)) from None

    def required(self, column: str, parse: Callable[[str], _T]) -> _T:
        if (value := self.optional(column, parse)) is None:
            raise BadDocument(f"line {self.line}: {column} is missing; fill it in, or drop the row")
        return value

    def fault(self, column: str, cause: str) -> BadDocument:
        return BadDocument(f"line {self.line}: {column} {self.cells[column][:40]!r} {cause}")


def _settle_numbers(rows: Sequence[_Row]) -> None:
    """Looks at whole columns for what one cell cannot tell."""
    for column in ("submitted", "startedAt", "endedAt"):
        filled = [row.cells for row in rows if row.cells.get(column)]
        if all(_COMPACT_DATE.fullmatch(each[column]) for each in filled):
            for each in filled:  # 20260301 is a day, where all of them are
                each[column] = _COMPACT_DATE.sub(r"\1-\2-\3 \4", each[column]).strip()
    times = [row.cells["submitted"] for row in rows]
    if all(map(_SERIAL_DATE.fullmatch, times)) and not all(map(str.isdecimal, times)):
        raise rows[0].fault("submitted", "may be a spreadsheet's days; format them as dates")
    cells = [(row.cells, c) for row in rows for c in ("submitted", "duration") if c in row.cells]
    if any(_DECIMAL.fullmatch(row[column]) for row, column in cells):
        for row, column in cells:  # so the point in 1.234 is a decimal one too
            row[column] += "0" * bool(re.fullmatch(r"[0-9]+\.[0-9]{3}", row[column]))


def _job(row: _Row) -> Job | None:
    gpus = row.required("gpus", lambda text: _whole(text, 0, MAX_GPUS))
    if "duration" in row.cells:
        duration = row.required("duration", _duration)
    else:
        start, end = (row.optional(column, _time) for column in ("startedAt", "endedAt"))
        if start is None or end is None:
            return None
        if (duration := end - start) < 0:
            raise row.fault("endedAt", "is before startedAt; correct one of them")
    if not gpus:
        return None
    limit = row.optional("limit", _duration)
    return Job(
        row.required("submitted", _time),
        duration,
        gpus,
        row.cells.get("name", ""),
        row.line,
        row.optional("pods", lambda text: _whole(text, 1, MAX_GPUS)),
        math.ceil(limit) if limit else None,
        row.cells.get("namespace", ""),
        row.cells.get("queue", ""),
        row.optional("priority", lambda text: _whole(text, -MAX_SECONDS, MAX_SECONDS)) or 0,
        row.cells.get("gpuType", ""),
    )


def _rows(text: str) -> Iterator[_Row]:
    lines = io.StringIO(text, newline=None).readlines()
    above, delimiter, header = _header(lines)
    reader = csv.reader(lines[above:], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in ([cell.strip() for cell in each] for each in reader):
            line = above + reader.line_num
            if not any(cells) or _REMARK.match(cells[0]) or _columns(cells) == header:
                continue
            if any(cells[len(header) :]):
                cause = f"has {len(cells)} cells, and the header {len(header)}"
                raise BadDocument(f"line {line} {cause}; quote a value that has a {delimiter!r}")
            padded = cells + [""] * (len(header) - len(cells))
            row = _Row(line, dict(zip(header, padded, strict=False)))
            # Among the other rows and with a time, it is a job of that name.
            is_total = cells[0].lower().rstrip(":") in ("total", "totals", "sum") and not (
                re.search("[0-9]", row.cells["submitted"])
                and re.search("[0-9]", "".join(lines[line : line + 1]))
            )
            if not is_total:
                yield row
    except csv.Error as error:
        line = above + reader.line_num
        raise BadDocument(f"line {line} is not CSV ({error}); check its quotes") from None


def _header(lines: Sequence[str]) -> tuple[int, str, list[str]]:
    """Its line, the delimiter, and the column that each cell names."""
    for number, line in enumerate(lines[:MAX_TITLE_ROWS], 1):
        for delimiter in ",;\t|":
            cells = csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True)
            columns = _columns(next(cells, []))
            has_length = "duration" in columns or {"startedAt", "endedAt"} <= {*columns}
            if has_length and {"submitted", "gpus"} <= {*columns}:
                for column in (
                    c for c in columns if c not in ("", "name") and columns.count(c) > 1
                ):
                    raise BadDocument(f"line {number}: two columns give {column}; rename one")
                return number, delimiter, columns
    raise BadDocument(
        "it has no header with submitted, duration and gpus; add one, and save it as CSV"
    )


def _columns(cells: Sequence[str]) -> list[str]:
    return [_COLUMN_OF.get(re.sub(r"[\s_.-]", "", cell.lower()), "") for cell in cells]


def _number(text: str) -> float:
    if re.fullmatch(r"[-+]?[1-9][0-9]{0,2}([.,][0-9]{3})+", text):
        raise ValueError("could have decimals or thousands; write it without a separator")
    if not re.fullmatch(r"[-+]?[0-9]{1,15}([.,][0-9]+)?([eE][-+]?[0-9]{1,2})?", text):
        raise ValueError("is not a number; write it like 3600")
    return float(text.replace(",", "."))


def _whole(text: str, least: int, most: int) -> int:
    if not ((number := _number(text)).is_integer() and least <= number <= most):
        raise ValueError(f"is out of range; write a whole number from {least:,} to {most:,}")
    return int(number)


def _duration(text: str) -> float:
    if found := _ELAPSED.fullmatch(text):
        days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
        length: float = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    elif re.fullmatch(r"[-+0-9.,eE]+", text):
        length = _number(text)
    else:
        try:
            length = parse_duration(text.replace(" ", "").lower())
        except ValueError:
            raise ValueError("is not a duration; write seconds, 1h30m or 1:30:00") from None
    if not 0 <= length <= MAX_SECONDS:
        raise ValueError(f"is out of range; write from 0 to {MAX_SECONDS:,} seconds")
    return length


def _time(text: str) -> float:
    if re.fullmatch(r"[0-9]+([.,][0-9]+)*([eE][-+]?[0-9]+)?", text) and text.count(".") != 2:
        if (seconds := _number(text)) > 2**33:
            raise ValueError("is too large for seconds; divide milliseconds by 1000")
        return seconds
    try:
        moment = datetime.fromisoformat(text.replace("/", "-"))
    except ValueError:
        raise ValueError("is not a time; write seconds, or 2026-03-01 09:30:00") from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
