"""The form of the annotation that gates a job, and the edits that it allows."""

from fleetqueue.api import names
from fleetqueue.webhooks import submission, updates
from tests.builders import a_job
from tests.table import table


def gated(gates):
    return a_job(annotations={} if gates is None else {names.GATED_BY_ANNOTATION: gates})


@table(
    "gates, want",
    {
        "two gates": ("example.com/a, b.io/c/d", None),
        "none": ("", None),
        "no domain": ("scanner", "'scanner' cannot name a gate"),
        "an empty name": ("a.io/b,", "'' cannot name a gate"),
        "a long name": (f"a.io/{'b' * 59}", "up to 63 characters"),
        "one twice": ("a.io/b,a.io/b", "twice"),
    },
)
def test_a_new_job(gates, want):
    fault = submission.job_fault(gated(gates))
    assert want in fault if want else fault is None


@table(
    "old, new, is_refused",
    {
        "one is removed": ("a.io/x,b.io/y", "b.io/y", False),
        "all are": ("a.io/x", None, False),
        "one is exchanged": ("a.io/x", "b.io/y", True),
        "the first is added": (None, "a.io/x", True),
    },
)
def test_an_edit(old, new, is_refused):
    fault = updates.fault(gated(old), gated(new), None, has_default_queue=False)
    assert ("can only be removed" in (fault or "")) is is_refused
