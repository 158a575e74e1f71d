"""What a user who may only edit Workloads is refused. e2e/ shows whom that applies to."""

from fleetqueue.api import names
from fleetqueue.api.resources import WORKLOAD
from fleetqueue.webhooks import workload_edits
from fleetqueue.workload.model import Workload
from tests.table import table

STORED = Workload(
    WORKLOAD.new(
        "ml/train",
        metadata={"labels": {names.JOB_UID_LABEL: "job"}, "ownerReferences": [{"uid": "job"}]},
        spec={"priority": 0, "podSets": [{"name": "main", "count": 8}]},
    )
).with_annotations({names.SPEC_HASH_ANNOTATION: "abc"})


def annotated(key):
    return STORED.with_annotations({key: "1"}), f"metadata.annotations[{key}]"


@table(
    "edited, field",
    {
        "older": annotated(names.SUBMITTED_ANNOTATION),
        "short enough to backfill": annotated(names.DEADLINE_ANNOTATION),
        "protected from preemption": annotated(names.MIN_RUN_TIME_ANNOTATION),
        "elastic": annotated(names.ELASTIC_ANNOTATION),
        "a mark that is removed": (
            STORED.with_metadata(annotations={}),
            f"metadata.annotations[{names.SPEC_HASH_ANNOTATION}]",
        ),
        "no job's": (STORED.with_metadata(labels={}), f"metadata.labels[{names.JOB_UID_LABEL}]"),
        "another job's": (
            STORED.with_metadata(ownerReferences=[{"uid": "large"}]),
            "metadata.ownerReferences",
        ),
        "more urgent": (STORED.with_spec(priority=1), "spec.priority"),
        "smaller": (STORED.with_spec(podSets=[{"name": "main", "count": 1}]), "spec.podSets"),
        "held": (STORED.with_spec(active=False), ""),
        "orphaned": (STORED.with_metadata(ownerReferences=[]), ""),
        "steered": (annotated(names.CLUSTERS_ANNOTATION)[0], ""),
        "given a note": (annotated("example.com/note")[0], ""),
    },
)
def test_size_and_rank_are_not_the_editors_to_change(edited, field):
    assert (workload_edits.fault(STORED, edited) or "").partition(": ")[0] == field
