"""Edits to a queued job."""

from fleetqueue.api import names
from fleetqueue.integrations import templates
from fleetqueue.webhooks import updates
from tests.builders import COMPLETE, a_job, a_queue_config, a_workload
from tests.table import table

WAITING, ADMITTED = a_workload().build(), a_workload().admitted().build()
EVICTED = a_workload().admitted().evicted().build()
LIMITED = {names.MAX_EXECUTION_LABEL: "60"}


def started(suspend=False, **options):
    job = templates.started(a_job(**options), ADMITTED, a_queue_config().flavors)
    return job.with_run_policy(suspend=suspend)


@table(
    "old, new, workload, suspended, warned",
    {
        "a waiting job stays suspended": (a_job(), a_job(suspend=False), WAITING, True, True),
        "so does one without a Workload": (a_job(), a_job(suspend=False), None, True, True),
        "and one that lacks its flavor": (a_job(), a_job(suspend=False), ADMITTED, True, True),
        "a running job runs on": (started(), started(suspend=True), ADMITTED, False, True),
        "one that grows stops at once": (started(), started(pods=2), ADMITTED, True, True),
        "an evicted one may be stopped": (started(), started(suspend=True), EVICTED, True, False),
        "an admitted one may be started": (a_job(), started(), ADMITTED, False, False),
        "other edits pass": (started(), started(backoffLimit=1), ADMITTED, False, False),
    },
)
def test_suspend_belongs_to_the_queue(old, new, workload, suspended, warned):
    stored, warning = updates.guarded(old, new, workload)
    assert (stored.suspended, bool(warning)) == (suspended, warned)


@table(
    "old, new, workload, cause",
    {
        "a waiting job may change queue": (a_job(), a_job(queue="other"), WAITING, None),
        "or leave it": (a_job(), a_job(queue=None), WAITING, None),
        "but not start as it does": (a_job(), a_job(queue=None, suspend=False), WAITING, "unsusp"),
        "a running job may not": (started(), a_job(queue="other"), ADMITTED, "while the job runs"),
        "nor leave its queue": (started(), a_job(queue=None), ADMITTED, "while the job runs"),
        "a finished one may": (started(status=COMPLETE), started(queue=None), ADMITTED, None),
        "a time limit is set before the start": (a_job(), a_job(labels=LIMITED), WAITING, None),
        "and not after it": (started(), started(labels=LIMITED), ADMITTED, "max-exec-time"),
        "the prebuilt Workload is fixed": (a_job(prebuilt="a"), a_job(prebuilt="b"), None, "prebu"),
    },
)
def test_refusals(old, new, workload, cause):
    fault = updates.fault(old, new, workload, has_default_queue=False)
    assert cause in fault if cause else fault is None


ON_EAST = a_workload().admitted("east")


@table(
    "edit, workload, field",
    {
        "a deadline": ({"activeDeadlineSeconds": 1}, ON_EAST, "spec.activeDeadlineSeconds"),
        "a nested field": ({"pod": {"hostname": "a"}}, ON_EAST, "spec.template.spec.hostname"),
        "the time to live is the manager's": ({"ttlSecondsAfterFinished": 1}, ON_EAST, None),
        "so are labels": ({"labels": {"team": "a"}}, ON_EAST, None),
        "a new size queues it again": ({"pods": 2, "backoffLimit": 1}, ON_EAST, None),
        "no worker has it yet": ({"backoffLimit": 1}, a_workload().nominated("east"), None),
        "it is leaving its worker": ({"backoffLimit": 1}, ON_EAST.evicted(), None),
    },
)
def test_an_edit_that_would_not_reach_the_worker_is_refused(edit, workload, field):
    old, new = (a_job(delegated=True, suspend=False, **each) for each in ({}, edit))
    fault = updates.fault(old, new, workload.build(), has_default_queue=False)
    assert fault.startswith(f"{field}: cannot change") if field else fault is None


def test_a_job_cannot_leave_its_queue_where_every_job_is_queued():
    fault = updates.fault(a_job(), a_job(queue=None), WAITING, has_default_queue=True)
    assert "cannot be removed" in fault


def test_a_job_moves_only_to_a_queue_that_its_managed_by_suits():
    refused = {
        (delegated, for_fleet)
        for delegated in (False, True)
        for for_fleet in (False, True)
        if updates.move_fault(a_job(delegated=delegated), for_fleet)
    }
    assert refused == {(False, True), (True, False)}
