"""What is particular to batch Jobs: above all, the API server's rules for their status."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetqueue.api.times import format_time
from fleetqueue.integrations.batch import BatchJob, pods_at_once
from fleetqueue.integrations.job import Outcome
from tests.builders import NOW, a_job, having
from tests.table import table

EARLY, LATE = format_time(NOW), format_time(NOW + 60)


def merged(local, remote):
    return BatchJob().merged_status({"status": local}, {"status": remote})


@table(
    "spec, want",
    {
        "one by default": ({}, 1),
        "all of a work queue": ({"parallelism": 4}, 4),
        "no more than are needed": ({"parallelism": 4, "completions": 2}, 2),
        "no more than are allowed": ({"parallelism": 4, "completions": 100}, 4),
        "none when paused": ({"parallelism": 0}, 0),
    },
)
def test_pods_at_once(spec, want):
    assert pods_at_once(spec) == want


@table(
    "local, remote, want",
    {
        "a second worker counts from zero": (
            {"succeeded": 1, "failed": 1},
            {"active": 2},
            {"succeeded": 1, "failed": 1, "active": 2},
        ),
        "active pods may fall": ({"active": 2}, {"succeeded": 2}, {"succeeded": 2}),
        "the first start stands": ({"startTime": EARLY}, {"startTime": LATE}, {"startTime": EARLY}),
        "a slow clock cannot end a job before its start": (
            {"startTime": LATE},
            {"startTime": EARLY, "completionTime": EARLY},
            {"startTime": LATE, "completionTime": LATE},
        ),
        "remote pods are not named": (
            {},
            {"active": 1, "uncountedTerminatedPods": {"failed": ["uid"]}},
            {"active": 1},
        ),
    },
)
def test_status_is_merged(local, remote, want):
    assert merged(local, remote) == want


COUNTERS = ("succeeded", "failed")


@given(st.lists(st.dictionaries(st.sampled_from([*COUNTERS, "active"]), st.integers(1, 9))))
def test_counters_never_fall_whatever_the_workers_report(reports):
    local = {}
    for report in reports:
        before, local = local, merged(local, report)
        for counter in COUNTERS:
            assert local.get(counter, 0) == max(before.get(counter, 0), report.get(counter, 0))


@table(
    "status, outcome, want",
    {
        "an undecided job is suspended": ({}, None, ["Suspended"]),
        "a failing job fails": (having("FailureTarget"), None, ["FailureTarget", "Failed"]),
        "success has its interim condition": (
            {},
            Outcome(True, ""),
            ["SuccessCriteriaMet", "Complete"],
        ),
        "what was settled beats a late report": (
            having("FailureTarget"),
            Outcome(True, ""),
            ["FailureTarget", "Failed"],
        ),
    },
)
def test_an_idle_status_is_one_that_the_api_server_accepts(status, outcome, want):
    idle = BatchJob().idle_status({"status": status}, outcome, NOW)
    assert [condition["type"] for condition in idle["conditions"]] == want
    assert ("completionTime" in idle) == ("Complete" in want)
    assert ("startTime" in idle) == (want != ["Suspended"])


@pytest.mark.parametrize("manual", [True, False])
def test_a_selector_travels_only_if_the_user_wrote_it(manual):
    spec = a_job(manualSelector=manual).portable().obj["spec"]
    assert ("selector" in spec) == manual
    assert (
        "batch.kubernetes.io/controller-uid" in spec["template"]["metadata"]["labels"]
    ) == manual
