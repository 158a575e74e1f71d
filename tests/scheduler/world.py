"""Drives the scheduler step by step. Nothing happens unless the test makes it happen."""

import itertools
from collections import Counter
from dataclasses import replace

from fleetqueue.api import names
from fleetqueue.api.conditions import State
from fleetqueue.api.config.queueing import Queueing
from fleetqueue.api.models.flavors import ResourceFlavorSpec
from fleetqueue.api.models.multikueue import AdmissionCheckSpec, MultiKueueConfigSpec
from fleetqueue.api.models.queues import LocalQueueSpec
from fleetqueue.api.times import format_time
from fleetqueue.queues.config import QueueConfig
from fleetqueue.queues.objects import Check, Cohort, MultiKueueCluster, Queue
from fleetqueue.scheduler import summary
from fleetqueue.scheduler.plan import Grant, Nomination, Waiting
from fleetqueue.scheduler.scheduler import Scheduler
from fleetqueue.scheduler.workers import WorkerStatus
from fleetqueue.workload.info import QuotaReservation

GPU = "nvidia.com/gpu"
PREEMPTS = {"withinClusterQueue": "LowerPriority"}
RECLAIMS = {"reclaimWithinCohort": "Any"}
STRATEGIES = ["LessThanOrEqualToFinalShare", "LessThanInitialShare"]
FAIR = {"fairSharing": {"preemptionStrategies": STRATEGIES}}
MAX_STEPS = 5000


def queue(gpus, *, pods=None, limits=None, **spec):
    """`gpus` is a number, or a number for each flavor."""
    covered = [GPU] if pods is None else [GPU, "pods"]
    flavors = [
        {
            "name": flavor,
            "resources": [
                {"name": GPU, "nominalQuota": amount, **(limits or {})},
                {"name": "pods", "nominalQuota": pods},
            ][: len(covered)],
        }
        for flavor, amount in (gpus if isinstance(gpus, dict) else {"a100": gpus}).items()
    ]
    groups = [{"coveredResources": covered, "flavors": flavors}]
    return {"namespaceSelector": {}, "resourceGroups": groups, **spec}


def cohort(gpus=None, **spec):
    spec = queue(gpus, **spec) if gpus is not None else spec
    return {key: value for key, value in spec.items() if key != "namespaceSelector"}


def queue_config(queues, flavors=None, cohorts=None, settings=None, **fields):
    """Each ClusterQueue gets a LocalQueue of its name in namespace "ml"."""
    parsed = {
        name: Queue.of({"metadata": spec.get("metadata", {}), "spec": spec})
        for name, spec in queues.items()
    }
    specs = {f.name: {} for each in parsed.values() for f in each.spec.flavors} | (flavors or {})
    defaults = {
        "cluster_queues": parsed,
        "cohorts": {name: Cohort.of({"spec": spec}) for name, spec in (cohorts or {}).items()},
        "settings": Queueing.model_validate(settings or {}),
        "local_queues": {f"ml/{name}": LocalQueueSpec(clusterQueue=name) for name in queues},
        "flavors": {name: ResourceFlavorSpec.model_validate(spec) for name, spec in specs.items()},
        "namespaces": {"ml": {}},
    }
    return QueueConfig(**defaults | fields)


class World:
    """One cluster or, given workers, a manager whose queue "q" leads to them."""

    def __init__(self, local, workers=None, strategy="Pack", flavors=None, **parts):
        self.now = 1000.0
        self.scheduler = Scheduler(strategy if workers else None)
        self.infos, self.remote, self.statuses = {}, {name: {} for name in workers or ()}, {}
        self.evictions, self.news, self.worker_configs = {}, [], {}
        self._sequence = itertools.count()
        self.configure(local, flavors, **parts)
        for name, spec in (workers or {}).items():
            self.worker(name, queue_config=spec and queue_config({"q": spec}))

    def configure(self, local, flavors=None, **parts):
        queues = {"q": local} if "resourceGroups" in local else local
        fleet = {}
        if self.remote:
            strategy = {"admissionChecksStrategy": {"admissionChecks": [{"name": "fleet"}]}}
            queues = {name: strategy | spec for name, spec in queues.items()}
            parameters = {"apiGroup": "kueue.x-k8s.io", "kind": "MultiKueueConfig", "name": "all"}
            ours = AdmissionCheckSpec(
                controllerName=names.MULTIKUEUE_CONTROLLER, parameters=parameters
            )
            other, active = AdmissionCheckSpec(controllerName="other"), State(True, "Active", "")
            fleet["checks"] = {"fleet": Check(ours, active), "other": Check(other, active)}
            fleet["multikueue_configs"] = {"all": MultiKueueConfigSpec(clusters=list(self.remote))}
        self.queue_config = queue_config(queues, flavors, **fleet, **parts)
        self.scheduler.configure(self.queue_config)

    def worker(self, name, labels=None, draining=False, weight=0, **status):
        labels = {names.NAME_LABEL: name, **(labels or {})}
        spec = MultiKueueCluster(labels=labels, draining=draining, weight=weight)
        self.worker_configs[name] = status.pop("queue_config", self.worker_configs.get(name))
        self.statuses[name] = replace(self.statuses.get(name, WorkerStatus()), spec=spec, **status)
        self.scheduler.observe_status(name, self.statuses[name], self.worker_configs[name])

    def restart(self):
        self.scheduler = Scheduler("Pack" if self.remote else None)
        self.evictions = {}
        for info in self.infos.values():
            self.scheduler.observe(info.key, info)
        self.scheduler.configure(self.queue_config)
        self.run()  # no worker has answered yet
        for name, status in self.statuses.items():
            for info in self.remote[name].values():
                self.scheduler.workers.observe(
                    name, info.key, info, ours=info.key[3:] in self.infos
                )
            self.scheduler.observe_status(name, status, self.worker_configs[name])
        return self.run()

    def run(self, seconds=0):
        self.now += seconds
        for step, keys in enumerate(self.scheduler.run(self.now)):
            assert step < MAX_STEPS + 3 * len(self.infos), "the scheduler does not come to rest"
            self.news += [key[3:] for key in keys]
        for key, victims in self.scheduler.take_evictions().items():
            self.evictions[key[3:]] = [victim.info.key[3:] for victim in victims]
        return self

    def new(
        self,
        name,
        gpus=1,
        priority=0,
        queue="q",
        labels="{}",
        pod=None,
        sets=({},),
        local=False,
        limit=None,
        **annotated,
    ):
        pod = {"containers": [{"resources": {"limits": {GPU: gpus}}}], **(pod or {})}
        annotations = {f"fleetqueue.io/{k.replace('_', '-')}": v for k, v in annotated.items()}
        annotations[names.SUBMITTED_ANNOTATION] = f"{format_time(self.now)}/{next(self._sequence)}"
        annotations[names.JOB_LABELS_ANNOTATION] = labels
        if self.remote and not local:
            annotations[names.DELEGATED_ANNOTATION] = "true"
        metadata = {"namespace": "ml", "name": name, "uid": name, "annotations": annotations}
        metadata["ownerReferences"] = [{"kind": "Job", "controller": True}]
        pod_sets = [{"name": "main", "count": 1, "template": {"spec": pod}} | each for each in sets]
        spec = {"queueName": queue, "priority": priority, "podSets": pod_sets}
        spec |= {"maximumExecutionTimeSeconds": limit} if limit else {}
        return summary.summarize({"metadata": metadata, "spec": spec})

    def submit(self, name, gpus=1, priority=0, **options):
        self._set(name, self.new(name, gpus, priority, **options))
        return self.run()

    def running(
        self, name, gpus=1, priority=0, on=None, local=False, age=0, flavor="a100", **options
    ):
        """A job that already runs; `local` if it is the worker's own."""
        info = self.new(name, gpus, priority, **options)
        reservation = QuotaReservation(
            info.local_queue[3:],
            {(flavor, GPU): gpus},
            True,
            self.now - age,
            admitted_at=self.now - age,
        )
        info = replace(info, waiting=False, reservation=reservation)
        if on:
            self.set_remote(on, name, info)
        if not local:
            self._set(name, replace(info, winner=on))
        return self

    def set_remote(self, worker, name, info):
        self.remote[worker].pop(name, None)
        self.remote[worker].update({name: info} if info else {})
        self.scheduler.workers.observe(worker, f"ml/{name}", info, ours=name in self.infos)

    def verdict(self, name):
        return self.scheduler.verdict(f"ml/{name}")

    def forecast(self, also=None):
        """The estimates by name."""
        found = self.scheduler.outlook.forecast_at_once(self.now, also)
        return {key[3:]: each for key, each in found.estimates.items()}

    def granted(self):
        return [name for name in self.infos if isinstance(self.verdict(name), Grant)]

    def sent_to(self, name):
        verdict = self.verdict(name)
        return list(verdict.workers) if isinstance(verdict, Grant | Nomination) else []

    def why(self, name):
        """As the fleet view shows it, once it has settled."""
        verdict = self.run().run(seconds=1).verdict(name)
        [(_, explanation)] = self.scheduler.explain([f"ml/{name}"], self.now)
        return explanation.current if explanation else verdict.message

    def write(self, name, unready=()):
        """The Workload comes to show its verdict."""
        info, verdict = self.infos[name], self.verdict(name)
        if isinstance(verdict, Grant):
            assignment = verdict.assignment
            reservation = QuotaReservation(
                assignment.queue,
                assignment.usage,
                not self.remote,
                self.now,
                admission=assignment.admission,
                admitted_at=self.now,
            )
            info = replace(
                info, waiting=False, reservation=replace(reservation, unready_checks=unready)
            )
        elif isinstance(verdict, Waiting):
            info = replace(info, waiting=True, reservation=None)
        self._set(name, replace(info, nominees=verdict.workers if verdict else info.nominees))
        return self.run()

    def checks_pass(self, name):
        info = self.infos[name]
        self._set(name, replace(info, reservation=replace(info.reservation, unready_checks=())))
        return self.run()

    def becomes_ready(self, name):
        info = self.infos[name]
        self._set(name, replace(info, reservation=replace(info.reservation, ready=True)))
        return self.run()

    def reserve_on(self, worker, name):
        info = self.infos[name]
        self.set_remote(
            worker, name, replace(info, reservation=replace(info.reservation, cluster_queue="q"))
        )
        return self.run()

    def start(self, name):
        """Its grant is written and, in a fleet, its first worker admits it and wins."""
        self.write(name)
        if self.remote:
            worker = self.sent_to(name)[0]
            info = self.reserve_on(worker, name).infos[name]
            admitted = replace(info.reservation, admitted=True)
            self._set(name, replace(info, reservation=admitted, winner=worker, nominees=()))
        return self.run()

    def evict(self, *victims, on=None):
        """The first step of eviction: on the manager, or on a worker."""
        for name in victims:
            info = (self.remote[on] if on else self.infos)[name]
            info = replace(info, reservation=replace(info.reservation, stopping=True))
            self.set_remote(on, name, info) if on else self._set(name, info)
        return self.run()

    def gets_stuck(self, name, gpus):
        """It has stopped, but for a pod on a dead node."""
        info = self.infos[name]
        reservation = replace(
            info.reservation, usage={("a100", GPU): gpus}, stopping=True, stuck=True
        )
        self._set(name, replace(info, reservation=reservation))
        return self.run()

    def carry_out(self, preemptor):
        holders = {name for name, info in self.infos.items() if info.reservation}
        self.evict(*(name for name in self.evictions.pop(preemptor) if name in holders))
        self.scheduler.evictions_ended(f"ml/{preemptor}", failed=False)
        return self.run()

    def stopped(self, *victims):
        """The second step: they give up their quota and wait again."""
        for name in victims:
            self._leave_workers(name)
        return self.released(*(name for name in victims if name in self.infos))

    def released(self, *victims):
        """On the manager only."""
        for name in victims:
            info = self.infos[name]
            self._set(name, replace(info, waiting=True, reservation=None, winner=None, nominees=()))
        return self.run()

    def settle(self, limit=200):
        """Carry out every decision, until none is left. Returns those who were evicted."""
        evicted = []
        for _ in range(limit):
            stopping = [
                n for n, i in self.run().infos.items() if i.reservation and i.reservation.stopping
            ]
            if self.evictions:
                preemptor = next(iter(self.evictions))
                running = {n for n, i in self.infos.items() if i.reservation} - set(stopping)
                evicted += [name for name in self.evictions[preemptor] if name in running]
                self.carry_out(preemptor)
            elif stopping:
                self.stopped(stopping[0])
            elif granted := self.granted():
                self.start(granted[0])
            else:
                return evicted
        raise AssertionError(f"preemption cycles: {evicted[-12:]}")

    def held(self):
        """The GPUs that each ClusterQueue holds."""
        held = Counter()
        for reservation in filter(None, (info.reservation for info in self.infos.values())):
            held[reservation.cluster_queue] += sum(
                n for s, n in reservation.usage.items() if s[1] == GPU
            )
        return dict(held)

    def finish(self, name):
        self._leave_workers(name)
        if self.infos.pop(name, None):
            self.scheduler.observe(f"ml/{name}", None)
        return self.run()

    def _leave_workers(self, name):
        for worker, held in self.remote.items():
            if name in held:
                self.set_remote(worker, name, None)

    def _set(self, name, info):
        self.infos[name] = info
        self.scheduler.observe(info.key, info)
