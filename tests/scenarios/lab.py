"""The simulation's fleet, with handles on jobs for tests that follow a few of them closely."""

import json
from collections import defaultdict

from fleetqueue.api import conditions, names
from fleetqueue.api.objects import clone, controller_of, dig, is_deleting, key_of
from fleetqueue.api.resources import (
    ADMISSION_CHECK,
    CLUSTER_QUEUE,
    MULTIKUEUE_CONFIG,
    POD,
    RESOURCE_FLAVOR,
    WORKLOAD,
)
from tests.apiserver.kinds import JOB
from tests.simulation import manifests, objects
from tests.simulation.fleet import Fleet

PREEMPTS = {"preemption": manifests.PREEMPTS}
OUTSIDE = "outside"
"""An AdmissionCheck whose controller is the test."""


def preferring(worker):
    return {"fleetqueue.io/prefer-clusters": f"{names.NAME_LABEL}={worker}"}


def checks(*wanted):
    return {"admissionChecksStrategy": {"admissionChecks": [{"name": name} for name in wanted]}}


def template(*containers, **spec):
    """A pod template with one container for each mapping of limits."""
    listed = [
        {"name": f"c{number}", "image": "busybox", "resources": {"limits": limits}}
        for number, limits in enumerate(containers or [{manifests.GPU: "1"}])
    ]
    return {"spec": {"containers": listed, "restartPolicy": "Never", **spec}}


def merge(cluster, resource, key, **spec):
    cluster.edit(resource, key, lambda obj: obj.setdefault("spec", {}).update(spec))


def active(cluster, resource, key):
    return conditions.state_of(cluster.get(resource, key), "Active")


class Lab(Fleet):
    """Pods stop at once, unless their job was given `stops_in`."""

    def __init__(self, workers, quota=99, *, on_manager=None, on_workers=None, **options):
        """`on_manager` and `on_workers` add to the specs of the ClusterQueues."""
        specs = {"hub": on_manager or {}} | dict.fromkeys(workers, on_workers or {})
        quotas = quota if isinstance(quota, dict) else {"team": quota}
        super().__init__(workers, quotas, queue_specs=specs, **options)
        self._stops_in = defaultdict(lambda: 0.05)
        for cluster in self.clusters.values():
            cluster.kubelets.seconds_to_stop = self._seconds_to_stop
            _create_outside_check(cluster)

    def send(self, name, *, on="hub", stops_in=0.05, **options):
        """Submit a job, and let no more time pass."""
        self._stops_in[name] = stops_in
        return Submitted(self, self[on], self.submit(name, on=on, **options))

    def add(self, name, **options):
        """Submit a job, and let the fleet settle."""
        job = self.send(name, **options)
        self.settle()
        return job

    def run(self, name, worker, annotations=None, **options):
        """Start a job on a worker that it prefers, and may later leave."""
        job = self.add(name, annotations=preferring(worker) | (annotations or {}), **options)
        assert job.runs_on == [worker]
        return job

    def runs(self, on="hub"):
        """What the fleet view shows, by the job's name."""
        feed = self[on].operator.feed
        self.time.run(feed.look())
        shown = (json.loads(item.raw) for item in feed.runs.items.values())
        return {run["spec"]["job"]["name"]: run for run in shown}

    def set_gpus(self, worker, gpus):
        merge(self[worker], CLUSTER_QUEUE, "gpus", resourceGroups=manifests.resource_groups(gpus))

    def use_workers(self, *workers):
        merge(self.manager, MULTIKUEUE_CONFIG, manifests.CHECK, clusters=list(workers))

    def reserved(self, cluster="hub"):
        """The GPUs in use, as the cluster's usual ClusterQueue shows them."""
        queue = self[cluster].get(CLUSTER_QUEUE, "team" if cluster == "hub" else "gpus")
        return int(queue["status"]["flavorsReservation"][0]["resources"][0]["total"])

    def created(self, resource=JOB):
        """List (worker, name) for each object of the kind that was ever created on a worker."""
        return [
            (worker.name, change.new["metadata"]["name"])
            for worker in self.workers
            for change in worker.server.storage.history[resource]
            if change.old is None
        ]

    def most_jobs_at_once(self, worker, *jobs):
        """Count how many of these jobs ever had a pod there at the same time."""
        live, most = {}, 0
        for change in self[worker].server.storage.history[POD]:
            live.pop(key_of(change.old or change.new), None)
            if change.new and not objects.has_ended(change.new):
                live[key_of(change.new)] = controller_of(change.new)["name"]
            most = max(most, len({job.name for job in jobs}.intersection(live.values())))
        return most

    def _seconds_to_stop(self, pod):
        return self._stops_in[controller_of(pod)["name"]]


class OneCluster(Lab):
    """Jobs go straight to "east", and to the queue "q" unless they name another.

    The manager's operator does not run.
    """

    def __init__(self, **options):
        super().__init__({"east": 99}, **options)
        self.east = self["east"]
        self.manager.start_operator = lambda: None

    def add(self, name, queue="q", **options):
        return super().add(name, on="east", queue=queue, **options)

    def queue(self, gpus=8, name="q", **spec):
        queue = manifests.cluster_queue(name, gpus, **spec)
        self.east.create(queue, manifests.local_queue(name, name))

    def flavors(self, **flavors):
        """Create flavors from (GPUs, spec), and return the part of a queue's spec that has them."""
        listed = []
        for name, (gpus, spec) in flavors.items():
            self.east.create(RESOURCE_FLAVOR.new(name, spec=spec))
            listed.append(
                {"name": name, "resources": [{"name": manifests.GPU, "nominalQuota": gpus}]}
            )
        return {"resourceGroups": [{"coveredResources": [manifests.GPU], "flavors": listed}]}

    def change(self, resource, key, **spec):
        merge(self.east, resource, key, **spec)
        self.settle()


class Submitted:
    """A job, and ways to look at it on any cluster."""

    def __init__(self, fleet, cluster, created):
        self._fleet, self._cluster, self.created = fleet, cluster, created
        self.name, self.key = created["metadata"]["name"], key_of(created)
        self.workload_name = names.workload_name(JOB, self.name, objects.uid_of(created))
        self.workload_key = f"{created['metadata']['namespace']}/{self.workload_name}"

    @property
    def runs_on(self):
        return self._fleet.running_on(self.name)

    @property
    def places(self):
        """The workers that have anything of this job."""
        workers = (worker.name for worker in self._fleet.workers)
        return [name for name in workers if self.workload(name) or self.job(name)]

    @property
    def why(self):
        return objects.reason_to_wait({"status": {}} | (self.workload() or {}))

    @property
    def evictions(self):
        counts = dig(self.workload(), "status", "schedulingStats", "evictions") or ()
        return sum(each["count"] for each in counts)

    @property
    def assignment(self):
        return self.workload()["status"]["admission"]["podSetAssignments"][0]

    def job(self, on=None):
        return self._on(on).get(JOB, self.key)

    def workload(self, on=None):
        return self._on(on).get(WORKLOAD, self.workload_key)

    def uid(self, on=None):
        return dig(self.job(on), "metadata", "uid")

    def status(self, field, on=None):
        return dig(self.job(on), "status", field)

    def state(self, kind, on=None):
        return conditions.state_of(self.workload(on) or {}, kind)

    def holds(self, kind, on=None):
        return conditions.is_true(self.workload(on) or {}, kind)

    def check(self, name=manifests.CHECK):
        listed = dig(self.workload(), "status", "admissionChecks") or ()
        return next((check for check in listed if check["name"] == name), {})

    def answer(self, **fields):
        """Act as the controller of the outside check."""

        def edit(status):
            next(c for c in status["admissionChecks"] if c["name"] == OUTSIDE).update(fields)

        self.edit_status(edit)

    def edit_status(self, edit):
        workload = clone(self.workload())
        edit(workload["status"])
        self._cluster.server.update(WORKLOAD, workload, "/status")

    def set_active(self, is_active):
        merge(self._cluster, WORKLOAD, self.workload_key, active=is_active)
        self._fleet.settle()

    def complete(self, on=None):
        """End its pods, and check that the result reaches the cluster where it was submitted."""
        self._fleet.end_pods(self.name, on=on)
        self._fleet.settle()
        assert conditions.is_true(self.job(), "Complete")
        assert self.holds("Finished")

    def delete(self, on=None):
        self._on(on).delete(JOB, self.key)

    def is_stopping(self, on):
        return any(map(is_deleting, self._fleet[on].pods(self.name)))

    def _on(self, name):
        return self._fleet[name] if name else self._cluster


def _create_outside_check(cluster):
    cluster.create(ADMISSION_CHECK.new(OUTSIDE, spec={"controllerName": "example.com/test"}))
    check = clone(cluster.get(ADMISSION_CHECK, OUTSIDE))
    conditions.set_state(check, "Active", conditions.State(True, "Active", ""), cluster.clock.now())
    cluster.server.update(ADMISSION_CHECK, check, "/status")
