"""Saving and removing attempts. Each function is one transaction, and can be repeated."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence

import orjson
from sqlalchemy import Connection, Table, delete, exists, func, insert, select, update
from sqlalchemy.dialects import postgresql, sqlite

from fleetqueue.api.objects import Json, labels_of
from fleetqueue.api.times import parse_time
from fleetqueue.history.periods import DAY, NEVER
from fleetqueue.history.record import UNKNOWN, Record, charges
from fleetqueue.history.sql.database import Database
from fleetqueue.history.sql.schema import accounts, attempts, changes, daily_changes, documents
from fleetqueue.workload.attempts import PREEMPTED

BATCH = 500
CLOCK_SKEW = 5
_EXACT = 2**24  # more than the length of any document
_SUMS = ("changes", "gpus", "gpu_seconds")


def save(database: Database, records: Sequence[Record], now: float) -> None:
    with database.writing() as connection:
        for start in range(0, len(records), BATCH):
            _save(connection, records[start : start + BATCH], now)


def close_abandoned(
    database: Database, running: Sequence[str], now: float, silence: float
) -> set[str]:
    """End the open attempts that nobody has named as `running` for `silence` seconds.

    Returns those of `running` that it does not have, or has taken to be over.
    """
    is_open, unknown = attempts.c.ended.is_(None), set(running)
    with database.writing() as connection:
        for start in range(0, len(running), BATCH):
            named = attempts.c.name.in_(running[start : start + BATCH])
            seen = update(attempts).where(is_open, named).values(seen=int(now))
            unknown -= set(connection.scalars(seen.returning(attempts.c.name)))
        abandoned = connection.execute(
            select(attempts.c.name, documents.c.json, attempts.c.seen)
            .join(documents, documents.c.attempt_id == attempts.c.id)
            .where(is_open, attempts.c.seen < now - silence)
            .limit(BATCH)
        )
        ended = [Record(n, False, text.encode()).presumed_over(at) for n, text, at in abandoned]
        _save(connection, ended, now)
    return unknown


def expire(database: Database, before: float) -> bool:
    """Remove some of the attempts that ended before then. True if there may be more."""
    with database.writing() as connection:
        old = select(attempts.c.id).where(attempts.c.ended < int(before)).limit(BATCH)
        ids = connection.scalars(old).all()
        charged = select(changes.c.account_id).where(changes.c.attempt_id.in_(ids)).distinct()
        theirs = connection.scalars(charged).all()
        _remove(connection, ids)
        if theirs:  # an account has a user's name in it
            used = exists().where(daily_changes.c.account_id == accounts.c.id)
            connection.execute(delete(accounts).where(accounts.c.id.in_(theirs), ~used))
    return len(ids) == BATCH


def _save(connection: Connection, records: Iterable[Record], now: float) -> None:
    given: dict[str, tuple[int, Json, Record]] = {}
    for record in records:
        obj = record.obj
        if (detail := _detail(record, obj)) >= given.get(record.name, (0,))[0]:
            given[record.name] = detail, obj, record
    if not given:
        return
    replaced = []
    stored = select(attempts.c.name, attempts.c.id, attempts.c.detail)
    for name, number, detail in connection.execute(stored.where(attempts.c.name.in_(given))):
        if detail and detail >= given[name][0]:
            del given[name]
        else:
            replaced.append((name, number))
    # Taken first, and an attempt keeps its own, so that it is not listed twice by two pages.
    last = connection.scalar(select(func.max(attempts.c.id))) or 0
    ids = {name: last + n for n, name in enumerate(given, 1)} | dict(replaced)
    continued = [n for _, obj, _ in given.values() for n in _continued_by(connection, obj)]
    _remove(connection, [*(number for _, number in replaced), *continued])
    _insert(connection, [(ids[name], *each) for name, each in given.items()], now)


def _continued_by(connection: Connection, obj: Json) -> Sequence[int]:
    """After a restore, an attempt adopts pods whose time was charged under another name."""
    row, status = _row(obj), obj["status"]
    started = parse_time(status.get("startedAt", status["admittedAt"]))
    if started > row["admitted"] - CLOCK_SKEW:
        return ()
    same = (attempts.c[column] == row[column] for column in ("namespace", "job", "kind", "cluster"))
    last_seen = func.coalesce(attempts.c.ended, attempts.c.seen)
    same_pods = (attempts.c.detail == 0) & (last_seen >= started)
    if row["ended"]:
        own = attempts.c.name.startswith(obj["spec"]["run"]["uid"], autoescape=True)
        same_pods |= own & (attempts.c.ended == row["ended"])
    earlier = attempts.c.admitted < row["admitted"]
    return connection.scalars(select(attempts.c.id).where(*same, earlier, same_pods)).all()


def _detail(record: Record, obj: Json) -> int:
    """0 gives way to anything. An ended attempt is shortened, or estimated anew after a restore."""
    if not record.has_ended or obj["status"].get("reason") == UNKNOWN:
        return 0
    return len(record.document) + (0 if obj["status"].get("estimated") else _EXACT)


def _insert(connection: Connection, new: list[tuple[int, int, Json, Record]], now: float) -> None:
    if not new:
        return
    moments: list[Json] = []
    rows, texts, charged = [], [], {}
    for number, detail, obj, record in new:
        row = _row(obj) | {"id": number, "detail": detail, "seen": int(now)}
        rows.append(row)
        texts.append({"attempt_id": number, "json": record.document.decode()})
        for charge in charges(obj):
            account = _account(row, charge.flavor, charge.resource)
            charged[account["id"]] = account
            keys = {"attempt_id": number, "account_id": account["id"]}
            moments.append(keys | {"time": charge.start, "gpus": charge.gpus})
            moments.append(keys | {"time": charge.end or NEVER, "gpus": -charge.gpus})
    connection.execute(insert(attempts), rows)
    connection.execute(insert(documents), texts)
    if moments:
        unless_known = _upsert(connection, accounts).on_conflict_do_nothing()
        connection.execute(unless_known, list(charged.values()))
        connection.execute(insert(changes), moments)
        _add(connection, ((m["time"], m["account_id"], m["gpus"]) for m in moments), 1)


def _remove(connection: Connection, ids: Sequence[int]) -> None:
    if not ids:
        return
    connection.execute(delete(attempts).where(attempts.c.id.in_(ids)))
    connection.execute(delete(documents).where(documents.c.attempt_id.in_(ids)))
    removal = delete(changes).where(changes.c.attempt_id.in_(ids))
    removed = connection.execute(
        removal.returning(changes.c.time, changes.c.account_id, changes.c.gpus)
    )
    if days := _add(connection, [(time, account, gpus) for time, account, gpus in removed], -1):
        empty = daily_changes.c.day.in_(days), daily_changes.c.changes == 0
        connection.execute(delete(daily_changes).where(*empty))


def _add(connection: Connection, moments: Iterable[tuple[int, int, float]], sign: int) -> set[int]:
    """Add changes to their days' sums, or take them off. Returns those days."""
    sums: defaultdict[tuple[int, int], Json] = defaultdict(lambda: dict.fromkeys(_SUMS, 0))
    for time, account, gpus in moments:
        row = sums[time - time % DAY, account]
        row["changes"] += sign
        row["gpus"] += sign * gpus
        row["gpu_seconds"] += sign * gpus * (time % DAY)
    if sums:
        statement = _upsert(connection, daily_changes)
        added = {name: daily_changes.c[name] + statement.excluded[name] for name in _SUMS}
        connection.execute(
            statement.on_conflict_do_update(index_elements=["day", "account_id"], set_=added),
            [row | {"day": day, "account_id": account} for (day, account), row in sums.items()],
        )
    return {day for day, _ in sums}


def _upsert(connection: Connection, table: Table) -> sqlite.Insert | postgresql.Insert:
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def _row(obj: Json) -> Json:
    metadata, spec, status = obj["metadata"], obj["spec"], obj["status"]
    texts = {
        "name": metadata["name"],
        "namespace": metadata["namespace"],
        "job": spec["job"]["name"],
        "kind": spec["job"]["kind"].lower(),
        "submitter": spec["submitter"],
        "queue": spec["queue"],
        "cluster_queue": spec["clusterQueue"],
        "cluster": status.get("cluster", ""),
        "flavors": f",{','.join(status.get('flavors', ()))},",
        "reason": status.get("reason", "") if "endedAt" in status else "",
    }
    # An owner reference can hold any text. PostgreSQL would refuse the whole batch for it.
    return {column: text.replace("\0", "")[:600] for column, text in texts.items()} | {
        "labels": "".join(f",{key}={value}" for key, value in labels_of(obj).items()) + ",",
        "admitted": int(parse_time(status["admittedAt"])),
        "ended": int(parse_time(status["endedAt"])) if "endedAt" in status else None,
    }


def _account(row: Json, flavor: str, resource: str) -> Json:
    account = {c: row[c] for c in ("namespace", "submitter", "queue", "cluster_queue", "cluster")}
    account |= {"flavor": flavor, "resource": resource, "preempted": row["reason"] == PREEMPTED}
    digest = hashlib.blake2b(orjson.dumps(account), digest_size=8).digest()
    return account | {"id": int.from_bytes(digest, signed=True)}
