"""Jobs that are admitted, and whose pods then do not start."""

import pytest

from fleetqueue.api import names
from fleetqueue.api.objects import annotations_of, key_of
from fleetqueue.api.resources import EVENT, NODE_SUMMARY, PERSISTENT_VOLUME_CLAIM, POD, WORKLOAD
from tests.scenarios.gpu_lab import GpuLab
from tests.scenarios.lab import PREEMPTS, Lab, preferring, template
from tests.simulation import manifests, obstacles
from tests.table import table

pytestmark = pytest.mark.usefixtures("patient_watches")

TWO = {"east": 4, "west": 4}
OBSTACLES = {
    "refused pods": (obstacles.refuse_pods, "FailedCreate", 'serviceaccount "trainer"'),
    "half a gang refused": (lambda c: obstacles.refuse_pods(c, 1), "FailedCreate", "forbidden"),
    "a missing image": (obstacles.lack_image, "ErrImagePull", "no such image"),
    "a missing Secret": (obstacles.lack_secret, "CreateContainerConfigError", 'secret "wandb"'),
    "a missing ConfigMap": (obstacles.fail_to_mount, "FailedMount", 'configmap "script"'),
}
NO_TIMEOUT = {"featureGates": {"DisableWaitForPodsReady": True}}


def is_ready_on(job, worker):
    return job.runs_on == [worker] and job.status("ready") == job.job()["spec"]["parallelism"]


def tried(lab):
    return [worker for worker, _ in lab.created()]


def requests_for(link, *resources):
    """Collects the requests for these kinds from now on."""
    found = []

    def note(request):
        if link.cluster.routes.target(request.path).resource in resources:
            found.append(request.method)

    link.fault = note
    return found


@table("obstruct, reason, words", OBSTACLES)
def test_the_cause_is_told_in_seconds_and_the_job_moves_in_a_minute(obstruct, reason, words):
    with Lab(TWO) as lab:
        obstruct(lab["east"])
        job = lab.send("train", pods=2, annotations=preferring("east"))
        lab.wait_until(lambda: job.holds("PodsPending"), within=6)
        state = job.state("PodsPending")
        assert state.reason == reason
        assert state.message.startswith('On worker "east": ')
        assert words in state.message
        lab.wait_until(lambda: is_ready_on(job, "west"), within=45)
        lab.settle()
        assert job.state("PodsPending") is None
        assert job.places == ["west"]
        assert lab.manager.events("train").count(reason) == 1
        assert names.FAILED_ON_ANNOTATION not in annotations_of(job.workload("west"))
        job.complete()


@pytest.mark.parametrize("dispatcher", [names.BEST_FIT, names.ALL_AT_ONCE, names.INCREMENTAL])
def test_it_waits_for_a_busy_worker_rather_than_go_back_even_after_a_restart(dispatcher):
    with Lab(TWO, config={"multiKueue": {"dispatcherName": dispatcher}}) as lab:
        other = lab.add("other", gpus=4, annotations=manifests.pinned_to("west"))
        obstacles.lack_image(lab["east"])
        job = lab.send("train")
        lab.wait_until(lambda: job.evictions, within=45)
        lab.manager.kill_operator()  # before it has recorded the worker
        lab.manager.start_operator()
        lab.advance(200)
        assert job.runs_on == []
        assert "could not start it (ErrImagePull)" in job.why + job.check()["message"]
        other.complete()
        lab.wait_until(lambda: is_ready_on(job, "west"), within=10)
        assert tried(lab).count("east") == 1


@pytest.mark.parametrize("dispatcher", [names.BEST_FIT, names.ALL_AT_ONCE])
def test_it_goes_back_in_the_end_if_no_other_worker_takes_it(dispatcher):
    with Lab(TWO, config={"multiKueue": {"dispatcherName": dispatcher}}) as lab:
        lab.add("other", gpus=4, annotations=manifests.pinned_to("west"))
        obstacles.refuse_pods(lab["east"])
        job = lab.send("train")
        lab.wait_until(lambda: job.evictions, within=45)
        obstacles.mend(lab["east"])
        assert lab.wait_until(lambda: is_ready_on(job, "east"), within=320, step=1) > 290


ALONE = {
    "the only worker": ({"east": 4}, {}),
    "the only one that it selects": (TWO, {"annotations": manifests.pinned_to("east")}),
    "the only one that is large enough": ({"east": 4, "west": 1}, {"gpus": 2}),
    "a single cluster": ({"east": 4}, {"on": "east"}),
}


@table("workers, options", ALONE)
def test_with_nowhere_to_go_it_stays_says_why_and_starts_when_mended(workers, options):
    with Lab(workers) as lab:
        obstacles.lack_image(lab["east"])
        job = lab.send("train", **options)
        lab.advance(10)
        version = job.workload()["metadata"]["resourceVersion"]
        lab.advance(600)
        assert job.state("PodsPending").reason == "ErrImagePull"
        assert job.workload()["metadata"]["resourceVersion"] == version
        obstacles.mend(lab["east"])
        lab.wait_until(lambda: is_ready_on(job, "east") and not job.state("PodsPending"), within=3)
        assert job.evictions == 0


@pytest.mark.parametrize("mended", TWO)
def test_a_job_that_fails_everywhere_starts_wherever_it_is_mended(mended):
    with Lab(TWO) as lab:
        for worker in lab.workers:
            obstacles.refuse_pods(worker)
        job = lab.send("train", annotations=preferring("east"))
        lab.advance(240)
        assert tried(lab) == ["east", "west"]
        assert job.state("PodsPending").message.startswith('On worker "west"')
        obstacles.mend(lab[mended])
        lab.wait_until(lambda: is_ready_on(job, mended), within=150, step=1)


def test_a_worker_that_comes_back_is_tried_before_one_that_has_failed():
    with Lab(TWO | {"north": 4}) as lab:
        for name in TWO:
            obstacles.refuse_pods(lab[name])
        lab.link("north").cut()
        job = lab.send("train", annotations=preferring("east"))
        lab.wait_until(lambda: tried(lab) == ["east", "west"], within=60)
        lab.link("east").cut()
        lab.advance(400)
        for name in ("east", "north"):
            lab.link(name).mend()
        # Or their back-offs decide which is back first, and that one is the only choice.
        lab.manager.kill_operator()
        lab.manager.start_operator()
        lab.wait_until(lambda: is_ready_on(job, "north"), within=60)
        assert tried(lab) == ["east", "west", "north"]


def test_a_job_that_never_starts_is_moved_ever_less_often_until_its_pods_time_out():
    with Lab(TWO) as lab:
        for worker in lab.workers:
            obstacles.refuse_pods(worker)
        job = lab.send("train")
        lab.wait_until(lambda: "PodsReady" in job.why, within=4200, step=10)
        assert job.evictions == 5
        lab.settle()
        assert names.FAILED_ON_ANNOTATION not in annotations_of(job.workload())


def test_a_cause_that_passes_quickly_moves_nothing():
    with Lab(TWO) as lab:
        obstacles.fail_to_mount(lab["east"])
        job = lab.send("train", annotations=preferring("east"))
        lab.advance(25)
        obstacles.mend(lab["east"])
        lab.advance(60)
        assert is_ready_on(job, "east")
        assert job.evictions == 0


def test_a_slow_pull_is_no_failure_and_costs_a_write_only_after_a_minute():
    with Lab(TWO) as lab:
        obstacles.pull_slowly(lab["east"])
        job = lab.send("train", annotations=preferring("east"))
        lab.advance(55)
        assert job.state("PodsPending") is None
        lab.advance(600)
        assert job.state("PodsPending").message.endswith("is starting: Pulling image")
        assert (job.evictions, set(lab.manager.events("train"))) == (0, {"Admitted", "Started"})


@pytest.mark.parametrize("config", [{}, NO_TIMEOUT])
@pytest.mark.parametrize("restarts", [False, True])
def test_a_job_that_has_been_running_is_not_moved(config, restarts):
    with Lab(TWO, config=config) as lab:
        job = lab.run("train", "east", pods=2)
        if restarts:
            lab.manager.kill_operator()
            lab.advance(200)
        obstacles.lack_image(lab["east"])
        for pod in lab["east"].pods("train"):
            lab["east"].delete(POD, key_of(pod))
        lab.advance(1)
        lab.manager.start_operator()
        lab.advance(300)
        assert job.state("PodsPending").reason == "ErrImagePull"
        assert job.evictions == 0


def test_a_job_is_not_moved_once_one_of_its_pods_has_succeeded():
    with Lab(TWO) as lab:
        obstacles.refuse_pods(lab["east"], beyond=1)
        job = lab.send("train", pods=3, annotations=preferring("east"))
        lab.advance(10)
        lab.end_pods("train")
        lab.advance(100)
        assert (job.state("PodsPending").reason, job.evictions) == ("FailedCreate", 0)


def test_a_job_whose_only_pod_is_slow_to_be_replaced_is_not_called_running():
    with Lab({"east": 4}) as lab:
        job = lab.add("train")
        obstacles.pull_slowly(lab["east"])
        lab["east"].delete(POD, key_of(lab["east"].pods()[0]))
        lab.advance(100)
        status = lab.runs()["train"]["status"]
        assert (status["state"], job.evictions) == ("Starting", 0)
        assert status["reason"].endswith("Pulling image")


def test_a_sweep_whose_later_pods_cannot_start_does_not_keep_its_quota_for_ever():
    with Lab({"east": 4}) as lab:
        job = lab.add("sweep", completions=3)
        obstacles.pull_slowly(lab["east"])
        lab.end_pods("sweep")
        lab.advance(1900)  # which does not count
        obstacles.lack_image(lab["east"])
        lab.advance(1750)
        assert (job.state("PodsPending").reason, job.evictions) == ("ErrImagePull", 0)
        lab.wait_until(lambda: "PodsReady timeout" in job.why, within=120, step=1)


def test_a_job_that_fails_on_two_workers_preempts_on_no_third():
    workers = dict.fromkeys(("east", "west", "north", "south"), 4)
    with Lab(workers, on_manager=PREEMPTS, on_workers=PREEMPTS) as lab:
        others = [lab.add(n, gpus=4, annotations=manifests.pinned_to(n)) for n in workers]
        for worker in lab.workers:
            obstacles.lack_image(worker, of="typo")
        job = lab.send("typo", gpus=4, priority="high")
        lab.advance(240)
        spared = [other for other in others if not other.evictions]
        assert len(spared) == 2
        assert "nobody is evicted" in job.why
        lab.end_pods(spared[0].name)
        lab.wait_until(lambda: job.runs_on == [spared[0].name], within=5)


def test_a_job_is_not_moved_on_what_was_read_before_an_outage():
    with Lab(TWO) as lab:
        obstacles.lack_image(lab["east"])
        job = lab.send("train", annotations=preferring("east"))
        lab.advance(30)
        lab.link("east").cut()
        obstacles.mend(lab["east"])
        lab.advance(100)
        lab.link("east").mend()
        lab.advance(60)
        assert is_ready_on(job, "east")
        assert (job.state("PodsPending"), job.evictions) == (None, 0)


def test_a_job_that_starts_normally_costs_no_read():
    with Lab(TWO) as lab:
        links = lab.link("east"), lab["east"].link_to("east")
        sent = [requests_for(link, POD, EVENT, PERSISTENT_VOLUME_CLAIM) for link in links]
        job = lab.run("train", "east", pods=2)
        lab.advance(60)
        job.complete()
        assert sent == [[], []]
        assert "PodsPending" not in str(lab.manager.history(WORKLOAD))


def test_a_job_that_stays_stuck_is_read_ever_less_often():
    with Lab({"east": 4}) as lab:
        obstacles.lack_image(lab["east"])
        reads = requests_for(lab.link("east"), POD)
        lab.send("train")
        lab.advance(600)
        assert 10 < len(reads) < 30


def test_without_the_right_to_events_what_pods_show_still_counts():
    with Lab(TWO) as lab:
        lab.link("east").forbidden = {EVENT, PERSISTENT_VOLUME_CLAIM}
        obstacles.refuse_pods(lab["east"])
        job = lab.send("train", annotations=preferring("east"))
        lab.advance(60)
        assert "fleetqueue doctor" in job.state("PodsPending").message
        obstacles.mend(lab["east"])
        obstacles.lack_secret(lab["east"])
        lab.wait_until(lambda: is_ready_on(job, "west"), within=70)


def test_a_missing_claim_is_told_apart_from_a_lack_of_nodes():
    with Lab(TWO) as lab:
        lab["east"].add_nodes("small", gpus=1)  # less than its quota, so it may grow
        obstacles.leave_unschedulable(lab["east"])
        volume = {"name": "data", "persistentVolumeClaim": {"claimName": "imagenet"}}
        job = lab.send("train", annotations=preferring("east"), template=template(volumes=[volume]))
        lab.wait_until(lambda: job.holds("PodsPending"), within=6)
        assert job.state("PodsPending").reason == "VolumeClaimNotFound"
        lab.wait_until(lambda: is_ready_on(job, "west"), within=45)


def test_a_pod_keeps_its_own_volume_while_that_is_being_provisioned():
    with Lab(TWO) as lab:
        east = lab["east"]
        east.add_nodes("big", gpus=4)
        obstacles.leave_unschedulable(east)
        volumes = [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": {}}}}]
        job = lab.send("train", annotations=preferring("east"), template=template(volumes=volumes))
        lab.wait_until(east.pods, within=5)
        metadata = {"annotations": {"volume.kubernetes.io/storage-provisioner": "csi"}}
        key = f"{key_of(east.pods()[0])}-scratch"
        east.create(PERSISTENT_VOLUME_CLAIM.new(key, metadata=metadata, spec={}))
        lab.advance(200)
        assert (job.state("PodsPending").reason, job.evictions) == ("WaitingForVolume", 0)


def leave_half_unschedulable(cluster):
    def objects_to(pod):
        is_second = any(other["spec"].get("nodeName") for other in cluster.pods())
        return "volume node affinity conflict" if is_second else None

    cluster.scheduler.objects_to = objects_to


@pytest.mark.parametrize("on", ["east", "hub"])
def test_on_a_fixed_pool_half_a_gang_is_evicted_whole_and_tried_ever_less_often(on):
    with Lab({"east": 4}) as lab:
        east = lab["east"]
        east.add_nodes("big", gpus=4)
        leave_half_unschedulable(east)
        job = lab.send("train", on=on, pods=2)
        lab.wait_until(lambda: job.holds("PodsPending"), within=8)
        assert job.state("PodsPending").message.endswith("no node: volume node affinity conflict")
        assert job.status("ready") == 1
        pauses = []
        for _ in range(4):
            lab.wait_until(lambda: not east.pods() and not job.holds("QuotaReserved"), within=45)
            assert "volume node affinity conflict" in job.why
            pauses.append(lab.wait_until(east.pods, within=130, step=0.5))
        assert pauses == pytest.approx([15, 30, 60, 120], abs=3)
        assert job.workload()["status"]["requeueState"]["count"] == 0
        obstacles.mend(east)
        lab.wait_until(lambda: is_ready_on(job, "east"), within=3)


def test_a_job_that_no_fixed_pool_schedules_tries_each_and_then_waits_without_quota():
    with Lab(TWO) as lab:
        for worker in lab.workers:
            worker.add_nodes(f"{worker.name}-big", gpus=4)
            obstacles.leave_unschedulable(worker)
        job = lab.send("train", annotations=preferring("east"))
        lab.advance(85)
        assert tried(lab) == ["east", "west"]
        assert (job.places, lab.reserved()) == ([], 0)
        obstacles.mend(lab["west"])
        lab.wait_until(lambda: is_ready_on(job, "west"), within=70)


def test_pods_that_wait_for_an_autoscaler_stay():
    with Lab(TWO) as lab:
        lab["east"].add_nodes("small", gpus=1)
        job = lab.send("train", gpus=2, annotations=preferring("east"))
        lab.advance(600)
        assert (job.state("PodsPending").reason, job.evictions) == ("Unschedulable", 0)
        lab["east"].add_nodes("new", gpus=2)
        lab.wait_until(lambda: is_ready_on(job, "east"), within=3)


def test_a_job_moves_once_the_autoscaler_says_that_it_will_add_no_node():
    with Lab(TWO) as lab:
        lab["east"].add_nodes("small", gpus=1)
        job = lab.send("train", gpus=2, annotations=preferring("east"))
        lab.advance(10)
        [pod] = lab["east"].pods()
        obstacles.record(lab["east"], pod, "NotTriggerScaleUp", "max size reached", "Normal")
        lab.wait_until(lambda: "max size reached" in job.state("PodsPending").message, within=10)
        lab.wait_until(lambda: is_ready_on(job, "west"), within=45)


@pytest.mark.parametrize("scales_up, ends_on", [(True, "east"), (False, "west")])
def test_where_nodes_are_unknown_only_an_autoscalers_event_keeps_the_job(scales_up, ends_on):
    with Lab(TWO) as lab:
        lab.manager.kill_operator()
        lab.link("east").forbidden = {NODE_SUMMARY}
        lab.manager.start_operator()
        lab["east"].add_nodes("small", gpus=1)
        lab.settle()
        job = lab.send("train", gpus=2, annotations=preferring("east"))
        lab.advance(20)
        for pod in lab["east"].pods() if scales_up else ():
            obstacles.record(lab["east"], pod, "TriggeredScaleUp", "0->1", "Normal")
        lab.advance(100)
        assert (tried(lab)[0], job.runs_on) == ("east", [ends_on])


@pytest.mark.parametrize("team, ends_on", [("speech", "east"), ("vision", "west")])
def test_it_moves_to_another_gpu_type_only_if_its_team_may_use_that(team, ends_on):
    with GpuLab({"east": {"a100": 1}, "west": {"h100": 1}}) as lab:
        obstacles.lack_image(lab["east"])
        job = lab.send("train", queue=team)
        lab.advance(60)
        assert (tried(lab)[0], job.runs_on) == ("east", [ends_on])
