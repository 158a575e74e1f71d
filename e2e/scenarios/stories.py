"""Scenarios that disturb no link and no process, and so can run side by side."""

import re

from e2e.placement.stories import PREEMPTS, run_on, urgent
from e2e.scenarios.conftest import GC_INTERVAL
from e2e.scenarios.rewriting import IMAGE, images_rewritten
from e2e.scenarios.watching import created_on_workers, preferring
from e2e.support import manifests
from e2e.support.manifests import GPU, JOB, container
from e2e.support.waiting import consistently, eventually
from fleetqueue.api import conditions
from fleetqueue.api.objects import dig, key_of
from fleetqueue.api.resources import CLUSTER_QUEUE, POD, WORKLOAD

STORIES = []


def story(function):
    STORIES.append(function)
    return function


def one_at_a_time(pod_events, *names):
    """Whether, in one cluster's history of pods, no two of these jobs ever had a live one."""
    live = {}
    for event, pod in pod_events:
        live[key_of(pod)] = pod["metadata"]["labels"]["batch.kubernetes.io/job-name"]
        if event == "DELETED" or pod["status"]["phase"] in ("Succeeded", "Failed"):
            del live[key_of(pod)]
        if len(set(live.values()) & set(names)) > 1:
            return False
    return True


@story
def a_job_with_a_flavors_selector_is_evicted_moves_and_completes(team, east, west, lab):
    selector = {"kubernetes.io/os": "linux"}
    for cluster in (team.manager, *team.workers):
        team.flavor(cluster, nodeLabels=selector)
    team.fleet(8, 0, 0)
    job = team.submit("train").runs(east)
    assert job.job(east)["spec"]["template"]["spec"]["nodeSelector"] == selector
    job.set_active(False)
    eventually(lambda: (job.holds("QuotaReserved"), job.places()), (False, []))
    team.set_gpus(east, 0)
    team.set_gpus(west, 8)
    job.set_active(True)
    assert job.runs(west).job(west)["spec"]["template"]["spec"]["nodeSelector"] == selector
    job.succeed(west)
    job.completes()


@story
def a_job_deleted_on_its_worker_is_placed_again_and_completes(team, east, west, lab):
    team.fleet(8, 0, 0)
    job = team.submit("train", backoffLimit=0).runs(east)
    first = job.uid(east)
    east.delete(JOB, job.key)
    eventually(lambda: job.uid(east) not in (None, first))
    eventually(
        lambda: [p["metadata"]["ownerReferences"][0]["uid"] for p in job.pods(east)],
        [job.uid(east)],
    )
    assert not job.holds("Finished") and not conditions.is_true(job.job(), "Failed")
    job.succeed(east)
    job.completes()


@story
def a_job_runs_on_a_worker_that_rewrites_its_image(team, east, west, lab):
    def image_of(job):
        return job["spec"]["template"]["spec"]["containers"][0]["image"]

    team.fleet(8, 0, 0)
    trial = JOB.new(team.key("trial"), spec=manifests.job_spec())
    with images_rewritten(team, east), created_on_workers(team) as created:
        eventually(lambda: image_of(east.create(JOB, trial, dryRun="All")), IMAGE)
        job = team.submit("train").runs(east)
        team.set_gpus(west, 8)
        consistently(lambda: image_of(job.job(east)), IMAGE, 2 * GC_INTERVAL)
        job.succeed(east)
        job.completes()
        assert created() == [job.key]


@story
def other_peoples_jobs_of_the_same_name_are_named_and_never_touched(team, east, west, lab):
    team.fleet(8, 8, 0)
    foreign = [team.submit("train", on=w, queue=None, gpus=0).runs() for w in (east, west)]
    with team.manager.history(JOB, team.name) as at_home:
        job = team.submit("train")
        eventually(lambda: "already exists there and is not ours" in job.why())
        team.manager.delete(JOB, job.key)
        eventually(lambda: [job.workload(c) for c in (team.manager, east, west)], [None] * 3)
    assert not any(obj["status"].get("active") or obj["status"].get("ready") for _, obj in at_home)
    consistently(
        lambda: [
            (each.uid(each.home), each.job()["spec"], each.status("ready")) for each in foreign
        ],
        [(each.created["metadata"]["uid"], each.created["spec"], 1) for each in foreign],
        2 * GC_INTERVAL,
    )


@story
def a_job_whose_name_is_taken_on_its_first_choice_runs_on_the_next(team, east, west, lab):
    team.fleet(8, 8, 0)
    team.submit("train", on=east, queue=None, gpus=0).runs()
    job = team.submit("train", annotations=preferring(east)).runs(west)
    eventually(lambda: (job.workload(east), team.reserved(east)), (None, {GPU: "0"}))


@story
def a_job_too_large_for_every_worker_runs_on_one_that_is_added(team, east, west, lab):
    team.fleet(8, 8, 16)
    team.use_workers(east, west)
    other = run_on(team, east, "other")
    uid = other.uid(east)
    job = team.submit("train", pods=3, gpus=4)
    eventually(lambda: job.why().startswith("0/2 workers fit"))
    team.use_workers(east, west, lab)
    job.runs(lab)
    assert (job.evictions(), other.evictions(), other.uid(east)) == (0, 0, uid)


@story
def a_job_preempted_by_a_workers_own_waits_and_then_runs_elsewhere(team, east, west, lab):
    team.fleet(1, 1, 0, on_workers=PREEMPTS)
    filler = team.submit("filler", on=west).runs()
    job = team.submit("train", stops_in=2, backoffLimit=0).runs(east)
    team.submit("local", on=east, labels=team.priority(east, 9))
    eventually(lambda: (job.holds("Admitted"), job.status("active")), (False, None))
    assert job.running_pods(east) == []
    west.delete(JOB, filler.key)
    assert job.runs(west).places() == [west]


@story
def an_urgent_job_starts_after_its_one_victim_has_stopped(team, east, west, lab):
    team.fleet(1, 1, 0, quota=2, **PREEMPTS)
    low = {w: run_on(team, w, f"low-{w.name}", stops_in=2, backoffLimit=0) for w in (east, west)}
    with east.history(POD, team.name) as on_east, west.history(POD, team.name) as on_west:
        job = urgent(team).runs()
    [(worker, victim)] = [(w, each) for w, each in low.items() if each.evictions()]
    assert job.winner() == worker.name
    assert one_at_a_time(on_east if worker is east else on_west, "urgent", f"low-{worker.name}")
    job.succeed(worker)
    assert victim.runs(worker).evictions() == 1


@story
def nothing_is_sent_or_preempted_while_another_check_is_pending(team, east, west, lab):
    check = team.outside_check(team.manager)
    team.fleet(1, 0, 0, checks=[check], on_workers=PREEMPTS)
    local = team.submit("local", on=east).runs()
    with created_on_workers(team, WORKLOAD) as created:
        job = urgent(team)
        eventually(lambda: job.holds("QuotaReserved"))
        consistently(lambda: (job.workload_key in created(), local.evictions()), (False, 0), 3)
    job.answer(check, state="Ready")
    job.runs(east)
    assert local.holds("Preempted")


@story
def reclaimed_quota_is_kept_for_its_owner_until_the_slowest_victim_stops(team, east, west, lab):
    home = team.manager
    team.fleet(16, 0, 0, quota=8, cohortName=team.name, preemption={"reclaimWithinCohort": "Any"})
    strategy = manifests.checks(team.name)
    team.queue(home, 0, "y", cohortName=team.name, admissionChecksStrategy=strategy)
    team.queue(east, 16, "y")
    quick, slow = (
        run_on(team, east, name, 100, queue="y", gpus=4, stops_in=seconds)
        for name, seconds in (("quick", 0), ("slow", 5))
    )
    with home.history(WORKLOAD, team.name) as changes:
        owner = urgent(team, "owner", 1, gpus=8)
        eventually(lambda: quick.holds("QuotaReserved"), False)
        since = len(changes)
        late = urgent(team, "late", queue="y")
        assert slow.holds("QuotaReserved")
        owner.runs(east)
    assert slow.running_pods(east) == []
    reserved = [key_of(w) for _, w in changes[since:] if conditions.is_true(w, "QuotaReserved")]
    assert late.workload_key not in reserved
    assert (quick.evictions(), slow.evictions(), quick.holds("QuotaReserved")) == (1, 1, False)


@story
def totals_past_64_bits_exceed_the_quota_and_disturb_nobody(team, east, west, lab):
    def asking(*names, **requests):
        return {"containers": [container(n, resources={"requests": requests}) for n in names]}

    team.fleet(8, 0, 0)
    for cluster in (team.manager, east):
        groups = [manifests.resource_group({team.name: {"cpu": 8, "memory": "1Ti", GPU: 8}})]
        cluster.patch(CLUSTER_QUEUE, team.cluster_queue(), {"spec": {"resourceGroups": groups}})
    with team.manager.history(CLUSTER_QUEUE, "") as queues:
        huge = [
            team.submit("bytes", pod=asking("a", "b", memory="5E")),
            team.submit("cores", pod=asking("a", cpu=str(2**63 - 1))),
            team.submit("pods", pod=asking("a", memory="1P"), pods=100_000),
        ]
        for job in huge:
            eventually(lambda job=job: re.search(f"{east.name} needs [^;]* in all", job.why()))
        team.submit("ordinary", seconds=0).completes()
    assert [(job.holds("QuotaReserved"), job.places()) for job in huge] == [(False, [])] * 3
    totals = {
        each["total"]
        for _, queue in queues
        for flavor in dig(queue, "status", "flavorsReservation") or ()
        for each in flavor["resources"]
        if key_of(queue) == team.cluster_queue()
    }
    assert {"0"} <= totals <= {"0", "1"}
