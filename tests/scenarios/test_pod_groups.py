"""A pod group in a fleet, whose pods are replaced on the manager while it runs."""

import pytest

from fleetqueue.api import conditions, names
from fleetqueue.api.objects import annotations_of, dig, is_deleting, key_of, labels_of
from fleetqueue.api.resources import POD, WORKLOAD
from tests.apiserver.errors import Refused
from tests.scenarios.lab import Lab, template
from tests.simulation.objects import uid_of
from tests.simulation.test_restores import restore, snapshot


class Group(Lab):
    """The pods "a" and "b". Each pod's image tells which submission it is."""

    def __init__(self, **options):
        config = {"integrations": {"frameworks": ["batch/job", "pod"]}}
        super().__init__({"east": 2}, config=config, **options)
        self.east = self["east"]
        self.east.add_nodes("east-a", gpus=2)
        for cluster in self.clusters.values():
            cluster.kubelets.seconds_to_stop = lambda pod: 0.5

    def create(self, name, image, labels=None, annotations=None):
        spec = template()["spec"]
        spec["containers"][0]["image"] = image
        labels = {names.QUEUE_LABEL: "team", names.POD_GROUP: "train", **(labels or {})}
        annotations = {names.POD_GROUP_SIZE_ANNOTATION: "2", **(annotations or {})}
        metadata = {"labels": labels, "annotations": annotations}
        pod = POD.new(f"ml/{name}", metadata=metadata, spec=spec)
        self.manager.server.create(POD, self.time.run(self.manager.routes.admit(POD, pod)))

    def start(self):
        self.create("a", "a1")
        self.create("b", "b1")
        self.settle()
        assert self.images == ["a1", "b1"]

    def replace_b(self, name="b", image="b2"):
        self.manager.delete(POD, "ml/b")
        self.wait_until(lambda: not self.manager.get(POD, "ml/b"), 10)
        self.create(name, image)

    def end(self, *pods, phase="Succeeded"):
        for name in pods:
            self.east.kubelets.end(self.east.get(POD, f"ml/{name}"), phase)
        self.advance(2)

    def reconnect(self):
        self.link("east").mend()
        self.advance(20)

    def lose_the_manager(self):
        """Returns its pods."""
        saved = self.manager.list(POD)
        self.manager.kill_operator()
        for kind in (WORKLOAD, POD):
            for obj in self.manager.list(kind):
                self.manager.server.storage.remove(kind, key_of(obj))
        self.manager.start_operator()
        self.advance(10)
        return saved

    @property
    def images(self):
        running = (p for p in self.east.pods() if phase_of(p) == "Running" and not is_deleting(p))
        return sorted(map(image_of, running))

    @property
    def runs(self):
        """The image of each pod that has ever run."""
        ran = {uid_of(p): image_of(p) for p in self.east.history(POD) if phase_of(p) == "Running"}
        return sorted(ran.values())

    @property
    def shown(self):
        return {image_of(pod): phase_of(pod) for pod in self.manager.list(POD)}

    @property
    def result(self):
        return dig(
            conditions.find_true(self.manager.get(WORKLOAD, "ml/train"), "Finished"), "reason"
        )


def image_of(pod):
    return pod["spec"]["containers"][0]["image"]


def phase_of(pod):
    return dig(pod, "status", "phase")


@pytest.fixture
def group():
    with Group() as group:
        yield group


def test_a_late_write_of_a_deleted_pod_does_not_run_for_its_replacement(group):
    admit, sent = group.east.routes.admit, []

    async def noting(resource, obj):
        sent.append(obj)
        return await admit(resource, obj)

    group.east.routes.admit = noting
    group.start()
    late = next(obj for obj in sent if POD.describes(obj) and image_of(obj) == "b1")
    group.manager.delete(POD, "ml/b")
    group.settle()
    group.link("east").cut()
    group.create("b", "b2")
    group.east.create(group.time.run(admit(POD, late)))
    group.advance(5)
    assert group.images == ["a1", "b1"]
    group.manager.kill_operator()
    group.manager.start_operator()
    group.reconnect()
    assert group.images == ["a1", "b2"]
    assert group.runs.count("a1") == 1


@pytest.mark.parametrize("name, ended", [("b", "b"), ("c", "b"), ("b", "ab")])
def test_a_pod_that_is_replaced_while_its_worker_is_away_leaves_no_result(group, name, ended):
    group.start()
    group.link("east").cut()
    group.replace_b(name)
    group.end(*ended)
    group.reconnect()
    assert group.shown == {"a1": "Succeeded" if "a" in ended else "Running", "b2": "Running"}
    assert not dig(group.east.get(WORKLOAD, "ml/train"), "status", "reclaimablePods")
    group.end(*(each for each in ("a", name) if each != "a" or "a" not in ended))
    assert (group.result, group.runs) == ("Succeeded", ["a1", "b1", "b2"])


def test_a_group_that_ends_with_a_deleted_pod_gives_its_quota_back(group):
    group.start()
    group.link("east").cut()
    group.manager.delete(POD, "ml/b")
    group.end("a", "b")
    group.reconnect()
    group.advance(70)
    assert (group.shown, group.reserved("hub")) == ({"a1": "Succeeded"}, 0)


@pytest.mark.parametrize("how", ["by Velero", "one by one"])
def test_pods_that_adopt_a_run_keep_it_until_they_are_replaced(group, how):
    eager = {names.FAST_ADMISSION_ANNOTATION: "true"} if how == "one by one" else {}
    group.create("a", "a1", annotations=eager)
    group.create("b", "b1", annotations=eager)
    group.settle()
    for pod in group.lose_the_manager():
        marks = {}, eager
        if how == "by Velero":
            marks = labels_of(pod) | {names.VELERO_RESTORE_LABEL: "monday"}, annotations_of(pod)
        group.create(pod["metadata"]["name"], image_of(pod), *marks)
        group.advance(5)
    assert (group.shown, group.runs) == ({"a1": "Running", "b1": "Running"}, ["a1", "b1"])
    group.link("east").cut()
    group.replace_b()
    group.manager.kill_operator()
    group.manager.start_operator()
    group.reconnect()
    assert (group.images, group.runs) == (["a1", "b2"], ["a1", "b1", "b2"])


def test_an_adopter_takes_a_failure_too(group):
    group.start()
    saved = group.lose_the_manager()
    group.end("b", phase="Failed")
    for pod in saved:
        group.create(pod["metadata"]["name"], image_of(pod))
    group.settle()
    assert (group.shown, group.runs) == ({"a1": "Running", "b1": "Failed"}, ["a1", "b1"])


@pytest.mark.parametrize("name, ended", [("b", ""), ("c", "ac")])
def test_a_restored_snapshot_keeps_a_replacement_that_it_does_not_know(group, name, ended):
    group.start()
    saved = snapshot(group) | {POD: group.manager.list(POD)}
    group.replace_b(name)
    group.settle()
    group.manager.kill_operator()
    group.end(*ended)
    restore(group, saved)
    group.advance(20)
    assert set(group.shown.values()) == {"Succeeded" if ended else "Running"}
    assert group.runs == ["a1", "b1", "b2"]


def test_a_worker_that_fails_to_create_a_replacement_keeps_the_other_pods(group):
    group.start()
    routes, admit = group.east.routes, group.east.routes.admit

    async def fail(resource, obj):
        raise Refused(500, "failed calling webhook")

    routes.admit = fail
    group.replace_b()
    group.advance(10)
    assert group.images == ["a1"]
    routes.admit = admit
    group.advance(30)
    assert (group.images, group.runs) == (["a1", "b2"], ["a1", "b1", "b2"])


def test_a_worker_keeps_the_quota_of_a_success_that_its_manager_may_replace(group):
    group.start()
    group.link("east").cut()
    group.replace_b()
    group.end("b")
    group.send("other", on="east", gpus=1)
    group.advance(5)
    group.reconnect()
    assert (group.images, group.reserved("east")) == (["a1", "b2"], 2)
    group.end("b")
    assert (group.running_on("other"), group.reserved("east")) == (["east"], 2)
