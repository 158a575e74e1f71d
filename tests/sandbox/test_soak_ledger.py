"""The soak's audit finds each thing that it looks for."""

import math

from e2e.soak.ledger import Run, findings, join_twins
from tests.table import table

DONE = Run("a", "west", 10, 20, True, "second")


@table(
    "complete, runs, broken",
    {
        "a job that moved": ({"a"}, [Run("a", "east", 0, 10, False, "first"), DONE], []),
        "a result that never reached the manager": (set(), [DONE], ["jobs lost"]),
        "a result without a run": ({"a"}, [], ["jobs lost"]),
        "two results": (
            {"a"},
            [Run("a", "east", 0, 5, True, "first"), DONE],
            ["jobs finished twice"],
        ),
        "a pod that never stopped": (
            {"a"},
            [Run("a", "east", 0, math.inf, False, "first"), DONE],
            ["jobs in two places at once"],
        ),
    },
)
def test_the_audit_judges(complete, runs, broken):
    assert [rule for rule, jobs in findings(["a"], complete, runs).items() if jobs] == broken


@table(
    "other, edited, is_broken",
    {
        "the Job controller's doing": (DONE, set(), False),
        "a Job that an operator resumed": (DONE, {"a"}, True),
        "a Job that was made again": (DONE._replace(job_uid="first"), set(), True),
    },
)
def test_two_pods_at_once_are_excused_only_within_one_untouched_job(other, edited, is_broken):
    found = findings(["a"], {"a"}, join_twins([DONE, other], edited))
    culprits = ["a"] if is_broken else []
    assert found["jobs finished twice"] == found["jobs in two places at once"] == culprits
