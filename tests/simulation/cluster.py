"""One cluster: its API server, Kubernetes' controllers, and an operator that can be killed."""

import itertools

from fleetqueue.api import names
from fleetqueue.api.objects import (
    annotations_of,
    clone,
    controller_of,
    dig,
    labels_of,
    with_metadata,
)
from fleetqueue.api.resources import EVENT, NODE, POD, WORKLOAD
from fleetqueue.webhooks import registration
from tests.apiserver.errors import Refused
from tests.apiserver.garbage_collector import GarbageCollector
from tests.apiserver.kinds import JOB, STATEFUL_SET
from tests.apiserver.routes import Routes
from tests.apiserver.server import ApiServer
from tests.simulation import manifests
from tests.simulation.kube_scheduler import KubeScheduler
from tests.simulation.kubernetes import JobController, Kubelets
from tests.simulation.manifests import NAMESPACE
from tests.simulation.network import Link
from tests.simulation.objects import has_ended
from tests.simulation.operator import Operator
from tests.simulation.stateful_sets import StatefulSetController
from tests.simulation.virtual_time import Clock


class Cluster:
    """Reads and edits here are an administrator's, who is never cut off. They take no time."""

    def __init__(self, fleet, name, configuration, skew=0.0):
        self.name, self.configuration = name, configuration
        self.clock = Clock(fleet.time, skew)
        self.server = ApiServer(name, self.clock.now)
        self.routes = Routes(self.server)
        self.routes.admit = self._admit
        self.links = {}
        """From its operator, by the name of the cluster."""
        self.operator = self._process = None
        self.new_archive = lambda: None
        """For each operator that leads. By default there is no history."""
        self._fleet, self._starts = fleet, itertools.count()
        self.kubelets = Kubelets(self.server, fleet.time, fleet.random)
        self.scheduler = KubeScheduler(self.server, self._soon, fleet.random)
        self.job_controller = JobController(self.server, self._soon, self.scheduler)
        StatefulSetController(self.server, fleet.time, self._admit)
        GarbageCollector(self.server, self._soon)
        self.create(*manifests.basics(nodes=[f"{name}-1", f"{name}-2"]))

    def link_to(self, name):
        if name not in self.links:
            self.links[name] = Link(self._fleet, self.name, self._fleet.clusters[name])
        return self.links[name]

    def start_operator(self):
        if self.operator is None:
            self.operator = Operator(self, f"{self.name}-{next(self._starts)}")
            self._process = self._fleet.time.spawn(self.operator.run())
            self._process.add_done_callback(self._exited)

    def kill_operator(self):
        if self.operator:
            self.operator.disconnect()
            self._process.cancel()
            self.operator = self._process = None

    def get(self, resource, key):
        return self.server.get(resource, key)

    def list(self, resource):
        return self.server.list(resource)

    def create(self, *objects):
        """Without webhooks. For a job, use `Fleet.submit`."""
        for obj in objects:
            [resource] = (kind for kind in self.server.kinds if kind.describes(obj))
            self.server.create(resource, obj)

    def add_nodes(self, *names, **options):
        """With the options of `manifests.node`. The nodes without capacity take no more pods."""
        for node in (manifests.node(name, **options) for name in names):
            created = self.server.create(NODE, node)
            self.server.update(NODE, created | {"status": node["status"]}, "/status")

    def edit(self, resource, key, change):
        """`change` alters the object in place."""
        change(obj := clone(self.server.stored(resource, key)))
        self.server.update(resource, obj)

    def annotate(self, resource, key, annotation, value):
        obj = self.server.stored(resource, key)
        annotations = annotations_of(obj) | {annotation: value}
        self.server.update(resource, with_metadata(obj, annotations=annotations))

    def delete(self, resource, key, propagation="Background"):
        self.server.delete(resource, key, propagation)

    def job(self, name):
        return self.get(JOB, f"{NAMESPACE}/{name}")

    def workload(self, job):
        """The one that the job of this name owns."""
        uid = dig(self.job(job), "metadata", "uid")
        return next((w for w in self.list(WORKLOAD) if uid and _owner(w, "uid") == uid), None)

    def pods(self, job=None):
        """Those that have not ended, terminating ones included."""
        pods = (pod for pod in self.list(POD) if not has_ended(pod))
        return [pod for pod in pods if job in (None, _owner(pod, "name"))]

    def events(self, name):
        """The reasons of the Events on the object of this name."""
        return [e["reason"] for e in self.list(EVENT) if e["involvedObject"]["name"] == name]

    def history(self, resource):
        """Every state that any object of the kind has had."""
        return [change.new for change in self.server.storage.history[resource] if change.new]

    def metric(self, name, /, **labels):
        """Summed over the other labels."""
        samples = (
            sample for family in self.operator.metrics.collect() for sample in family.samples
        )
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    async def review(self, path, obj, old=None):
        if self.operator is None:
            raise Refused(500, "failed calling the webhook: connection refused")
        return await self.operator.review(path, obj, old)

    async def _admit(self, resource, obj):
        if resource == POD and names.PARENT_ANNOTATION in annotations_of(obj):
            obj = await self.review(registration.JOIN_GROUP, obj)
        paths = dict.fromkeys((JOB, POD), registration.DEFAULT_JOB)
        path = (paths | {STATEFUL_SET: registration.MARK_TEMPLATES}).get(resource)
        return await self.review(path, obj) if path and names.QUEUE_LABEL in labels_of(obj) else obj

    def _exited(self, process):
        if not process.cancelled() and process.exception():
            self._fleet.time.fail(process.exception())
        elif process is self._process:
            self._fleet.fired("a lost election")
            self.kill_operator()
            self._fleet.time.later(1, self.start_operator)

    def _soon(self, function, *arguments):
        self._fleet.time.later(self._fleet.random.uniform(0.005, 0.1), function, *arguments)


def _owner(obj, field):
    return dig(controller_of(obj), field)
