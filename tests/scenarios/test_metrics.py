"""Kueue's metrics, by its names and labels."""

import math
from importlib.metadata import version

import pytest

from fleetqueue.api.resources import CLUSTER_QUEUE, COHORT, LOCAL_QUEUE
from fleetqueue.scheduler import requests
from tests.scenarios.lab import PREEMPTS, OneCluster
from tests.simulation import manifests
from tests.simulation.manifests import GPU
from tests.table import table

CLUSTER = {"cluster_queue": "q"}
LOCAL = {"namespace": "ml", "name": "q"}
SLOT = {"flavor": "a100", "resource": GPU}
EVICTION = {"reason": "Preempted", "underlying_cause": ""}
LOW, HIGH = {"priority_class": "low"}, {"priority_class": "high"}


def samples(cluster):
    return [s for family in cluster.operator.metrics.collect() for s in family.samples]


def pending(one):
    states = "active", "inadmissible"
    return tuple(one.east.metric("kueue_pending_workloads", status=each) for each in states)


@pytest.fixture(scope="module")
def shown():
    """Of 4 GPUs: a job has finished, one was preempted twice and waits, and one runs."""
    config = {"admissionFairSharing": {"usageHalfLifeTime": "0s"}}
    with OneCluster(config=config) as one:
        one.east.create(COHORT.new("team", spec={"parentName": "company"}))
        one.queue(4, cohortName="team", **PREEMPTS)
        one.add("low", pods=2, gpus=2, priority="low", stops_in=8)
        one.advance(50)
        one.add("done", gpus=3, priority="high").complete()
        one.add("high", gpus=3, priority="high")
        return samples(one.east)


WANTED = [
    ("cluster_queue_resource_pending", CLUSTER | {"resource": GPU}, 4),
    ("cluster_queue_borrowing_limit", CLUSTER | SLOT | {"cohort": "team"}, math.inf),
    ("cluster_queue_info", CLUSTER | {"parent_cohort": "team", "root_cohort": "company"}, 1),
    ("cluster_queue_info", {"cluster_queue": "gpus", "parent_cohort": "", "root_cohort": ""}, 1),
    ("workload_creation_latency_seconds_count", {"job_kind": "Job"}, 3),
    ("finished_workloads", CLUSTER, 1),
    ("evicted_workloads_total", CLUSTER | EVICTION | LOW, 2),
    ("evicted_workloads_once_total", CLUSTER | EVICTION | LOW, 1),
    ("pods_ready_to_evicted_time_seconds_bucket", CLUSTER | EVICTION | {"le": "40.0"}, 1),
    ("pods_ready_to_evicted_time_seconds_count", CLUSTER | EVICTION, 2),
    ("workload_eviction_latency_seconds_bucket", CLUSTER | {"reason": "Preempted", "le": "5.0"}, 0),
    ("workload_eviction_latency_seconds_count", CLUSTER | {"reason": "Preempted"}, 2),
    ("ready_wait_time_seconds_bucket", CLUSTER | HIGH | {"le": "5.0"}, 0),
    ("ready_wait_time_seconds_count", CLUSTER | HIGH, 2),
    ("admitted_until_ready_wait_time_seconds_bucket", CLUSTER | HIGH | {"le": "5.0"}, 2),
    ("local_queue_pending_workloads", LOCAL | {"status": "inadmissible"}, 1),
    ("local_queue_reserving_active_workloads", LOCAL, 1),
    ("local_queue_admitted_active_workloads", LOCAL, 1),
    ("local_queue_finished_workloads", LOCAL, 1),
    ("local_queue_status", LOCAL | {"active": "True"}, 1),
    ("local_queue_resource_reservation", LOCAL | SLOT, 3),
    ("local_queue_resource_usage", LOCAL | SLOT, 3),
    ("local_queue_admission_fair_sharing_usage", LOCAL | CLUSTER, 0),
    ("local_queue_quota_reserved_workloads_total", LOCAL | LOW, 2),
    ("local_queue_admitted_workloads_total", LOCAL | HIGH, 2),
    ("local_queue_finished_workloads_total", LOCAL | HIGH, 1),
    ("local_queue_evicted_workloads_total", LOCAL | EVICTION | LOW, 2),
    ("local_queue_quota_reserved_wait_time_seconds_count", LOCAL | HIGH, 2),
    ("local_queue_admission_wait_time_seconds_count", LOCAL | HIGH, 2),
    ("local_queue_ready_wait_time_seconds_count", LOCAL | HIGH, 2),
    ("local_queue_admitted_until_ready_wait_time_seconds_count", LOCAL | HIGH, 2),
    ("cohort_info", {"cohort": "team", "parent_cohort": "company", "root_cohort": "company"}, 1),
    ("cohort_info", {"cohort": "company", "parent_cohort": "", "root_cohort": "company"}, 1),
    ("cohort_subtree_quota", {"cohort": "company"} | SLOT, 4),
    ("cohort_subtree_resource_reservations", {"cohort": "company"} | SLOT, 3),
    ("cohort_subtree_admitted_active_workloads", {"cohort": "company"}, 1),
    ("cohort_subtree_admitted_workloads_total", {"cohort": "company"} | HIGH, 2),
]


@pytest.mark.parametrize(("name", "labels", "want"), WANTED, ids=[row[0] for row in WANTED])
def test_a_series_has_kueues_labels_and_the_right_value(shown, name, labels, want):
    series = f"kueue_{name}", labels | {"replica_role": "leader"}
    assert [s.value for s in shown if (s.name, s.labels) == series] == [want]


@table(
    "rules, want",
    {
        "all by default": ({}, {"q", "watched"}),
        "none": ({"enable": False}, set()),
        "those selected": ({"localQueueSelector": {"matchLabels": {"a": "b"}}}, {"watched"}),
    },
)
def test_local_queues_have_series_until_they_are_deleted(rules, want):
    def named():
        found = (s for s in samples(one.east) if s.name.startswith("kueue_local_queue_"))
        return {s.labels["name"] for s in found} - {"team"}

    with OneCluster(config={"metrics": {"localQueueMetrics": rules}}) as one:
        one.queue()
        watched = manifests.local_queue("watched", "q")
        watched["metadata"]["labels"] = {"a": "b"}
        one.east.create(watched)
        for name in ("q", "watched"):
            one.add(name, queue=name).complete()
        assert named() == want
        one.east.delete(LOCAL_QUEUE, "ml/watched")
        one.settle()
        assert named() == want - {"watched"}


def test_a_scrape_counts_no_workload_again_and_includes_those_of_a_held_queue(monkeypatch):
    monkeypatch.setattr(requests, "MAX_REMEMBERED_CLASSES", 2)
    with OneCluster() as one:
        one.queue(stopPolicy="Hold")
        for gpus in (1, 2, 3, 4):
            one.add(f"job-{gpus}", gpus=gpus)
        monkeypatch.setattr(requests, "_count", lambda *_: pytest.fail("it was counted again"))
        pending = (s for s in samples(one.east) if s.name.endswith("_resource_pending"))
        assert [s.value for s in pending if s.labels["cluster_queue"] == "q"] == [10]


def test_a_deleted_cluster_queue_and_cohort_take_their_series_with_them():
    def shown():
        labels = (s.labels for s in samples(one.east))
        return {v for each in labels for k, v in each.items() if k in ("cluster_queue", "cohort")}

    with OneCluster() as one:
        one.queue(cohortName="all")
        one.add("train").complete()
        assert {"q", "all"} <= shown()
        one.east.delete(CLUSTER_QUEUE, "q")
        one.settle()
        assert not {"q", "all"} & shown()


def test_the_build_is_named(shown):
    [info] = (s for s in shown if s.name == "kueue_build_info")
    assert (info.labels["git_version"], info.value) == (f"fleetqueue-{version('fleetqueue')}", 1)


@table(
    "spec, want",
    {
        "those that do not fit are set aside": ({}, (0, 2)),
        "not under StrictFIFO": ({"queueingStrategy": "StrictFIFO"}, (2, 0)),
        "unless that is stopped": (
            {"queueingStrategy": "StrictFIFO", "stopPolicy": "Hold"},
            (0, 2),
        ),
    },
)
def test_waiting_workloads_are_active_or_inadmissible(spec, want):
    with OneCluster() as one:
        one.queue(0, **spec)
        one.add("first"), one.add("second")
        assert pending(one) == want


def test_a_preemptor_is_active_and_its_victim_is_counted_before_it_has_stopped():
    with OneCluster() as one:
        one.queue(1, **PREEMPTS)
        one.add("low", stops_in=25)
        one.send("high", on="east", queue="q", priority="high")
        one.advance(5)
        assert pending(one) == (1, 0)
        assert one.east.metric("kueue_evicted_workloads_total", **EVICTION) == 1


def test_a_borrower_of_weight_zero_has_no_number_for_its_share():
    config = {"fairSharing": {"preemptionStrategies": ["LessThanInitialShare"]}}
    with OneCluster(config=config) as one:
        one.queue(4, "lender", cohortName="all")
        one.queue(0, cohortName="all", fairSharing={"weight": 0})
        assert one.east.metric("kueue_cluster_queue_weighted_share", **CLUSTER) == 0
        one.add("train")
        assert math.isnan(one.east.metric("kueue_cluster_queue_weighted_share", **CLUSTER))


def test_a_time_out_is_counted_with_its_cause():
    with OneCluster(config={"waitForPodsReady": {"timeout": "20s"}}) as one:
        one.queue()
        one.east.kubelets.seconds_to_start = lambda pod: 500
        one.add("slow")
        one.advance(30)
        cause = {"reason": "PodsReadyTimeout", "underlying_cause": "WaitForStart"}
        assert one.east.metric("kueue_evicted_workloads_total", **cause) == 1


def test_a_job_behind_a_preemptor_is_active_until_that_has_started():
    with OneCluster() as one:
        one.queue(1, **PREEMPTS)
        one.add("low", stops_in=25)
        one.send("high", on="east", queue="q", priority="high")
        one.send("behind", on="east", queue="q")
        one.advance(5)
        assert pending(one) == (2, 0)
        one.advance(30)
        assert pending(one) == (0, 2)


def test_a_borrower_is_active_while_free_quota_is_kept_for_its_owner():
    with OneCluster() as one:
        one.queue(2, "owner", cohortName="all", queueingStrategy="StrictFIFO")
        one.queue(0, cohortName="all")
        one.add("first", queue="owner"), one.add("whole", queue="owner", gpus=2)
        assert not one.add("borrower").runs_on
        assert one.east.metric("kueue_pending_workloads", status="active", **CLUSTER) == 1


def test_a_cohorts_totals_last_as_long_as_its_object():
    def totals():
        below = (s for s in samples(one.east) if s.name.startswith("kueue_cohort_subtree_adm"))
        return sorted(s.value for s in below)

    with OneCluster() as one:
        one.east.create(COHORT.new("all", spec={}))
        one.queue(cohortName="all")
        first = one.add("first")
        one.east.delete(COHORT, "all")
        one.settle()
        assert totals() == []
        second = one.add("second")  # the queue still names it
        assert totals() == [1, 2]
        one.east.create(COHORT.new("all", spec={}))
        first.complete(), second.complete()
        one.east.delete(CLUSTER_QUEUE, "q")
        one.settle()
        assert totals() == [0, 1]
