"""The soak's audit finds each thing that it looks for."""

import math

from e2e.soak.ledger import Run, findings
from tests.table import table

DONE = Run("a", "west", 10, 20, True)


@table(
    "complete, runs, broken",
    {
        "a job that moved": ({"a"}, [Run("a", "east", 0, 10, False), DONE], []),
        "a result that never came home": (set(), [DONE], ["jobs lost"]),
        "a result without a run": ({"a"}, [], ["jobs lost"]),
        "two results": ({"a"}, [Run("a", "east", 0, 5, True), DONE], ["jobs finished twice"]),
        "a pod that never stopped": (
            {"a"},
            [Run("a", "east", 0, math.inf, False), DONE],
            ["jobs in two places at once"],
        ),
    },
)
def test_the_audit_judges(complete, runs, broken):
    assert [rule for rule, jobs in findings(["a"], complete, runs).items() if jobs] == broken
