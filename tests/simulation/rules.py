"""What must hold at every step. It is judged by stored objects and pods, never by a cache."""

from fleetqueue.api import names
from fleetqueue.api.actions import Create
from fleetqueue.api.objects import annotations_of, key_of, labels_of
from fleetqueue.workload import model
from tests.builders import GPU
from tests.simulation.link import is_ours
from tests.simulation.users import IDENTITY


def gpus_of(workload):
    [container] = workload["spec"]["podSets"][0]["template"]["spec"]["containers"]
    return int(container["resources"]["limits"][GPU])


def holders(cluster):
    reserved = filter(model.is_reserved, cluster.workloads.values())
    return [workload for workload in reserved if not model.is_finished(workload)]


def _copy_of(job):
    return f"ml/{annotations_of(job).get(names.PREBUILT_WORKLOAD)}"


class Rules:
    def __init__(self, simulation):
        self._simulation = simulation
        self._finished = {}
        self._given_up = set()

    def give_up(self, worker):
        """Past the timeout, what an unreachable worker has may run there and elsewhere too."""
        pods = self._simulation.kubernetes[worker.name].pods.values()
        # A pod may still be stopping there after its job, and with that its copy, was deleted.
        copies = {*worker.workloads, *(_copy_of(pod.job) for pod in pods)}
        self._given_up.update((worker.name, key) for key in copies)

    def pod_started(self, worker, job):
        identity = labels_of(job)[IDENTITY]
        earlier = self._finished.get(identity)
        assert not earlier or self._is_excused(*earlier) or self._is_excused(worker, job), (
            f"{key_of(job)} runs on {worker.name} after it finished on {earlier[0].name}"
        )
        places = [
            name
            for name, kubernetes in self._simulation.kubernetes.items()
            for pod in kubernetes.pods.values()
            if labels_of(pod.job)[IDENTITY] == identity
            and not self._is_excused(kubernetes.cluster, pod.job)
        ]
        assert len(places) <= 1, f"{key_of(job)} runs in two places: {places}"

    def pod_finished(self, worker, job):
        self._finished[labels_of(job)[IDENTITY]] = worker, job

    def before_remote_write(self, worker, action):
        target = action.obj if isinstance(action, Create) else worker.stored(action.obj)
        same = target and target["metadata"].get("uid") == action.obj["metadata"].get("uid")
        assert not same or is_ours(target), f"{key_of(target)} on {worker.name} is not ours"

    def after_write(self, cluster):
        held, quota = sum(map(gpus_of, holders(cluster))), self._simulation.layout.gpus
        assert held <= quota[cluster.name], f"{cluster.name} has handed out {held} GPUs"

    def _is_excused(self, worker, job):
        return (worker.name, _copy_of(job)) in self._given_up
