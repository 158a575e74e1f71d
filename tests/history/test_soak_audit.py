"""The soak's audit of usage finds each thing that it looks for."""

from e2e.soak.ledger import Run
from e2e.soak.usage import compare
from tests.table import table

RUNS = [Run("a", "east", 0, 100, False, "first"), Run("a", "west", 200, 300, True, "second")]


def attempt(cluster, seconds, **status):
    status |= {"cluster": cluster, "gpuHours": 2 * seconds / 3600}
    return {"spec": {"job": {"name": "a"}}, "status": status}


DONE = attempt("west", 100, reason="Succeeded")
LOST = {"estimated": True, "reason": "WorkerLost"}
OUTAGES = [("east", 10, 20), ("west", 90, 110), ("west", 290, 310)]


@table(
    "attempts, on_east, broken",
    {
        "all is well": ([attempt("east", 100), DONE], 100, 0),
        "an estimate is near": ([attempt("east", 80, **LOST), DONE], 80, 0),
        "an estimate is far off": ([attempt("east", 50, **LOST), DONE], 50, 1),
        "an estimate is needless": ([attempt("east", 100, estimated=True), DONE], 100, 1),
        "one is for an outage": (
            [attempt("east", 100), attempt("west", 100, reason="Succeeded", estimated=True)],
            100,
            0,
        ),
        "a second too many": ([attempt("east", 101), DONE], 101, 2),
        "an attempt is missing": ([DONE], 0, 2),
        "one is listed twice": ([attempt("east", 100), DONE, DONE], 100, 2),
        "only the total is wrong": ([attempt("east", 100), DONE], 200, 1),
    },
)
def test_the_audit(attempts, on_east, broken):
    found, _ = compare(attempts, {"east": 2 * on_east, "west": 200}, RUNS, {"a": 2}, OUTAGES, 30)
    assert sum(map(bool, found.values())) == broken
