"""A month of attempts. One day's are saved as the operator saves them, and copied in SQL."""

import random
import time
import uuid
from collections.abc import Iterator

from sqlalchemy import delete, func, insert, select

from fleetqueue.api import names
from fleetqueue.api.resources import WORKLOAD
from fleetqueue.api.times import format_time
from fleetqueue.history.periods import DAY
from fleetqueue.history.record import Record, records_of
from fleetqueue.history.sql.schema import attempts, changes, daily_changes, documents
from fleetqueue.history.sql.store import Store
from fleetqueue.workload.model import Workload

NOW = 1_800_000_000 + 17  # not at midnight, so that two days are counted in part
DAYS = 30
MONTH = DAYS * DAY
TEAMS, USERS = 20, 200
POOLS = [(f"worker-{n}", flavor) for n in range(1, 4) for flavor in ("a100", "h100")]
REASONS = {"Succeeded": 75, "Failed": 15, "Preempted": 10}
RUNNING = 2000


def fill(url: str, count: int) -> tuple[float, float]:
    """Returns the attempts that are saved in a second at the end, and the month's GPU-hours."""
    store, rng, first = Store(url), random.Random(1), NOW - MONTH
    each_day = -(-(count - RUNNING) // DAYS)
    starts = [first + number * DAY // each_day for number in range(each_day)]
    day = [
        (start, start + 1 + int(min(rng.lognormvariate(7, 1.6), 7 * DAY)), 2 ** rng.randrange(4))
        for start in starts
    ]
    store.save(list(_records(rng, "train", day)), NOW)
    _copy_to_other_days(store, each_day)
    running = [(NOW - rng.randrange(DAY), None, 8) for _ in range(RUNNING)]
    records, began = list(_records(rng, "runs", running)), time.monotonic()
    for start in range(0, RUNNING, 100):
        store.save(records[start : start + 100], NOW)
    rate = RUNNING / (time.monotonic() - began)
    store.database.close()
    seconds = sum(gpus * (NOW - start) for start, _, gpus in running) + sum(
        gpus * (min(end + shift, NOW) - start - shift)
        for shift in range(0, MONTH, DAY)
        for start, end, gpus in day
    )
    return rate, seconds / 3600


def _records(
    rng: random.Random, stem: str, runs: list[tuple[int, int, int]] | list[tuple[int, None, int]]
) -> Iterator[Record]:
    for number, (start, end, gpus) in enumerate(runs):
        user, (cluster, flavor) = rng.randrange(USERS), rng.choice(POOLS)
        usage = {"flavor": flavor, "resource": "nvidia.com/gpu", "amount": gpus}
        attempt = {"number": 1, "cluster": cluster, "clusterQueue": f"team-{user % TEAMS}"}
        attempt |= {"flavors": [flavor], "pods": 1, "nodes": [f"{cluster}-{rng.randrange(99)}"]}
        attempt |= dict.fromkeys(("admittedAt", "startedAt"), created := format_time(start))
        if end:
            [reason] = rng.choices(list(REASONS), list(REASONS.values()))
            attempt |= {"endedAt": format_time(end), "reason": reason}
            usage["seconds"] = gpus * (end - start)
        if attempt.get("reason") == "Failed":
            lines = [f"step {rng.random()}: loss is not a number" for _ in range(10)]
            attempt["failure"] = {"pod": "p", "reason": "Error", "exitCode": 1, "lastLines": lines}
        name, uid = f"{stem}-{number}", str(uuid.UUID(int=rng.getrandbits(128)))
        job = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid}
        metadata = {"uid": uid, "creationTimestamp": created}
        metadata["ownerReferences"] = [job | {"controller": True}]
        metadata["annotations"] = {names.SUBMITTER_ANNOTATION: f"user-{user}@example.com"}
        workload = WORKLOAD.new(
            f"team-{user % TEAMS}/job-{name}",
            metadata=metadata,
            spec={},
            status={"attempts": [attempt | {"queue": "default", "usage": [usage]}]},
        )
        yield from records_of(Workload(workload))


def _copy_to_other_days(store: Store, each_day: int) -> None:
    with store.database.writing() as connection:
        if is_postgresql := connection.dialect.name == "postgresql":
            connection.exec_driver_sql("SET LOCAL statement_timeout = 0")
        else:
            connection.exec_driver_sql("PRAGMA cache_size = -500000")  # this connection's alone
        for day in range(1, DAYS):
            added = dict.fromkeys(("id", "attempt_id"), day * each_day)
            added |= dict.fromkeys(("admitted", "ended", "time"), day * DAY)
            added |= dict.fromkeys(("name", "job"), f"-{day}")
            for table in (attempts, documents, changes):
                copied = (c + added[c.name] if c.name in added else c for c in table.c)
                originals = select(*copied).where(table.c[0] <= each_day)
                connection.execute(insert(table).from_select(table.c.keys(), originals))
        into_day = changes.c.time % DAY
        keys = (changes.c.time - into_day).label("day"), changes.c.account_id
        sums = func.count(), func.sum(changes.c.gpus), func.sum(changes.c.gpus * into_day)
        days = select(*keys, *sums).group_by("day", changes.c.account_id)
        connection.execute(delete(daily_changes))
        connection.execute(insert(daily_changes).from_select(daily_changes.c.keys(), days))
        if is_postgresql:
            connection.exec_driver_sql("ANALYZE")  # as its autovacuum would have by then
