"""The quota model, one feature a story. They run at once, so few of them need a GPU of a node."""

from pathlib import Path

import yaml

from e2e.support import manifests
from e2e.support.manifests import GPU, JOB, QUEUE_LABEL, UNTIL_ENDED, container
from e2e.support.team import Submitted, settled
from e2e.support.waiting import eventually
from fleetqueue.api import conditions, resources
from fleetqueue.api.objects import dig, key_of
from fleetqueue.api.resources import CLUSTER_QUEUE, COHORT, LOCAL_QUEUE, NAMESPACE, WORKLOAD

EXAMPLE = Path(__file__).parents[3] / "examples/team-quotas.yaml"
MIN_PODS = "kueue.x-k8s.io/job-min-parallelism"
NO_ROOM = "insufficient unused quota"
TOO_LARGE = "request > maximum capacity"
RECLAIMS = {"reclaimWithinCohort": "Any"}
TINY = {"containers": [container(command=UNTIL_ENDED, resources={"requests": {"cpu": "1m"}})]}
"""A pod of which any number fit on a node."""

PLAIN, CONFIGURED = [], []
MANAGER_CONFIG = {
    "fairSharing": {"preemptionStrategies": ["LessThanOrEqualToFinalShare"]},
    "multiKueue": {"workerLostTimeout": "5s"},
    "resources": {
        "excludeResourcePrefixes": ["example.com/free"],
        "transformations": [
            {"input": "example.com/slice", "strategy": "Replace", "outputs": {GPU: "250m"}}
        ],
    },
    "objectRetentionPolicies": {"workloads": {"afterFinished": "1s"}},
}
WEST_CONFIG = {
    "waitForPodsReady": {
        "timeout": "10s",
        "recoveryTimeout": "1s",
        "blockAdmission": True,
        "requeuingStrategy": {"backoffLimitCount": 1},
    },
    "objectRetentionPolicies": {"workloads": {"afterDeactivatedByKueue": "1s"}},
}


def story(stories):
    return lambda function: stories.append(function) or function


def admitted(job):
    eventually(lambda: job.holds("Admitted"))
    return job


def waits(job, why):
    eventually(lambda: why in job.why())
    return job


def preempted(job, reason):
    eventually(lambda: job.holds("Preempted"))
    assert job.state("Preempted").reason == reason


def observed(queue):
    return dig(conditions.find(queue, "Active"), "observedGeneration")


def assignment(job):
    return admitted(job).workload()["status"]["admission"]["podSetAssignments"][0]


def submit(team, name, on, gpus=1, **options):
    """A job that is charged for GPUs and makes no pod, so the node's own stay free."""
    return team.submit(name, on, gpus=gpus, managedBy="example.com/nobody", **options)


def cohort(team, cluster, name, parent=None, gpus=None):
    spec = {"parentName": parent and f"{team.name}-{parent}"}
    if gpus is not None:
        spec["resourceGroups"] = [manifests.resource_group({team.flavor(cluster): {GPU: gpus}})]
    return key_of(team.make(cluster, COHORT, COHORT.new(f"{team.name}-{name}", spec=spec)))


@story(PLAIN)
def the_example_shares_quota_within_the_limits_of_each_level(team, east, _):
    def job(namespace, name, gpus):
        spec = manifests.job_spec(gpus, managedBy="example.com/nobody")
        obj = JOB.new(f"{namespace}/{name}", metadata={"labels": {QUEUE_LABEL: "gpus"}}, spec=spec)
        made = Submitted(team, east, JOB, team.make(east, JOB, obj))
        selector = f"kueue.x-k8s.io/job-uid={made.created['metadata']['uid']}"
        [found] = eventually(lambda: east.list(WORKLOAD, namespace, labelSelector=selector))
        made._workload_key = key_of(found)
        return made

    assert east.kubectl("apply", "-f", str(EXAMPLE)).stderr == ""
    try:
        waits(job("serving", "past-its-limit", 5), f"{TOO_LARGE} (5 > 4)")
        everything = admitted(job("vision", "everything", 8))
        admitted(job("serving", "its-own", 2))
        preempted(everything, "InCohortReclamation")
        assert "Ready" in east.kubectl("get", "cohort", "research", "-o", "yaml").stdout
    finally:
        queues = [
            doc for doc in yaml.safe_load_all(EXAMPLE.read_text()) if doc["kind"] != "Namespace"
        ]
        east.kubectl("delete", "--wait=false", "-f", "-", stdin=yaml.dump_all(queues))


@story(PLAIN)
def a_cohort_keeps_what_it_does_not_lend_until_it_is_edited(team, east, _):
    lender = cohort(team, east, "lender", parent="root", gpus=4)
    group = manifests.resource_group({team.name: {GPU: 4}})
    group["flavors"][0]["resources"][0]["lendingLimit"] = 1
    east.patch(COHORT, lender, {"spec": {"resourceGroups": [group]}})
    team.queue(east, 0, cohortName=f"{team.name}-root")
    job = waits(submit(team, "train", east, 2), f"{TOO_LARGE} (2 > 1)")
    group["flavors"][0]["resources"][0]["lendingLimit"] = 2
    east.patch(COHORT, lender, {"spec": {"resourceGroups": [group]}})
    admitted(job)
    shown = (CLUSTER_QUEUE, team.cluster_queue())
    eventually(lambda: "'borrowed': '2'" in str(dig(east.get(*shown), "status", "flavorsUsage")))


@story(PLAIN)
def a_cycle_of_cohorts_is_named_and_stops_their_queues_until_it_is_mended(team, east, _):
    first, second = cohort(team, east, "a", parent="b"), cohort(team, east, "b", parent="a")
    eventually(lambda: dig(east.get(COHORT, first), "status", "conditions"))
    eventually(lambda: settled(east, COHORT, first).reason, "CohortCycle")
    team.queue(east, cohortName=first)
    job = waits(submit(team, "train", east), f"{first} -> {second} -> {first} form a cycle")
    east.patch(COHORT, second, {"spec": {"parentName": None}})
    admitted(job)


@story(PLAIN)
def a_job_preempts_in_its_queue_once_its_priority_is_raised(team, east, _):
    team.queue(east, 1, preemption={"withinClusterQueue": "LowerPriority"})
    low = admitted(submit(team, "low", east, labels=team.priority(east, 1)))
    job = waits(submit(team, "raised", east, labels=team.priority(east, 0)), NO_ROOM)
    east.patch(JOB, job.key, {"metadata": {"labels": team.priority(east, 2)}})
    admitted(job)
    preempted(low, "InClusterQueue")


@story(PLAIN)
def a_job_that_must_borrow_preempts_a_lower_borrower(team, east, _):
    policy = RECLAIMS | {"borrowWithinCohort": {"policy": "LowerPriority"}}
    pool = cohort(team, east, "pool", gpus=2)
    team.queue(east, 0, cohortName=pool, preemption=policy)
    team.queue(east, 0, "other", cohortName=pool)
    low = admitted(submit(team, "low", east, 2, queue="other"))
    admitted(submit(team, "high", east, labels=team.priority(east, 1)))
    preempted(low, "InCohortReclaimWhileBorrowing")


@story(PLAIN)
def fungibility_decides_between_preempting_and_the_next_flavor(team, east, _):
    fast, slow = team.flavor(east, "-fast"), team.flavor(east, "-slow")
    quotas = {fast: {GPU: 1}, slow: {GPU: 9}}
    team.queue(east, quotas=quotas, preemption={"withinClusterQueue": "LowerPriority"})
    low, high = admitted(submit(team, "low", east)), team.priority(east, 1)
    assert assignment(submit(team, "patient", east, labels=high))["flavors"] == {GPU: slow}
    hasty = {"flavorFungibility": {"whenCanPreempt": "MayStopSearch"}}
    east.patch(CLUSTER_QUEUE, team.cluster_queue(), {"spec": hasty})
    eventually(lambda: observed(east.get(CLUSTER_QUEUE, team.cluster_queue())), 2)
    assert assignment(submit(team, "hasty", east, labels=high))["flavors"] == {GPU: fast}
    assert assignment(low)["flavors"] == {GPU: slow}


@story(PLAIN)
def taints_and_affinity_rule_flavors_out_until_a_flavor_is_edited(team, east, _):
    spot = team.flavor(east, "-spot", nodeTaints=[{"key": "spot", "effect": "NoSchedule"}])
    far = team.flavor(east, "-far", nodeLabels={"zone": "far"})
    team.queue(east, quotas={spot: {GPU: 1}, far: {GPU: 1}})
    job = submit(team, "train", east, pod={"nodeSelector": {"zone": "near"}})
    waits(job, f"untolerated taint spot in flavor {spot}, flavor {far} doesn't match")
    east.patch(resources.RESOURCE_FLAVOR, spot, {"spec": {"nodeTaints": None}})
    assert assignment(job)["flavors"] == {GPU: spot}


@story(PLAIN)
def labelling_a_namespace_lets_its_jobs_in(team, east, _):
    team.queue(east, namespaceSelector={"matchLabels": {"paid": "yes"}})
    job = waits(submit(team, "train", east), "doesn't match ClusterQueue selector")
    east.patch(NAMESPACE, team.name, {"metadata": {"labels": {"paid": "yes"}}})
    admitted(job)


@story(PLAIN)
def a_stopped_queue_holds_or_drains_and_resumes(team, east, _):
    def stop(resource, key, policy):
        east.patch(resource, key, {"spec": {"stopPolicy": policy}})

    team.queue(east)
    first = admitted(submit(team, "first", east))
    stop(CLUSTER_QUEUE, team.cluster_queue(), "Hold")
    eventually(lambda: settled(east, CLUSTER_QUEUE, team.cluster_queue()).reason, "Stopped")
    second = waits(submit(team, "second", east), "is stopped")
    assert first.holds("Admitted")
    stop(LOCAL_QUEUE, team.key("q"), "HoldAndDrain")
    eventually(lambda: first.holds("QuotaReserved"), False)
    assert first.state("Evicted").reason == "LocalQueueStopped"
    stop(CLUSTER_QUEUE, team.cluster_queue(), "None")
    stop(LOCAL_QUEUE, team.key("q"), "None")
    admitted(first), admitted(second)


@story(PLAIN)
def a_check_applies_only_to_its_flavors(team, east, _):
    own, rented = team.flavor(east, "-own"), team.flavor(east, "-rented")
    check = team.outside_check(east)
    strategy = {"admissionChecks": [{"name": check, "onFlavors": [rented]}]}
    team.queue(east, quotas={own: {GPU: 1}, rented: {GPU: 1}}, admissionChecksStrategy=strategy)
    assert admitted(submit(team, "first", east)).check(check) == {}
    second = submit(team, "second", east)
    eventually(lambda: second.check(check).get("state"), "Pending")
    assert not second.holds("Admitted")
    second.answer(check, state="Ready")
    admitted(second)


@story(PLAIN)
def a_job_runs_with_as_many_pods_as_fit_and_is_whole_again_when_evicted(team, east, _):
    team.queue(east, quotas={team.flavor(east): {"cpu": "3m"}})
    job = team.submit("train", east, pods=5, pod=TINY, annotations={MIN_PODS: "2"})
    assert assignment(job)["count"] == 3
    eventually(lambda: job.status("ready"), 3)
    job.set_active(False)
    eventually(lambda: job.holds("QuotaReserved"), False)
    assert job.job()["spec"]["parallelism"] == 5


@story(PLAIN)
def the_quota_of_a_pod_that_is_done_goes_to_the_next_job(team, east, _):
    team.queue(east, quotas={team.flavor(east): {"cpu": "3m"}})
    job = team.submit("train", east, pods=3, pod=TINY)
    eventually(lambda: job.status("ready"), 3)
    following = waits(team.submit("next", east, pod=TINY), NO_ROOM)
    east.end_pod(key_of(job.pods()[0]), "Succeeded")
    following.runs()
    assert job.workload()["status"]["reclaimablePods"] == [{"name": "main", "count": 1}]
    assert job.holds("PodsReady"), "a pod that has succeeded is not waited for"


@story(PLAIN)
def what_is_not_supported_is_said_by_the_queue_and_the_workload(team, east, _):
    team.flavor(east, topologyName="racks")
    team.queue(east, admissionScope={"admissionMode": "UsageBasedAdmissionFairSharing"})
    claims = {"resourceClaims": [{"name": "gpu", "resourceClaimName": "mine"}]}
    job = admitted(submit(team, "train", east, pod=claims))
    assert "without effect here: quota for resourceClaims" in job.state("QuotaReserved").message
    said = settled(east, CLUSTER_QUEUE, team.cluster_queue()).message
    assert "admission fair sharing" in said and "topology-aware scheduling" in said


@story(CONFIGURED)
def a_manager_shares_the_fleet_by_weight(team, east, west):
    def share(queue):
        shown = team.manager.get(CLUSTER_QUEUE, team.cluster_queue(queue))
        return dig(shown, "status", "fairSharing", "weightedShare")

    pool = cohort(team, team.manager, "pool", gpus=3)
    shared = {"cohortName": pool, "preemption": RECLAIMS}
    team.fleet(3, 0, quota=0, fairSharing={"weight": 2}, **shared)
    team.queue(
        team.manager, 0, "light", admissionChecksStrategy=manifests.checks(team.name), **shared
    )
    feeder = LOCAL_QUEUE.new(team.key("light"), spec={"clusterQueue": team.cluster_queue()})
    team.make(east, LOCAL_QUEUE, feeder)
    light = [team.submit(f"light-{n}", queue="light") for n in range(3)]
    eventually(lambda: share("light"), 1000)
    heavy = [team.submit(f"heavy-{n}") for n in range(3)]
    eventually(lambda: (share("q"), share("light")), (334, 334))
    eventually(lambda: [job.winner() for job in heavy].count(east.name), 2)
    assert sum(job.evictions() for job in light + heavy) == 2
    reasons = [job.state("Preempted").reason for job in light if job.holds("Preempted")]
    assert reasons == ["InCohortFairSharing"] * 2


@story(CONFIGURED)
def resources_are_excluded_and_transformed(team, *_):
    team.queue(team.manager, 2)
    limits = {"example.com/slice": 8, "example.com/free-nic": 1}
    job = submit(team, "train", None, pod={"containers": [container(resources={"limits": limits})]})
    assert assignment(job)["resourceUsage"] == {GPU: "2"}


@story(CONFIGURED)
def a_finished_workload_is_deleted_and_its_job_stays(team, *_):
    team.fleet(1, 0)
    job = team.submit("train", seconds=1)
    assert job.workload_key
    eventually(job.workload, None)
    assert job.status("succeeded") == 1
    assert team.manager.list(WORKLOAD, team.name) == []


@story(CONFIGURED)
def pods_that_are_not_ready_block_others_back_off_and_end_their_job(team, _, west):
    team.queue(west)
    stuck = admitted(team.submit("stuck", west, pod={"nodeSelector": {"no": "node"}}))
    assert stuck.state("PodsReady")[:2] == (False, "WaitForStart")
    job = waits(team.submit("train", west), "to be in PodsReady condition")
    eventually(lambda: job.holds("PodsReady"))
    assert stuck.state("Evicted")[:2] == (True, "PodsReadyTimeout")
    assert stuck.workload()["status"]["requeueState"]["count"] == 1

    # Its one retry is used up, and its pod is lost and cannot be replaced.
    west.edit_status(WORKLOAD, job.workload_key, lambda s: s.update(requeueState={"count": 1}))
    limits = {"limits": [{"type": "Container", "max": {GPU: 0}}]}
    team.make(west, resources.LIMIT_RANGE, resources.LIMIT_RANGE.new(team.key("none"), spec=limits))
    with west.history(WORKLOAD, team.name) as events:
        west.delete(resources.POD, key_of(job.pods()[0]))
        eventually(job.job, None)
    reasons = {c["reason"] for _, each in events for c in each["status"]["conditions"]}
    assert {"WaitForRecovery", "DeactivatedDueToRequeuingLimitExceeded"} <= reasons
