"""Each test runs on SQLite and on PostgreSQL."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func, select

from fleetqueue.api.times import format_time
from fleetqueue.history import queries
from fleetqueue.history.errors import Unavailable
from fleetqueue.history.periods import DAY, HOUR, Periods
from fleetqueue.history.sql import schema, writes
from fleetqueue.history.sql.store import Store
from tests.history.records import MARCH, a_record

NOW = MARCH + 40 * DAY


def hours(store, now=NOW, **given):
    """(all, preempted) by group."""
    totals = store.totals(queries.usage({"since": "2026-03-01", **given}, now))
    return {"/".join(t.group): (t.gpu_hours, t.preempted_gpu_hours) for t in totals}


def jobs(store, **given):
    found, _ = store.page(queries.search(given, NOW))
    return [attempt["spec"]["job"]["name"] for attempt in found]


def test_the_migrations_make_the_schema_and_a_later_ones_is_left_alone(store, url):
    with store.database.writing() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    later = Store(url)
    with pytest.raises(Unavailable, match="a later release"):
        later.save([a_record()], NOW)
    later.database.close()
    assert jobs(store) == []


def test_gpu_hours_are_the_pods_gpus_times_their_time(store):
    records = [
        a_record("train", 0, 2 * HOUR, reason="Preempted"),
        a_record("train", 3 * HOUR, 4 * HOUR, number=2),
        a_record("mixed", 0, HOUR, user="bo", gpus={"h100": 1, "a100": 2}),
        a_record("uneven", 0, HOUR, team="nlp", seconds=HOUR / 4),
        a_record("runs", 40 * DAY - HOUR, None, team="nlp", user="cy"),
        a_record("cpu-only", gpus={"plain": 0}),
    ]
    store.save(records, NOW)
    assert hours(store, by="team,user,flavor") == {
        "ml/ada/h100": (24, 16),
        "nlp/cy/h100": (8, 0),
        "ml/bo/a100": (2, 0),
        "nlp/ada/h100": (2, 0),
        "ml/bo/h100": (1, 0),
    }
    assert hours(store, team="ml", flavor="h100") == {"": (25, 16)}
    assert hours(store, since="2026-03-01T01:30", until="2026-03-01T03:15") == {"": (6, 4)}


def test_every_period_equals_a_plain_sum_however_the_attempts_were_saved(store):
    rng, truth, writes_in_order = random.Random(1), [], []
    for number in range(300):
        start = rng.choice([rng.randrange(12 * DAY), rng.randrange(12) * DAY])
        end = rng.choice([None, start + rng.randrange(1, 3 * DAY), (start // DAY + 1) * DAY])
        job = {"job": f"j{number}", "start": start, "user": rng.choice("abc")}
        job["gpus"], share = {"h100": rng.choice([1, 8])}, rng.choice([1, 0.37]) if end else 1
        writes_in_order += [a_record(**job, end=None)] * rng.randint(1, 2)
        if end:
            writes_in_order += [a_record(**job, end=end, seconds=share * (end - start))] * 2
        truth.append((job["user"], MARCH + start, MARCH + (end or 99 * DAY), job["gpus"], share))
    rng.shuffle(writes_in_order)
    for start in range(0, len(writes_in_order), 100):
        store.save(writes_in_order[start : start + 100], NOW)

    def moment():
        return MARCH + rng.choice([rng.randrange(-DAY, 14 * DAY), rng.randrange(14) * DAY])

    windows = [sorted((moment(), moment())) for _ in range(24)] + [(MARCH + 9, MARCH + 99)]
    for number, (since, until) in enumerate(windows):
        periods = Periods(since, until, (0, HOUR, DAY, 7 * DAY, 5 * HOUR)[number % 5])
        want = Counter()
        for first, last in map(periods.bounds, periods.numbers):
            for user, start, end, gpus, share in truth:
                overlap = max(min(end, last) - max(start, first), 0)
                want[user, first, last] += overlap * gpus["h100"] * share / HOUR
        totals = store.totals(queries.Usage(periods, ("user",)))
        got = {(*t.group, t.start, t.end): t.gpu_hours for t in totals}
        assert got == pytest.approx(dict(+want), abs=1e-5), periods


def test_two_writers_that_save_the_same_count_it_once(store, url):
    records, other = [a_record(f"j{number}") for number in range(40)], Store(url)
    with ThreadPoolExecutor(2) as threads:
        saves = [threads.submit(s.save, [r], NOW) for r in records for s in (store, other)]
    other.database.close()
    assert [save.exception() for save in saves] == [None] * 80
    assert hours(store) == {"": (40 * 8, 0)}


def test_it_can_be_read_while_it_cannot_be_written(store, url):
    store.save([a_record()], NOW)
    restarted = Store(url)
    with store.database.writing():
        assert jobs(restarted) == ["train"]
    restarted.database.close()


def test_the_last_lines_stay_when_the_workload_has_shortened_its_entry(store):
    failure = {"pod": "p", "reason": "Error", "exitCode": 3}
    lines = ["nul \0, é and \x1b[31m"]
    short, full = a_record(failure=failure), a_record(failure=failure | {"lastLines": lines})
    for record in (short, full, short):
        store.save([record], NOW)
    assert store.get("ml", full.name)["status"]["failure"]["lastLines"] == lines
    assert store.get("another", full.name) is None


def test_a_search_takes_its_values_as_text_and_pages_without_gaps(store):
    store.save([a_record(f"sweep-{n}", n // 3, 9) for n in range(7)], NOW)
    odd = "o'brien%_\"; DROP TABLE attempts"
    others = [
        a_record("sweeper", DAY, None, user=odd, gpus={"a100": 1, "l4": 1}, cluster="west"),
        a_record("nul\0", 2 * DAY, 3 * DAY, team="nlp", reason="Failed"),
    ]
    store.save(others, NOW)
    for given in (
        {"user": odd},
        {"flavor": "l4"},
        {"cluster": "west"},
        {"reason": "Running"},
        {"since": "2026-03-02", "until": "2026-03-03"},
    ):
        assert jobs(store, **given) == ["sweeper"]
    assert jobs(store, team="nlp") == jobs(store, reason="Failed") == ["nul\0"]
    assert jobs(store, job="sweep") == jobs(store, job="%*") == jobs(store, flavor="_100") == []
    pages, given = [], {"job": "sweep-*", "limit": "2"}
    while not pages or given["continue"] != "None":
        found, more = store.page(queries.search(given, NOW))
        pages.append([attempt["spec"]["job"]["name"][-1] for attempt in found])
        given["continue"] = str(more)
        store.save([a_record(f"sweep-late-{len(pages)}", 5 * DAY, 6 * DAY)], NOW)
    assert pages == [["6", "5"], ["4", "3"], ["2", "1"], ["0"]]


def test_a_search_by_label_selects_what_kubernetes_would(store):
    labelled = {"a": {"run": "x_1"}, "b": {"run": "X_1", "q": ""}, "c": {"rerun": "x_10"}}
    labelled["forged"] = {"q": ",run=x_1,"}
    store.save([a_record(job, labels=labels) for job, labels in labelled.items()], NOW)
    for selector, want in {
        "run=x_1": "a",
        "run": "a b",
        "q=": "b",
        "run in (x_1,X_1),!q": "a",
        "run!=x_1": "b c forged",
    }.items():
        assert sorted(jobs(store, labelSelector=selector)) == want.split()


def test_an_attempt_whose_workload_vanished_ends_when_it_was_last_seen(store):
    gone, runs = a_record("gone", 0, None), a_record("runs", 0, None, user="bo")
    store.save([gone, runs], MARCH)
    assert store.close_abandoned([gone.name, runs.name], MARCH + HOUR, 150) == set()
    assert store.close_abandoned([runs.name, "unsaved"], MARCH + 5 * HOUR, 150) == {"unsaved"}
    assert hours(store, MARCH + 6 * HOUR, by="user") == {"bo": (48, 0), "ada": (8, 0)}
    status = store.get("ml", gone.name)["status"]
    assert (status["endedAt"], status["estimated"]) == (format_time(MARCH + HOUR), True)
    # It was wrong, as when the manager has been restored.
    assert store.close_abandoned([gone.name, runs.name], MARCH + 6 * HOUR, 150) == {gone.name}
    store.save([a_record("gone", 0, 2 * HOUR)], NOW)
    assert hours(store, user="ada") == {"": (16, 0)}


def test_a_restored_job_is_not_charged_again_for_the_pods_that_it_adopts(store):
    earlier = a_record("train", -2 * HOUR, -HOUR, reason="Preempted")
    running = [a_record("train", 0, None, number=2), a_record("other", 0, None)]
    store.save([earlier, *running], MARCH)
    store.close_abandoned([each.name for each in running], MARCH + HOUR, 150)
    store.close_abandoned([], MARCH + 2 * HOUR, 150)
    adopted = format_time(MARCH + 2 * HOUR)
    store.save([a_record("train", 0, 3 * HOUR, admittedAt=adopted, restored=True)], NOW)
    assert jobs(store) == ["train", "other", "train"]
    assert hours(store) == {"": (3 * 8 + 8, 0)}


def test_retention_leaves_nothing_of_old_attempts_and_all_of_the_others(store, monkeypatch):
    monkeypatch.setattr(writes, "BATCH", 2)
    old = [a_record(f"old-{n}", n, DAY + n, user="left", seconds=777.7) for n in range(4)]
    store.save([*old, a_record("long", 0, 3 * DAY), a_record("runs", 39 * DAY, None)], NOW)
    assert [store.expire(MARCH + 2 * DAY) for _ in range(3)] == [True, True, False]
    assert jobs(store) == ["runs", "long"]
    assert hours(store, by="user") == {"ada": (4 * 24 * 8, 0)}
    with store.database.reading() as connection:
        tables = schema.metadata.tables.items()
        rows = {name: connection.scalar(select(func.count()).select_from(t)) for name, t in tables}
    assert rows == {"attempts": 2, "documents": 2, "accounts": 1, "changes": 4, "daily_changes": 4}


@pytest.mark.xdist_group("postgresql")
def test_postgresql_is_used_again_after_a_crash_and_no_password_is_told(server):
    store = Store(server.new_database().replace("admin@", "admin:hunter2@"))
    store.save([a_record("before")], NOW)
    server.stop()
    try:
        with pytest.raises(Unavailable, match="connect") as failure:
            store.save([a_record("after")], NOW)
    finally:
        server.start()
    store.save([a_record("after")], NOW)
    assert "hunter2" not in str(failure.value)
    assert jobs(store) == ["after", "before"]
    store.database.close()


def test_postgresql_serves_also_if_it_was_set_up_without_a_locale(server):
    store = Store(server.new_database("ENCODING SQL_ASCII TEMPLATE template0"))
    store.save([a_record(user="zoë")], NOW)
    assert jobs(store, user="zoë") == ["train"]
    store.database.close()


def test_a_file_that_is_no_database_is_named_as_such_and_kept(tmp_path):
    (path := tmp_path / "notes").write_text("my notes" * 100)
    with pytest.raises(Unavailable, match="not a database"):
        Store(f"sqlite:///{path}").save([a_record()], NOW)
    assert path.read_text() == "my notes" * 100
