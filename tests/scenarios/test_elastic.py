"""Elastic jobs. After every write, the pods that are past their gate must fit every quota."""

import itertools
import os
from contextlib import contextmanager, suppress

import pytest

from fleetqueue.api import conditions, names
from fleetqueue.api.objects import clone, key_of
from fleetqueue.api.resources import CLUSTER_QUEUE, POD, WORKLOAD
from fleetqueue.lifecycle.resizing import MAX_REPLACED
from fleetqueue.workload.info import reservation_of
from fleetqueue.workload.model import Workload
from tests.apiserver.errors import Refused
from tests.apiserver.kinds import JOB
from tests.scenarios.autoscaler import Autoscaler
from tests.scenarios.lab import OUTSIDE, PREEMPTS, Lab, checks, merge, preferring
from tests.scenarios.racks import Racks, east
from tests.simulation import elastic, manifests
from tests.simulation.elastic import running, slices
from tests.simulation.rules import SUBMISSION

pytestmark = pytest.mark.usefixtures("patient_watches")

REPLACED = "WorkloadSliceReplaced"
SEEDS = range(*map(int, os.environ.get("ELASTIC_SEEDS", "0-1").split("-")))
TWO_WORKERS = {"east": 8, "west": 8}
everywhere = pytest.mark.parametrize("on", ["east", "hub"], ids=["one cluster", "fleet"])


class Train:
    """An elastic job that runs on "east", and was submitted to `on`."""

    def __init__(self, lab, on, pods, annotations=None, **options):
        self.lab, self.on, self.east = lab, on, lab["east"]
        annotations = (preferring("east") if on == "hub" else {}) | (annotations or {})
        elastic.submit(lab, "train", pods, on=on, annotations=annotations, **options)
        lab.settle()
        self.first_pods = self.pods
        assert len(self.pods) == pods

    @property
    def pods(self):
        return running(self.east, "train")

    @property
    def slices(self):
        return slices(self.lab[self.on], "train")

    @property
    def run(self):
        feed = self.lab[self.on].operator.feed
        run = self.lab.runs(self.on)["train"]
        assert sum(key.startswith("ml/job-train-") for key in feed.runs.items) == 1
        return run

    @property
    def reason(self):
        return self.run["status"].get("reason", "")

    def scale(self, pods, **spec):
        elastic.scale(self.lab, "train", pods, on=self.on, **spec)
        self.lab.settle()

    def set_active(self, is_active):
        key = key_of(elastic.current(self.lab[self.on], "train"))
        merge(self.lab[self.on], WORKLOAD, key, active=is_active)
        self.lab.settle()

    def has_run_on(self, pods):
        return self.first_pods <= self.pods and len(self.pods) == pods


@contextmanager
def training(on, pods=2, *, workers=None, quota=99, job=None, **options):
    with Lab(workers or {"east": 8}, quota, **options) as lab:
        elastic.keep_pods_within_quota(lab)
        yield lab, Train(lab, on, pods, **job or {})


def other(lab, name, pods, on, **options):
    annotations = manifests.pinned_to("east") if on == "hub" else {}
    return lab.add(name, on=on, pods=pods, annotations=annotations, **options)


@everywhere
def test_a_job_grows_shrinks_and_finishes_without_being_stopped(on):
    with training(on) as (lab, train):
        attempt = train.run["status"]["timeline"][0]
        train.scale(8)  # which fits only because its first pods are not charged twice
        assert train.has_run_on(8)
        assert train.slices == [(2, REPLACED), (8, "Admitted")]
        assert (lab.reserved(on), lab.reserved("east")) == (8, 8)
        assert (train.run["status"]["state"], train.run["spec"]["pods"]) == ("Running", 8)
        assert train.run["status"]["timeline"][0] == attempt
        assert lab[on].metric("kueue_replaced_workload_slices_total") == 1

        train.scale(3)
        assert train.has_run_on(3)
        assert train.slices == [(2, REPLACED), (3, "Admitted")]
        assert (lab.reserved(on), lab.reserved("east")) == (3, 3)

        lab.end_pods("train", "Failed")
        for _ in range(3):
            lab.settle()
            lab.end_pods("train", "Failed") if lab.running_on("train") else None
        assert train.slices == [(2, REPLACED), (3, "Failed")]
        assert (train.run["status"]["state"], lab.reserved(on)) == ("Failed", 0)
        assert on == "east" or not (train.east.list(WORKLOAD) or train.east.list(JOB))


@pytest.mark.parametrize("dispatcher", [names.BEST_FIT, names.ALL_AT_ONCE])
def test_growth_waits_for_the_jobs_own_worker_though_another_is_free(dispatcher):
    config = {"multiKueue": {"dispatcherName": dispatcher}}
    job = {"annotations": manifests.pinned_to("east")} if dispatcher != names.BEST_FIT else {}
    with training("hub", workers=TWO_WORKERS, config=config, job=job) as (lab, train):
        blocker = other(lab, "blocker", 5, "east")
        train.scale(5)
        lab.advance(100)
        assert train.has_run_on(2)
        assert train.reason.startswith("It runs with 2 pod(s), and waits to grow to 5: ")
        assert "east" in train.reason and "nvidia.com/gpu" in train.reason
        assert not lab["west"].history(WORKLOAD)

        blocker.complete()
        assert train.has_run_on(5) and not train.reason


@everywhere
def test_growth_beyond_the_quota_leaves_the_job_running_past_the_pods_ready_timeout(on):
    config = {"waitForPodsReady": {"timeout": "60s"}}
    with training(on, quota=4, workers={"east": 4}, config=config) as (lab, train):
        train.scale(6)
        lab.advance(300)
        assert train.has_run_on(2)
        assert train.slices == [(2, "Admitted"), (6, "Pending")]
        assert train.run["status"]["state"] == "Running"
        assert "insufficient unused quota for nvidia.com/gpu" in train.reason

        train.scale(5)
        assert train.slices == [(2, "Admitted"), (5, "Pending")]
        train.scale(1)
        assert (train.slices, len(train.pods), train.reason) == ([(1, "Admitted")], 1, "")


def test_a_job_shrinks_while_its_growth_holds_quota_and_waits_on_the_worker():
    config = {"multiKueue": {"dispatcherName": names.ALL_AT_ONCE}}
    with training("hub", 1, workers={"east": 3}, config=config) as (lab, train):
        train.scale(3)
        train.scale(4)
        assert (train.slices[1:], lab.reserved()) == ([(3, "Admitted"), (4, "Reserved")], 4)
        train.scale(2)
        assert train.has_run_on(2)
        assert (train.slices[1:], lab.reserved()) == ([(2, "Admitted")], 2)


@everywhere
def test_the_quota_of_a_shrinking_job_is_free_only_when_its_pods_have_gone(on):
    with training(on, 8, quota=8) as (lab, _):
        waiting = lab.add("waiting", on=on, pods=4)
        lab._stops_in["train"] = 10
        elastic.scale(lab, "train", 4, on=on)
        lab.advance(8)
        assert (waiting.runs_on, lab.reserved(on)) == ([], 8)
        lab[on].kill_operator()
        lab[on].start_operator()
        lab.wait_until(lambda: waiting.runs_on, within=10)


@everywhere
def test_growth_preempts_a_lower_priority_but_never_its_own_job(on):
    rules = {"preemption": {"withinClusterQueue": "LowerOrNewerEqualPriority"}}
    options = {"on_manager": rules, "on_workers": rules, "job": {"priority": "mid"}}
    with training(on, quota=8, **options) as (lab, train):
        low = other(lab, "low", 4, on, priority="low")
        train.scale(7)
        assert train.has_run_on(7) and low.runs_on == []
        train.scale(9)
        assert train.has_run_on(7)


@everywhere
def test_preemption_stops_all_slices_and_the_job_returns_at_the_size_it_wants(on):
    options = {"on_manager": PREEMPTS, "on_workers": PREEMPTS}
    with training(on, quota=8, job={"priority": "low"}, **options) as (lab, train):
        train.scale(4)
        blocker = other(lab, "blocker", 4, on, priority="mid")
        train.scale(6)
        urgent = other(lab, "urgent", 4, on, priority="high")
        assert (train.pods, urgent.runs_on) == (set(), ["east"])
        assert train.slices == [(2, REPLACED), (6, "Pending")]

        urgent.complete()
        blocker.complete()
        assert len(train.pods) == 6
        train.scale(7)
        assert len(train.pods) == 7


@everywhere
def test_deleting_a_job_that_waits_to_grow_leaves_nothing(on):
    with training(on) as (lab, train):
        train.scale(4)
        train.scale(20)
        lab[on].delete(JOB, "ml/train")
        lab.settle()
        left = [c.list(kind) for c in lab.clusters.values() for kind in (WORKLOAD, JOB, POD)]
        assert not any(left)


def test_a_lost_workers_job_moves_with_the_size_it_wants_and_leaves_nothing_there():
    with training("hub", workers=TWO_WORKERS) as (lab, train):
        train.scale(4)
        lab.link("east").cut()
        lab.advance(60)
        train.scale(6)
        assert train.has_run_on(4) and "cannot be reached" in train.reason

        lab.evacuate("east")
        lab.advance(60)
        assert len(running(lab["west"], "train")) == 6
        lab.link("east").mend()
        lab.advance(120)
        assert not (train.east.list(WORKLOAD) or train.east.pods())


def test_a_worker_that_refuses_the_edit_is_named_and_asked_again():
    with training("hub") as (lab, train):
        link, authorize = lab.link("east"), lab.link("east")._authorize

        def forbid_edits(request):
            if request.method == "PUT" and "/jobs/" in request.path:
                raise Refused(403, "jobs is forbidden")

        link._authorize = forbid_edits
        train.scale(4)
        assert train.has_run_on(2) and "`fleetqueue join`" in train.reason
        link._authorize = authorize
        lab.advance(40)
        assert train.has_run_on(4) and not train.reason


def test_a_check_that_rejects_the_growth_leaves_the_job_running():
    def answer(state):
        [waiting] = (w for w in train.east.list(WORKLOAD) if not conditions.is_true(w, "Admitted"))
        edited = clone(waiting)
        edited["status"]["admissionChecks"][0] |= {"state": state, "message": "over budget"}
        train.east.server.update(WORKLOAD, edited, "/status")
        lab.settle()

    with training("east") as (lab, train):
        merge(train.east, CLUSTER_QUEUE, "gpus", **checks(OUTSIDE))
        train.scale(6)
        assert (train.slices[-1], lab.reserved("east")) == ((6, "Reserved"), 6)
        answer("Rejected")
        assert train.has_run_on(2) and "over budget" in train.reason
        assert lab.reserved("east") == 2

        train.scale(5)
        answer("Ready")
        assert train.has_run_on(5)


def test_a_growth_that_its_worker_rejects_gives_the_managers_quota_back():
    with training("hub") as (lab, train):
        autoscaler = Autoscaler(lab, "east", retryStrategy={"backoffLimitCount": 0})
        lab.advance(40)
        train.scale(4)
        autoscaler.say("Failed", "out of stock")
        lab.advance(100)
        assert train.has_run_on(2) and "out of stock" in train.reason
        assert (lab.reserved(), lab.reserved("east")) == (2, 2)

        train.scale(5)
        autoscaler.provide("n1")
        assert train.has_run_on(5)


@everywhere
def test_growing_does_not_restart_the_time_limit(on):
    with training(on, job={"labels": {names.MAX_EXECUTION_LABEL: "100"}}) as (lab, train):
        lab.advance(60)
        train.scale(4)
        lab.advance(50)
        assert (train.pods, train.run["status"]["state"]) == (set(), "Held")


@everywhere
def test_pods_that_have_succeeded_are_not_charged_again_by_a_resize(on):
    with training(on, 6, job={"completions": 6}) as (lab, train):
        lab.end_pods("train", count=4)
        lab.settle()
        for pods in (3, 8):
            train.scale(pods)
            assert (len(train.pods), lab.reserved(on), lab.reserved("east")) == (2, 2, 2)
        assert len(train.slices) == 1


def test_a_job_that_missed_the_webhook_is_elastic_too():
    with Lab({"east": 4}) as lab:
        labels = {names.QUEUE_LABEL: "team", SUBMISSION: "1"}
        marks = {names.ELASTIC_ANNOTATION: "true"}
        job = manifests.job("train", labels=labels, annotations=marks, completions=9, suspend=True)
        lab["east"].create(job)
        lab.settle()
        elastic.scale(lab, "train", 3, on="east")
        lab.settle()
        assert slices(lab["east"], "train") == [(1, REPLACED), (3, "Admitted")]
        assert len(running(lab["east"], "train")) == 3


def test_only_the_last_replaced_slices_are_kept():
    with training("east", 1, workers={"east": 20}) as (_, train):
        for pods in range(2, MAX_REPLACED + 4):
            train.scale(pods)
        assert len(train.slices) == MAX_REPLACED + 1 and train.has_run_on(MAX_REPLACED + 3)


@everywhere
def test_added_pods_are_pinned_beside_those_that_run(on):
    with Racks(east(a=2, b=2)) as lab:
        train = Train(lab, on, 3, gpus=8)
        train.scale(1)
        blocker = lab.train("blocker", 2, asks={})
        train.scale(3)
        assert len(train.pods) == 1 and "waits to grow" in train.reason

        blocker.complete()
        train.scale(4)
        pods = train.east.pods("train")
        assert len(train.pods) == 4 and train.pods & train.first_pods
        pinned = {pod["spec"]["nodeSelector"][names.HOSTNAME_LABEL] for pod in pods}
        assert pinned == {"a1", "a2", "b1", "b2"}


def test_growth_waits_for_nodes_though_there_is_quota():
    with Lab({"east": 16}) as lab:
        lab["east"].add_nodes("n1", "n2")
        spec = manifests.job("web", gpus=4)["spec"]["template"]["spec"] | {"nodeName": "n1"}
        lab["east"].create(POD.new("ml/web", spec=spec))
        train = Train(lab, "hub", 1, gpus=8)
        train.scale(2)
        assert train.has_run_on(1) and "node" in train.reason
        lab["east"].server.delete(POD, "ml/web", grace=0)
        lab.advance(30)
        assert train.has_run_on(2)


@pytest.mark.parametrize("pinned", [False, True], ids=["plain", "with a topology"])
def test_nodes_are_requested_for_the_added_pods_alone(pinned):
    lab = Racks(east(a=0)) if pinned else Lab({"east": 24})
    lab.set_gpus("east", 24)
    selector = [{"key": "batch", "valueFromProvisioningClassDetail": "Batch"}]
    autoscaler = Autoscaler(lab, "east", podSetUpdates={"nodeSelector": selector})

    def provide(batch, *nodes):
        assert autoscaler.request["spec"]["podSets"][0]["count"] == len(nodes)
        labels = {"gpu": "a", "rack": "a", "batch": batch}
        autoscaler.provide(*nodes, labels=labels, details={"Batch": batch})

    with lab:
        elastic.submit(lab, "train", 1, gpus=8)
        lab.settle()
        provide("first", "n1")
        before = running(lab["east"], "train")
        elastic.scale(lab, "train", 3)
        lab.advance(60)
        assert "autoscaler" in lab.runs()["train"]["status"]["reason"]
        provide("second", "n2", "n3")
        lab.settle()
        assert before < running(lab["east"], "train")
        placed = sorted(pod["spec"].get("nodeName") for pod in lab["east"].pods())
        assert placed == ["n1", "n2", "n3"]

        lab.set_gpus("east", 32)
        for pods in (4, 3):
            elastic.scale(lab, "train", pods)
            lab.settle()
        assert (len(autoscaler.created), len(autoscaler.requests), lab.reserved()) == (3, 1, 24)


def resize_among_faults(lab, train, disturb=lambda: None):
    """Operators crash after writes, and requests and replies are lost or late."""
    random, clusters = lab.random, (lab.manager, train.east)
    links = [lab.link("east"), *(cluster.link_to(cluster.name) for cluster in clusters)]

    def crash_sometimes(change):
        if change.author and change.resource in (WORKLOAD, JOB, POD) and random.random() < 0.08:
            lab.time.later(0, lab[change.author].kill_operator)
            lab.time.later(random.uniform(0.1, 3), lab[change.author].start_operator)

    for link in links:
        link.loss = 0.1
    for cluster in clusters:
        cluster.server.storage.listeners.append(crash_sometimes)
    for _ in range(12):
        lab._stops_in["train"] = random.choice([0.05, 3, 10])
        with suppress(Refused):  # by an operator that has just crashed
            elastic.scale(lab, "train", random.randint(2, 9), on=train.on)
            lab.advance(random.choice([0.02, 0.05, 0.1]))
            disturb()
        lab.advance(random.choice([0.05, 0.2, 1, 5, 20]))
    assert lab.faults
    for link in links:
        link.loss = 0
    for cluster in clusters:
        cluster.server.storage.listeners.remove(crash_sometimes)
    lab.advance(100)


def unreplaced(cluster):
    return [each for each in slices(cluster, "train") if each[1] != REPLACED]


@pytest.mark.parametrize("seed", SEEDS)
@everywhere
def test_no_crash_or_lost_request_stops_a_job_that_is_resized_at_random(on, seed):
    with training(on, quota=6, seed=seed) as (lab, train):
        if seed % 2:
            lab.send("rival", on=on, pods=2)
        resize_among_faults(lab, train)
        train.scale(4)
        lab.advance(100)
        assert train.has_run_on(4)
        assert unreplaced(lab[on]) == unreplaced(train.east) == [(4, "Admitted")]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_job_that_is_preempted_while_it_is_resized_leaves_no_quota_behind(seed):
    on = "hub"
    options = {"on_manager": PREEMPTS, "on_workers": PREEMPTS}
    with training(on, quota=8, seed=seed, job={"priority": "low"}, **options) as (lab, train):
        numbers = itertools.count()

        def urgent_job():
            if lab.random.random() < 0.4:
                where, name = lab.random.choice([on, "east"]), f"urgent-{next(numbers)}"
                job = lab.send(name, on=where, pods=lab.random.choice([2, 6]), priority="high")
                lab.time.later(lab.random.choice([1, 15]), job.delete)

        resize_among_faults(lab, train, urgent_job)
        train.scale(8)
        lab.advance(200)
        assert len(train.pods) == 8
        assert unreplaced(lab[on]) == unreplaced(train.east) == [(8, "Admitted")]
        lab[on].delete(JOB, "ml/train")
        lab.advance(100)
        assert not any(c.list(kind) for c in lab.clusters.values() for kind in (WORKLOAD, POD))


@everywhere
def test_a_minimum_run_time_and_lost_work_count_from_before_it_grew(on):
    with training(on) as (lab, train):
        began = lab[on].clock.now()
        for pods in (3, 4):
            lab.advance(45)
            train.scale(pods)
        for cluster in {on, "east"}:
            held = reservation_of(Workload(elastic.current(lab[cluster], "train")))
            assert held.admitted_at == pytest.approx(began, abs=10)
            assert held.admission["podSetAssignments"][0]["count"] == 4
