"""Builders for what the decisions are made from, so that a test states only what matters to it."""

from dataclasses import replace

from fleetqueue.api import conditions, names
from fleetqueue.api.actions import Delete, WakeAt, Write
from fleetqueue.api.conditions import State
from fleetqueue.api.config import MultiKueue
from fleetqueue.api.models.flavors import ResourceFlavorSpec
from fleetqueue.api.models.multikueue import MultiKueueConfigSpec
from fleetqueue.api.models.queues import LocalQueueSpec
from fleetqueue.api.objects import clone
from fleetqueue.api.times import format_time
from fleetqueue.integrations.batch import BatchJob
from fleetqueue.integrations.job import Job
from fleetqueue.integrations.jobset import JobSet
from fleetqueue.lifecycle.reconcile import Snapshot
from fleetqueue.multikueue import sync
from fleetqueue.multikueue.dispatch import Fleet
from fleetqueue.multikueue.shared_workers import Identity
from fleetqueue.multikueue.worker_view import WorkerView
from fleetqueue.queues.config import QueueConfig
from fleetqueue.queues.objects import Check, Queue
from fleetqueue.scheduler import flavor_assigner
from fleetqueue.scheduler.plan import Grant, Waiting
from fleetqueue.scheduler.registry import ANNOTATIONS
from fleetqueue.workload import from_job
from fleetqueue.workload.model import Workload, WorkloadCopy

NOW = 1_800_000_000.0
GPU = "nvidia.com/gpu"
LOST_TIMEOUT = 900
WORKERS = ("east", "west")
FLEET_CHECK = "fleet"
HUB = Identity("hub", "hub-uid")

RUNNING = {"active": 1, "ready": 1, "startTime": format_time(NOW - 60)}


def having(*kinds, **status):
    """A job's status in which these conditions are true."""
    true = [{"type": kind, "status": "True", "reason": "R", "message": "why"} for kind in kinds]
    return {**status, "conditions": true}


COMPLETE = having("SuccessCriteriaMet", "Complete", succeeded=1)
FAILED = having("FailureTarget", "Failed", failed=1)


def a_template(gpus=1, **pod):
    main = {"name": "main", "image": "busybox", "resources": {"limits": {GPU: str(gpus)}}}
    return {"spec": {"containers": [main], **pod}}


def a_job(*, gpus=1, pods=1, pod=None, **options):
    """A batch Job, with what the API server adds to one."""
    template = a_template(gpus, **(pod or {}))
    generated = {"batch.kubernetes.io/controller-uid": options.get("uid", "job-uid")}
    template["metadata"] = {"labels": {"app": "train", **generated}}
    spec = {"parallelism": pods, "completions": pods, "selector": {"matchLabels": generated}}
    return _job(BatchJob(), spec | {"template": template}, **options)


def a_jobset(*, gpus=1, pods=1, **options):
    parts = [
        {"name": name, "replicas": count, "template": {"spec": {"template": a_template(gpus)}}}
        for name, count in (("workers", pods), ("leader", 1))
    ]
    return _job(JobSet(), {"replicatedJobs": parts}, **options)


def _job(
    kind,
    spec,
    *,
    uid="job-uid",
    queue="training",
    suspend=True,
    delegated=False,
    deleting=False,
    prebuilt=None,
    status=None,
    labels=None,
    annotations=None,
    **more_spec,
):
    metadata = {
        "uid": uid,
        "resourceVersion": "7",
        "creationTimestamp": format_time(NOW - 3600),
        "labels": ({names.QUEUE_LABEL: queue} if queue else {}) | (labels or {}),
        "annotations": ({names.PREBUILT_WORKLOAD: prebuilt} if prebuilt else {})
        | (annotations or {}),
    }
    if deleting:
        metadata["deletionTimestamp"] = format_time(NOW)
    if delegated:
        more_spec["managedBy"] = names.MULTIKUEUE_CONTROLLER
    spec |= {"suspend": suspend, **more_spec}
    obj = kind.resource.new("ml/train", metadata=metadata, spec=spec, status=status or {})
    return Job(kind, clone(obj))


def an_admission(gpus=1, pod_sets=("main",), cluster_queue="gpus"):
    assignments = [
        {"name": name, "count": 1, "flavors": {GPU: "a100"}, "resourceUsage": {GPU: str(gpus)}}
        for name in pod_sets
    ]
    return {"clusterQueue": cluster_queue, "podSetAssignments": assignments}


class WorkloadBuilder:
    """Each step returns a new builder. It writes the status by hand, not through `StatusUpdate`."""

    def __init__(self, obj, kind=Workload):
        self._obj, self._kind = getattr(obj, "stored", obj), kind

    def json(self):
        return clone(self._obj)

    def build(self):
        return self._kind(self.json())

    def with_metadata(self, **fields):
        return self._with("metadata", fields)

    def with_spec(self, **fields):
        return self._with("spec", fields)

    def with_status(self, **fields):
        return self._with("status", fields)

    def condition(self, kind, holds, reason, message="", ago=60):
        obj = self.json()
        conditions.set_state(obj, kind, State(holds, reason, message), NOW - ago)
        return WorkloadBuilder(obj, self._kind)

    def check(self, name, state, message="", **fields):
        listed = self._obj.get("status", {}).get("admissionChecks", [])
        check = {"name": name, "state": state, "message": message, **fields}
        check["lastTransitionTime"] = format_time(NOW - 1)
        return self.with_status(admissionChecks=[*(c for c in listed if c["name"] != name), check])

    def pending(self, message):
        return self.condition("QuotaReserved", False, "Pending", message)

    def reserved(self, ago=0, **admission):
        pod_sets = [pod_set["name"] for pod_set in self._obj["spec"]["podSets"]]
        reservation = self.with_status(admission=an_admission(pod_sets=pod_sets, **admission))
        return reservation.condition("QuotaReserved", True, "QuotaReserved", ago=ago)

    def nominated(self, *workers, ago=0):
        pending = self.reserved(ago).check(FLEET_CHECK, "Pending")
        return pending.with_status(nominatedClusterNames=list(workers)) if workers else pending

    def admitted(self, on=None, ago=60, **admission):
        result = self.reserved(ago, **admission).condition("Admitted", True, "Admitted", ago=ago)
        return result.check(FLEET_CHECK, "Ready").with_status(clusterName=on) if on else result

    def evicted(self, reason="Preempted", ago=1):
        result = self.condition("Evicted", True, reason, "for a reason", ago)
        for check in self._obj.get("status", {}).get("admissionChecks", ()):
            result = result.check(check["name"], "Pending")
        return result

    def finished(self, reason="Succeeded"):
        return self.condition("Finished", True, reason, "the end")

    def deleting(self):
        return self.with_metadata(deletionTimestamp=format_time(NOW))

    def unowned(self):
        return self.with_metadata(ownerReferences=[], labels={}, finalizers=[])

    def _with(self, part, fields):
        obj = self.json()
        obj.setdefault(part, {}).update(fields)
        return WorkloadBuilder(obj, self._kind)


def a_workload(job=None):
    """The Workload of a job, waiting for quota."""
    stored = {"uid": "workload-uid", "resourceVersion": "9", "creationTimestamp": format_time(NOW)}
    made = from_job.new_workload(job or a_job(), from_job.Priorities(), (), ANNOTATIONS)
    return WorkloadBuilder(made.stored).with_metadata(**stored)


def a_copy(evictions=0):
    """A Workload on a worker, made for the reservation that followed this many evictions."""
    stamp = {names.ATTEMPT_ANNOTATION: f"workload-uid/{evictions}"}
    unowned = WorkloadBuilder(a_workload().unowned().json(), WorkloadCopy)
    return unowned.with_metadata(uid="copy-uid", annotations=stamp)


def a_queue(gpus=8, checks=(), terminating=False, **spec):
    quotas = {"name": "a100", "resources": [{"name": GPU, "nominalQuota": gpus}]}
    spec = {"resourceGroups": [{"coveredResources": [GPU], "flavors": [quotas]}], **spec}
    if checks:
        rules = [{"name": check} if isinstance(check, str) else check for check in checks]
        spec["admissionChecksStrategy"] = {"admissionChecks": rules}
    queue = Queue.of({"metadata": {}, "spec": {"namespaceSelector": {}, **spec}})
    return replace(queue, terminating=terminating)


def a_check(multikueue=True, active=True, **parameters):
    reference = {"apiGroup": names.KUEUE_GROUP, "kind": "MultiKueueConfig", "name": "fleet"}
    controller = names.MULTIKUEUE_CONTROLLER if multikueue else "example.com/budget"
    obj = {"spec": {"controllerName": controller, "parameters": reference | parameters}}
    return replace(Check.of(obj), active=State(active, "Reason", "its message"))


def a_queue_config(queue=None, local_queue=None, flavor=None, fleet=None, **parts):
    """LocalQueue ml/training feeds ClusterQueue gpus, which has the flavor a100."""
    flavor = {"nodeLabels": {"accelerator": "a100"}} if flavor is None else flavor
    local_queue = {"clusterQueue": "gpus", **(local_queue or {})}
    usual = {
        "cluster_queues": {"gpus": queue or a_queue()},
        "local_queues": {"ml/training": LocalQueueSpec.model_validate(local_queue)},
        "flavors": {"a100": ResourceFlavorSpec.model_validate(flavor)},
        "checks": {FLEET_CHECK: a_check(), "budget": a_check(multikueue=False)},
        "multikueue_configs": {
            "fleet": MultiKueueConfigSpec.model_validate({"clusters": WORKERS, **(fleet or {})})
        },
        "namespaces": {"ml": {}},
    }
    return QueueConfig(**usual | parts)


def a_grant():
    fit = flavor_assigner.Assignment(
        admission=an_admission(), usage={("a100", GPU): 1}, borrows=False
    )
    return Grant(fit)


def no_room(message="no room"):
    return Waiting("Pending", message)


def a_view(copy=None, job=None, backoff=None):
    return WorkerView(copy=copy and WorkloadCopy(copy.json()), job=job, backoff=backoff)


def lost(ago, **fields):
    return WorkerView(synced=False, lost_since=NOW - ago, **fields)


def reconnecting():
    return WorkerView(synced=False)


def a_fleet(dispatcher=names.ALL_AT_ONCE, candidates=WORKERS, timeout=LOST_TIMEOUT, **views):
    settings = {
        "dispatcherName": dispatcher,
        "workerLostTimeout": timeout and f"{timeout}s",
        "incrementalDispatcherConfig": {"stepSize": 1},
    }
    views = {name: a_view() for name in candidates} | views
    return Fleet(MultiKueue.model_validate(settings), list(candidates), views)


def a_snapshot(workload, job, queue_config=None, fleet=None, priorities=None, **fields):
    """A delegated job gets a queue with the MultiKueue check."""
    checks = [FLEET_CHECK] if job and job.delegated else []
    return Snapshot(
        workload=workload and workload.build(),
        job=job,
        queue_config=queue_config or a_queue_config(a_queue(checks=checks)),
        fleet=fleet or a_fleet(),
        priorities=priorities or from_job.Priorities(),
        **fields,
    )


def a_sync_snapshot(workload, view=None, job=..., **fields):
    """For the worker east."""
    return sync.Snapshot(
        worker="east",
        identity=HUB,
        view=view or a_view(),
        workload=workload and workload.build(),
        job=a_job(delegated=True) if job is ... else job,
        **fields,
    )


def steps(actions):
    """Actions in a few words each, such as "Update Job", "Delete Job Foreground" or "WakeAt 5"."""

    def describe(action):
        name = type(action).__name__
        if isinstance(action, WakeAt):
            return f"{name} {action.time - NOW:g}"
        if isinstance(action, Delete) and action.obj["kind"] != "Workload":
            return f"{name} {action.obj['kind']} {action.propagation}"
        return f"{name} {action.obj['kind']}" if isinstance(action, Write) else name

    return [describe(action) for action in actions]


def written(actions):
    """The object of the one write among these actions."""
    [write] = (action for action in actions if isinstance(action, Write))
    return write.obj


def states(workload):
    """Its conditions, as {type: (holds, reason)}."""
    listed = getattr(workload, "stored", workload).get("status", {}).get("conditions", ())
    return {c["type"]: (c["status"] == "True", c["reason"]) for c in listed}
