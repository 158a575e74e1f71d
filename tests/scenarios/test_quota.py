"""The quota model, one feature a test."""

import pytest

from fleetqueue.api import names
from fleetqueue.api.objects import dig, key_of
from fleetqueue.api.resources import (
    CLUSTER_QUEUE,
    COHORT,
    LOCAL_QUEUE,
    NAMESPACE,
    POD,
    RESOURCE_FLAVOR,
    WORKLOAD,
)
from tests.apiserver.kinds import JOB
from tests.scenarios.lab import OUTSIDE, PREEMPTS, Lab, OneCluster, active, merge, template
from tests.simulation import manifests
from tests.simulation.manifests import GPU

NOT_FREE = "insufficient unused quota"
TOO_LARGE = "request > maximum capacity"
RECLAIMS = {"reclaimWithinCohort": "Any"}


@pytest.fixture
def one():
    with OneCluster() as fleet:
        yield fleet


def lending(gpus, limit):
    groups = manifests.resource_groups(gpus)
    groups[0]["flavors"][0]["resources"][0]["lendingLimit"] = limit
    return groups


def test_a_cohort_keeps_what_it_does_not_lend_until_it_is_edited(one):
    spec = {"parentName": "root", "resourceGroups": lending(4, limit=1)}
    one.east.create(COHORT.new("lender", spec=spec))
    one.queue(0, cohortName="root")
    job = one.add("train", gpus=2)
    assert f"{TOO_LARGE} (2 > 1)" in job.why
    one.change(COHORT, "lender", resourceGroups=lending(4, limit=2))
    assert job.holds("Admitted")
    [usage] = one.east.get(CLUSTER_QUEUE, "q")["status"]["flavorsUsage"]
    assert usage["resources"] == [{"name": GPU, "total": "2", "borrowed": "2"}]


def test_a_cycle_of_cohorts_is_named_and_stops_their_queues_until_it_is_mended(one):
    one.east.create(*(COHORT.new(name, spec={"parentName": to}) for name, to in ("ab", "ba")))
    one.queue(cohortName="a")
    one.settle()
    job = one.add("train")
    assert active(one.east, COHORT, "a").reason == "CohortCycle"
    assert "a -> b -> a form a cycle" in job.why
    one.change(COHORT, "b", parentName=None)
    assert job.holds("Admitted")


def test_a_job_preempts_in_its_queue_once_its_priority_is_raised(one):
    one.queue(1, **PREEMPTS)
    first, job = one.add("first", priority="mid"), one.add("raised", priority="low")
    assert NOT_FREE in job.why
    higher = {names.PRIORITY_CLASS_LABEL: "high"}
    one.east.edit(JOB, job.key, lambda obj: obj["metadata"]["labels"].update(higher))
    one.settle()
    assert job.holds("Admitted")
    assert first.state("Preempted")[:2] == (True, "InClusterQueue")


def test_a_job_that_must_borrow_preempts_a_lower_borrower(one):
    one.east.create(COHORT.new("pool", spec={"resourceGroups": manifests.resource_groups(2)}))
    policy = RECLAIMS | {"borrowWithinCohort": {"policy": "LowerPriority"}}
    one.queue(0, cohortName="pool", preemption=policy)
    one.queue(0, "other", cohortName="pool")
    low = one.add("low", "other", gpus=2)
    assert one.add("high", priority="high").holds("Admitted")
    assert low.state("Preempted")[:2] == (True, "InCohortReclaimWhileBorrowing")


def test_fungibility_decides_between_preempting_and_the_next_flavor(one):
    one.queue(**one.flavors(fast=(1, {}), slow=(9, {})), **PREEMPTS)
    low = one.add("low")
    assert one.add("patient", priority="high").assignment["flavors"] == {GPU: "slow"}
    one.change(CLUSTER_QUEUE, "q", flavorFungibility={"whenCanPreempt": "MayStopSearch"})
    assert one.add("hasty", priority="high").assignment["flavors"] == {GPU: "fast"}
    assert low.assignment["flavors"] == {GPU: "slow"}


def test_taints_and_affinity_rule_flavors_out_until_a_flavor_is_edited(one):
    tainted = {"nodeTaints": [{"key": "spot", "effect": "NoSchedule"}]}
    one.queue(**one.flavors(spot=(1, tainted), far=(1, {"nodeLabels": {"zone": "far"}})))
    job = one.add("train", template=template(nodeSelector={"zone": "near"}))
    assert "untolerated taint spot in flavor spot, flavor far doesn't match" in job.why
    one.change(RESOURCE_FLAVOR, "spot", nodeTaints=None)
    assert job.assignment["flavors"] == {GPU: "spot"}


def test_labelling_a_namespace_lets_its_jobs_in(one):
    one.queue(namespaceSelector={"matchLabels": {"paid": "yes"}})
    job = one.add("train")
    assert "doesn't match ClusterQueue selector" in job.why
    one.east.edit(NAMESPACE, "ml", lambda obj: obj["metadata"].update(labels={"paid": "yes"}))
    one.settle()
    assert job.holds("Admitted")


def test_a_stopped_queue_holds_or_drains_and_resumes(one):
    one.queue()
    first = one.add("first")
    one.change(CLUSTER_QUEUE, "q", stopPolicy="Hold")
    assert active(one.east, CLUSTER_QUEUE, "q").reason == "Stopped"
    second = one.add("second")
    assert "is stopped" in second.why
    assert first.holds("Admitted")
    one.change(LOCAL_QUEUE, "ml/q", stopPolicy="HoldAndDrain")
    assert not first.holds("QuotaReserved")
    assert first.state("Evicted").reason == "LocalQueueStopped"
    one.change(CLUSTER_QUEUE, "q", stopPolicy="None")
    one.change(LOCAL_QUEUE, "ml/q", stopPolicy="None")
    assert first.runs_on == second.runs_on == ["east"]


def test_a_check_applies_only_to_its_flavors(one):
    strategy = {"admissionChecks": [{"name": OUTSIDE, "onFlavors": ["rented"]}]}
    one.queue(**one.flavors(own=(1, {}), rented=(1, {})), admissionChecksStrategy=strategy)
    first, second = one.add("first"), one.add("second")
    assert (first.holds("Admitted"), first.check(OUTSIDE)) == (True, {})
    assert (second.holds("Admitted"), second.check(OUTSIDE)["state"]) == (False, "Pending")
    second.answer(state="Ready")
    one.settle()
    assert second.holds("Admitted")


def test_what_is_not_supported_is_said_by_the_queue(one):
    scope = {"admissionMode": "UsageBasedAdmissionFairSharing"}
    one.queue(admissionScope=scope)
    assert one.add("train").holds("Admitted")
    said = active(one.east, CLUSTER_QUEUE, "q").message
    assert "until the configuration sets admissionFairSharing" in said


def test_resources_are_excluded_and_transformed():
    slices = {"input": "example.com/slice", "strategy": "Replace", "outputs": {GPU: "250m"}}
    rules = {"excludeResourcePrefixes": ["example.com/free"], "transformations": [slices]}
    with OneCluster(config={"resources": rules}) as one:
        one.queue(2)
        limits = {"example.com/slice": "8", "example.com/free-nic": "1", GPU: "0"}
        assert one.add("train", template=template(limits)).assignment["resourceUsage"] == {GPU: "2"}


def test_a_manager_shares_the_fleet_by_weight():
    config = {"fairSharing": {"preemptionStrategies": ["LessThanOrEqualToFinalShare"]}}
    quotas, shared = {"heavy": 0, "light": 0, "lender": 3}, {"preemption": RECLAIMS}
    with Lab({"east": 3}, quotas, on_manager=shared, config=config) as fleet:

        def shares():
            queues = (fleet.manager.get(CLUSTER_QUEUE, name) for name in ("heavy", "light"))
            return [dig(queue, "status", "fairSharing", "weightedShare") for queue in queues]

        merge(fleet.manager, CLUSTER_QUEUE, "heavy", fairSharing={"weight": 2})
        light = [fleet.add(f"light-{number}", queue="light") for number in range(3)]
        assert shares() == [0, 1000]
        heavy = [fleet.send(f"heavy-{number}", queue="heavy") for number in range(3)]
        fleet.settle()
        assert shares() == [334, 334]
        assert [job.runs_on for job in heavy].count(["east"]) == 2
        assert sum(job.evictions for job in light + heavy) == 2
        reasons = [job.state("Preempted").reason for job in light if job.holds("Preempted")]
        assert reasons == ["InCohortFairSharing"] * 2


def test_a_finished_workload_is_deleted_and_its_job_stays():
    config = {"objectRetentionPolicies": {"workloads": {"afterFinished": "2m"}}}
    with Lab({"east": 1}, config=config) as fleet:
        job = fleet.add("train")
        job.complete()
        fleet.advance(110)
        assert job.workload()
        fleet.advance(15)
        assert (fleet.manager.list(WORKLOAD), job.status("succeeded")) == ([], 1)


def test_pods_that_are_not_ready_block_others_back_off_and_end_their_job():
    config = {
        "waitForPodsReady": {
            "timeout": "1m",
            "recoveryTimeout": "10s",
            "blockAdmission": True,
            "requeuingStrategy": {"backoffLimitCount": 1, "backoffBaseSeconds": 600},
        },
        "objectRetentionPolicies": {"workloads": {"afterDeactivatedByKueue": "10s"}},
    }
    with OneCluster(config=config) as one:
        kubelets, never = one.east.kubelets, lambda _: 10**6
        one.queue()
        kubelets.seconds_to_start = never
        stuck, job = one.add("stuck"), one.add("train")
        assert stuck.state("PodsReady")[:2] == (False, "WaitForStart")
        assert "to be in PodsReady condition" in job.why
        kubelets.seconds_to_start = lambda _: 0.05
        assert one.wait_until(lambda: job.holds("PodsReady"), within=60) > 45
        assert stuck.state("Evicted")[:2] == (True, "PodsReadyTimeout")
        assert stuck.workload()["status"]["requeueState"]["count"] == 1

        # Its one retry is used up, and the pod that replaces its own never starts.
        job.edit_status(lambda status: status.update(requeueState={"count": 1}))
        kubelets.seconds_to_start = never
        one.east.delete(POD, key_of(one.east.pods("train")[0]))
        assert one.wait_until(lambda: job.job() is None, within=30) > 15
        states = (each for each in one.east.history(WORKLOAD) if key_of(each) == job.workload_key)
        reasons = {c["reason"] for each in states for c in dig(each, "status", "conditions") or ()}
        assert {"WaitForRecovery", "DeactivatedDueToRequeuingLimitExceeded"} <= reasons
