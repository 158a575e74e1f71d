"""Ways to keep a cluster's pods from starting, with the traces that Kubernetes leaves of each."""

import itertools

from fleetqueue.api.objects import key_of
from fleetqueue.api.resources import EVENT, POD
from fleetqueue.api.times import format_time

_numbers = itertools.count()


def refuse_pods(cluster, beyond=0):
    def is_refused(job):
        if len(cluster.pods(job["metadata"]["name"])) < beyond:
            return False
        message = f'pods "x-{next(_numbers)}" is forbidden: serviceaccount "trainer" not found'
        record(cluster, job, "FailedCreate", message)
        return True

    cluster.job_controller.is_refused = is_refused


def lack_image(cluster, of=""):
    reasons = itertools.cycle(["ErrImagePull", "ImagePullBackOff", "ImagePullBackOff"])
    cluster.kubelets.holds_back = lambda pod: (
        pod["metadata"]["name"].startswith(of)
        and _wait(cluster, pod, next(reasons), "no such image")
    )


def lack_secret(cluster):
    cause = "CreateContainerConfigError", 'secret "wandb" not found'
    cluster.kubelets.holds_back = lambda pod: _wait(cluster, pod, *cause)


def fail_to_mount(cluster):
    _create_containers(cluster, ("FailedMount", 'configmap "script" not found'))


def pull_slowly(cluster):
    """After a mount that has failed once, as it often does on a busy node."""
    _create_containers(
        cluster, ("FailedMount", "failed to sync cache"), ("Pulling", "Pulling image", "Normal")
    )


def leave_unschedulable(cluster):
    """For a cause that admission cannot see. The cluster's nodes must have a capacity."""
    cluster.scheduler.objects_to = lambda pod: "2 node(s) didn't match pod affinity rules"


def mend(cluster):
    cluster.job_controller.is_refused = cluster.kubelets.holds_back = lambda _: False
    cluster.scheduler.objects_to = lambda pod: None
    cluster.scheduler.retry()
    cluster.job_controller.sync_all()


def record(cluster, obj, reason, message, kind="Warning"):
    about = {"kind": obj["kind"]} | {key: obj["metadata"][key] for key in ("name", "uid")}
    fields = {"type": kind, "reason": reason, "message": message, "involvedObject": about}
    time = format_time(cluster.clock.now())
    cluster.create(EVENT.new(f"{key_of(obj)}.{next(_numbers)}", lastTimestamp=time, **fields))


def _create_containers(cluster, *events):
    def holds_back(pod):
        for event in () if "containerStatuses" in pod["status"] else events:
            record(cluster, pod, *event)
        return _wait(cluster, pod, "ContainerCreating", "")

    cluster.kubelets.holds_back = holds_back


def _wait(cluster, pod, reason, message):
    state = {"waiting": {"reason": reason, "message": message}}
    status = {"phase": "Pending", "containerStatuses": [{"state": state}]}
    if status != pod["status"]:
        cluster.server.update(POD, pod | {"status": status}, "/status")
    return True
