"""One test's share of the fleet: a namespace and queues of its own on every cluster."""

import uuid

from e2e.support import manifests
from e2e.support.manifests import GPU, JOB, QUEUE_LABEL
from e2e.support.waiting import eventually
from fleetqueue.api import conditions, resources
from fleetqueue.api.objects import dig, key_of
from fleetqueue.api.resources import CLUSTER_QUEUE, LOCAL_QUEUE, NAMESPACE, WORKLOAD


def state(obj, kind="Active"):
    """A condition as (holds, reason, message), or None."""
    return conditions.state_of(obj or {}, kind)


def settled(cluster, resource, key):
    """The Active condition, once the operator has written it."""
    return eventually(lambda: state(cluster.get(resource, key)))


class Team:
    def __init__(self, manager, workers):
        self.name = f"t{uuid.uuid4().hex[:8]}"
        self.manager, self.workers = manager, workers
        self._made = []
        for cluster in (manager, *workers):
            self.make(cluster, NAMESPACE, NAMESPACE.new(self.name))

    def make(self, cluster, resource, obj):
        """Create an object that is removed after the test."""
        created = cluster.create(resource, obj)
        self._made.append((cluster, resource, key_of(created)))
        return created

    def clean_up(self):
        for cluster, resource, key in reversed(self._made):
            # Namespaces stay: the controller that empties one is costly, and little is in them.
            if resource != NAMESPACE:
                cluster.delete(resource, key)

    def key(self, name):
        return f"{self.name}/{name}"

    def flavor(self, cluster, suffix="", **spec):
        name = self.name + suffix
        if not cluster.get(resources.RESOURCE_FLAVOR, name):
            self.make(
                cluster, resources.RESOURCE_FLAVOR, resources.RESOURCE_FLAVOR.new(name, spec=spec)
            )
        return name

    def queue(self, cluster, gpus=8, name="q", quotas=None, others=None, **spec):
        """A LocalQueue, and its ClusterQueue `self.cluster_queue(name)`."""
        quotas = quotas or {self.flavor(cluster): {GPU: gpus, **(others or {})}}
        groups = [manifests.resource_group(quotas)]
        spec = {"namespaceSelector": {}, "resourceGroups": groups, **spec}
        self.make(cluster, CLUSTER_QUEUE, CLUSTER_QUEUE.new(self.cluster_queue(name), spec=spec))
        local = LOCAL_QUEUE.new(self.key(name), spec={"clusterQueue": self.cluster_queue(name)})
        self.make(cluster, LOCAL_QUEUE, local)

    def cluster_queue(self, name="q"):
        return f"{self.name}-{name}"

    def fleet(self, *gpus, quota=16, checks=(), on_workers=None, others=None, **spec):
        """Queue "q" on the manager, and on one worker for each amount of GPUs that is given.

        `others` is everyone's quota of other resources.
        """
        workers = self.workers[: len(gpus)]
        for worker, amount in zip(workers, gpus, strict=True):
            self.queue(worker, amount, others=others, **(on_workers or {}))
        names = [worker.name for worker in workers]
        config = resources.MULTIKUEUE_CONFIG.new(self.name, spec={"clusters": names})
        self.make(self.manager, resources.MULTIKUEUE_CONFIG, config)
        check = manifests.multikueue_check(self.name, self.name)
        self.make(self.manager, resources.ADMISSION_CHECK, check)
        strategy = manifests.checks(self.name, *checks)
        self.queue(self.manager, quota, others=others, admissionChecksStrategy=strategy, **spec)

    def is_active(self, cluster):
        found = state(cluster.get(CLUSTER_QUEUE, self.cluster_queue()))
        return bool(found and found.holds)

    def outside_check(self, cluster):
        """A check whose controller is the test."""
        kind, name = resources.ADMISSION_CHECK, f"{self.name}-outside"
        self.make(cluster, kind, kind.new(name, spec={"controllerName": "example.com/test"}))
        active = {"type": "Active", "status": "True", "reason": "Active", "message": ""}
        active["lastTransitionTime"] = "2026-01-01T00:00:00Z"
        cluster.patch(kind, name, {"status": {"conditions": [active]}}, "/status")
        return name

    def priority(self, cluster, value):
        """Labels that give a job this priority."""
        kind, name = resources.WORKLOAD_PRIORITY_CLASS, f"{self.name}-{value}"
        if not cluster.get(kind, name):
            self.make(cluster, kind, kind.new(name, value=value))
        return {"kueue.x-k8s.io/priority-class": name}

    def set_gpus(self, cluster, gpus, others=None):
        groups = [manifests.resource_group({self.name: {GPU: gpus, **(others or {})}})]
        cluster.patch(CLUSTER_QUEUE, self.cluster_queue(), {"spec": {"resourceGroups": groups}})

    def autoscale(self, cluster):
        """A job with an unschedulable pod then stays, however long the test takes."""
        metadata = {"annotations": {"fleetqueue.io/nodes": "Autoscaled"}}
        cluster.patch(resources.RESOURCE_FLAVOR, self.name, {"metadata": metadata})

    def use_workers(self, *workers):
        spec = {"clusters": [worker.name for worker in workers]}
        self.manager.patch(resources.MULTIKUEUE_CONFIG, self.name, {"spec": spec})

    def reserved(self, cluster=None, queue="q"):
        """The quota in use, by resource, as the ClusterQueue shows it."""
        shown = (cluster or self.manager).get(CLUSTER_QUEUE, self.cluster_queue(queue))
        flavors = dig(shown, "status", "flavorsReservation") or ()
        return {each["name"]: each["total"] for flavor in flavors for each in flavor["resources"]}

    def submit(
        self,
        name,
        on=None,
        queue="q",
        labels=None,
        annotations=None,
        kind=JOB,
        spec=None,
        **options,
    ):
        labels = ({QUEUE_LABEL: queue} if queue else {}) | (labels or {})
        metadata = {"labels": labels, "annotations": annotations or {}}
        obj = kind.new(
            self.key(name), metadata=metadata, spec=spec or manifests.job_spec(**options)
        )
        cluster = on or self.manager
        return Submitted(self, cluster, kind, self.make(cluster, kind, obj))


class Submitted:
    """A job, and ways to look at it on any cluster."""

    def __init__(self, team, submitted_to, kind, created):
        self.team, self.submitted_to, self.kind, self.created = team, submitted_to, kind, created
        self.key = key_of(created)
        self._workload_key = None

    @property
    def workload_key(self):
        if self._workload_key is None:
            selector = f"kueue.x-k8s.io/job-uid={self.created['metadata']['uid']}"
            [found] = eventually(
                lambda: self.submitted_to.list(WORKLOAD, self.team.name, labelSelector=selector)
            )
            self._workload_key = key_of(found)
        return self._workload_key

    def job(self, on=None):
        return (on or self.submitted_to).get(self.kind, self.key)

    def status(self, field, on=None):
        return dig(self.job(on), "status", field)

    def workload(self, on=None):
        return (on or self.submitted_to).get(WORKLOAD, self.workload_key)

    def state(self, kind, on=None):
        return state(self.workload(on), kind)

    def holds(self, kind, on=None):
        return conditions.is_true(self.workload(on) or {}, kind)

    def why(self):
        """What the Workload says about waiting: for quota, or else for its first check."""
        workload = self.workload()
        quota = state(workload, "QuotaReserved")
        if quota and quota.holds:
            return "".join(c["message"] for c in workload["status"].get("admissionChecks", ())[:1])
        return quota.message if quota else ""

    def check(self, name=None):
        checks = dig(self.workload(), "status", "admissionChecks") or ()
        return next((c for c in checks if c["name"] == (name or self.team.name)), {})

    def answer(self, check, **fields):
        def edit(status):
            next(c for c in status["admissionChecks"] if c["name"] == check).update(fields)

        eventually(lambda: self.check(check))
        self.submitted_to.edit_status(WORKLOAD, self.workload_key, edit)

    def winner(self):
        return dig(self.workload(), "status", "clusterName")

    def pods(self, on=None):
        selector = f"batch.kubernetes.io/job-name={self.created['metadata']['name']}"
        return (on or self.submitted_to).list(resources.POD, self.team.name, labelSelector=selector)

    def running_pods(self, on):
        return [pod for pod in self.pods(on) if pod["status"]["phase"] == "Running"]

    def succeed(self, on):
        """End its pods there, as a kubelet would."""
        for pod in eventually(lambda: self.running_pods(on)):
            on.patch(resources.POD, key_of(pod), {"status": {"phase": "Succeeded"}}, "/status")

    def uid(self, on):
        return dig(self.job(on), "metadata", "uid")

    def evictions(self):
        counts = dig(self.workload(), "status", "schedulingStats", "evictions") or ()
        return sum(each["count"] for each in counts)

    def places(self):
        """The workers that have anything of this job."""
        return [w for w in self.team.workers if self.workload(w) or self.job(w)]

    def runs(self, on=None):
        """Wait until a pod runs there, and the submitted job shows it."""
        if on and on is not self.submitted_to:
            eventually(self.winner, on.name)
            eventually(lambda: self.status("ready", on))
        eventually(lambda: self.status("ready"))
        return self

    def completes(self):
        eventually(lambda: conditions.is_true(self.job(), "Complete"))
        eventually(lambda: self.holds("Finished"))

    def set_active(self, active):
        self.submitted_to.patch(WORKLOAD, self.workload_key, {"spec": {"active": active}})
