"""Which of a manager's jobs come too late for their copy."""

from fleetqueue.api import names
from fleetqueue.api.objects import with_metadata
from fleetqueue.integrations.job import Job
from fleetqueue.integrations.pods import Pods
from fleetqueue.multikueue import late_writes, orphans
from fleetqueue.workload import from_job
from tests.builders import a_copy, a_job, a_sync_snapshot, a_view
from tests.integrations.samples import example
from tests.table import table

COPY = a_copy().admitted()
SECOND = COPY.with_metadata(uid="second-uid")
UNTIED = a_job(uid="", prebuilt="w", labels={names.ORIGIN_LABEL: "hub"})
SENT = Job(UNTIED.kind, late_writes.tied_to(COPY.build(), UNTIED.obj))


def a_pod(name):
    return Job(Pods(), Pods().alone(with_metadata(example(name)[0], uid="pod-uid")))


def taken_by(job):
    return COPY.with_metadata(**from_job.owned_by(COPY.build(), job).metadata)


POD, MEMBER = a_pod("kinds/pod"), a_pod("kinds/pod-group")


@table(
    "job, copy, want",
    {
        "not if its copy awaits it": (SENT, COPY, None),
        "nor if that is evicted, since it then stays suspended": (SENT, COPY.evicted(), None),
        "if its copy is gone": (SENT, None, "has been deleted"),
        "or going": (SENT, COPY.deleting(), "has been deleted"),
        "or has been made again": (SENT, SECOND, "has been deleted"),
        "or has finished": (SENT, COPY.finished(), "has finished"),
        "or has had a job": (SENT, taken_by(a_job()), "already has its job"),
        "one without a UID goes by the name": (UNTIED, SECOND, None),
        "but needs a copy too": (UNTIED, None, "has been deleted"),
        "a Pod's copy serves once": (POD, taken_by(POD), "already has its job"),
        "a group's takes one member after another": (MEMBER, taken_by(MEMBER), None),
        "until it has finished": (MEMBER, taken_by(MEMBER).finished(), "has finished"),
    },
)
def test_a_managers_job_is_refused(job, copy, want):
    fault = late_writes.late_fault(job, copy and copy.build())
    assert (fault and fault.partition("sent it for, ")[2].partition(";")[0]) == want


@table(
    "job, want",
    {
        "one with an origin and a Workload": (SENT, True),
        "not a user's with a prebuilt Workload": (a_job(prebuilt="w"), False),
        "nor a child that has inherited both": (
            Job(SENT.kind, with_metadata(SENT.obj, ownerReferences=[{"controller": True}])),
            False,
        ),
    },
)
def test_a_job_is_from_a_manager(job, want):
    assert late_writes.is_from_manager(job) == want


def test_a_late_job_on_a_late_copy_is_not_spared_as_an_orphan():
    assert orphans.is_orphan(a_sync_snapshot(None, a_view(COPY, SENT)), withdrawn=False)
    assert not orphans.is_orphan(a_sync_snapshot(None, a_view(SECOND, SENT)), withdrawn=False)
