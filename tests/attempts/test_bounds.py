"""The record and the kept logs stay within their stated sizes."""

import random

import orjson

from fleetqueue.api.config import Logs
from fleetqueue.cli.fleet.attempts import post_mortem
from fleetqueue.lifecycle.attempts import bundles, reading
from fleetqueue.lifecycle.attempts.bundles import Bundle, Shelf
from fleetqueue.lifecycle.attempts.shelves import Shelves
from fleetqueue.workload import attempts
from fleetqueue.workload.sealing import KEY_BYTES, Seal
from tests.table import table

STAMP = b"2030-01-01T00:00:00.000000000Z"
SEAL = Seal(b"k" * KEY_BYTES, "ml", "uid")
FAILURE = {"pod": "p", "reason": "Error", "lastLines": ["y" * bundles.MAX_LINE] * 20}


def an_attempt(number):
    time = f"2030-01-01T00:{number // 60:02}:{number % 60:02}Z"
    return {
        "number": number,
        "clusterQueue": "gpus",
        "admittedAt": time,
        "endedAt": time,
        "nodes": [f"node-{n}" for n in range(attempts.MAX_NODES)],
        **attempts.cause("Preempted", "x" * 9999),
        **SEAL.closed({"failure": FAILURE}),
        "usage": [{"flavor": f"f{number % 2}", "resource": "gpu", "amount": 8, "seconds": number}],
    }


def test_two_hundred_attempts_fit_and_lose_none_of_their_usage():
    listed = []
    for number in range(1, 201):
        listed = attempts.bounded([*listed, an_attempt(number)])
    assert [each["number"] for each in listed] == list(range(151, 201))
    assert (listed[0]["merged"], listed[0]["admittedAt"]) == (151, an_attempt(1)["admittedAt"])
    assert sum(usage["seconds"] for each in listed for usage in each["usage"]) == sum(range(201))
    assert listed[-3:] == [an_attempt(number) for number in (198, 199, 200)]
    assert len(orjson.dumps(listed)) < 32 * 1024


ENDS = {
    "whole lines are dropped": ([b"a" * 50, b"b" * 20, b"c"], [b"b" * 20, b"c"]),
    "one long line keeps its stamp and its end": ([b"a", b"b" * 500 + b"c"], [b"b" * 67 + b"c"]),
}


@table("texts, want", ENDS)
def test_when_a_log_is_too_long(texts, want):
    whole, raw = b"".join(b"%s %s\n" % (STAMP, text) for text in texts), b""
    for start in range(0, len(whole), 7):
        raw = bundles.end_of(raw + whole[start : start + 7], 100)
    assert bundles.lines_of(raw) == [b"%s %s\n" % (STAMP, text) for text in want]


def test_the_largest_attempt_fits_one_object():
    sizes = [bundles.FIRST_LOG, *[bundles.OTHER_LOGS] * (reading.MAX_LOGS - 1)]
    noise = random.Random(0).randbytes
    logs = [{"workload": "uid", "data": bundles.packed([noise(size.bytes)])} for size in sizes]
    assert len(orjson.dumps(bundles.new(Shelf("east", "ml", True), logs))) < 2**20


def test_last_lines_are_text_that_no_terminal_obeys():
    lines = [b"%s %s\n" % (STAMP, text) for text in (b"a", b"1%\r9%\r", b"\x1b[2J\xff\0" * 99)]
    last = bundles.last_lines(lines, 2)
    assert (last[0], len(last[1]), bundles.last_lines(lines, 0)) == ("9%", bundles.MAX_LINE, [])
    failure = {"pod": "p", "reason": "Evicted", "lastLines": last}
    run = {"metadata": {"name": "train"}, "status": {"attempts": [{"failure": failure}]}}
    assert all(line.isprintable() for line in post_mortem(run))


def stored(*specs):
    """The oldest first. Each is a worker, + for successes or - for others, and a namespace."""
    return [
        Bundle(age, str(age), Shelf(spec[0], spec[2:], spec[1] == "+"), 10)
        for age, spec in enumerate(specs)
    ]


SURPLUS = {
    "nothing within the limits": (stored("e+", "e-", "w+"), 50, []),
    "what is too old": (stored("e+", "e-", "w+"), 101, ["0", "1"]),
    "a sweep's own oldest, before a failure": (stored("e-", "e+", "e+", "e+", "w+"), 50, ["1"]),
    "of all, that of the worker with most": (stored("w+", "x+", "y+", "e+", "e+", "e+"), 50, ["3"]),
    "on a worker, of the team with most": (stored("e+b", "e+a", "e+a", "e+a"), 50, ["1"]),
    "of all, of the team with most": (
        stored("e+b", "e+b", "w+a", "x+a", "y+a", "z+a"),
        50,
        ["2"],
    ),
}


@table("kept, now, want", SURPLUS)
def test_which_logs_go(kept, now, want):
    limits = Logs.model_validate({"keepFor": "100s", "maxSizePerWorker": 30, "maxSize": 50})
    shelves, gone = Shelves(limits), []
    for bundle in kept:
        shelves.add(bundle)
    while bundle := shelves.surplus(now):
        shelves.remove(bundle)
        gone.append(bundle.name)
    assert gone == want


def test_logs_are_written_no_faster_than_etcd_forgets_them_and_no_team_takes_all():
    budget = bundles.Budget(Logs.model_validate({"maxSize": 1000}))

    def taken(team, succeeded, now):
        return sum(budget.take(Shelf("east", team, succeeded), 10, now) for _ in range(200))

    assert [taken("a", True, 0), taken("a", False, 1), taken("a", False, 2)] == [25, 25, 0]
    assert taken("b", False, 2) == 25
    assert sum(taken(str(team), False, 2) for team in range(9)) == 25
    assert taken("a", True, 2 + bundles.COMPACTED_AFTER) == 25


OTHER_SEALS = {
    "in another namespace": Seal(SEAL.key, "nlp", "uid"),
    "in another Workload": Seal(SEAL.key, "ml", "other"),
    "with another key": Seal(b"x" * KEY_BYTES, "ml", "uid"),
    "without one": Seal(None, "ml", "uid"),
}


@table("other", OTHER_SEALS)
def test_sealed_lines_do_not_open(other):
    sealed = SEAL.closed({"failure": FAILURE})
    assert SEAL.opened(sealed) == {"failure": FAILURE}
    assert other.opened(sealed) == {"failure": {"pod": "p", "reason": "Error"}}
