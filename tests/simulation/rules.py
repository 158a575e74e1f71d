"""What must hold after every write. It is judged by stored objects and links, never by a cache."""

from collections import Counter
from functools import partial
from typing import NamedTuple

from fleetqueue.api import conditions, names
from fleetqueue.api.objects import (
    annotations_of,
    controller_of,
    dig,
    is_deleting,
    key_of,
    labels_of,
    namespace_of,
)
from fleetqueue.api.resources import (
    CLUSTER_QUEUE,
    DRAIN_POOL,
    MULTIKUEUE_CLUSTER,
    NODE,
    POD,
    RESOURCE_FLAVOR,
    WORKLOAD,
)
from tests.apiserver.kinds import JOB
from tests.simulation.manifests import GPU
from tests.simulation.objects import (
    drain_state,
    gpus_of,
    holds_quota,
    is_decided,
    is_finished,
    is_ours,
    reservation_of,
    uid_of,
    winner_of,
)

SUBMISSION = "example.com/submission"
"""A label that tells apart jobs of one name, and travels to the worker."""


class Run(NamedTuple):
    """A Job on one cluster."""

    submission: str
    cluster: str
    copy: str | None
    """The UID of its Workload on a worker."""
    policy: str


class Rules:
    def __init__(self, fleet):
        self._fleet, settings = fleet, fleet.manager.configuration.multi_kueue
        self._timeout = settings.lost_timeout
        self._default_policy = "Wait" if settings.worker_lost_timeout is None else "Requeue"
        self._runs = {}  # by the UID of the Job
        self._ended = {}  # by submission
        self._timed_out, self._evacuated = set(), set()  # the UIDs of copies
        self._declared_dead = set()
        self._adopters = set()  # reservations
        self._orphans = {}  # by submission: the key of the job
        self._checks = {
            JOB: (
                self._note_run,
                self._only_ours_is_written,
                self._the_winner_is_recorded_first,
                self._no_orphan_is_stopped_unasked,
            ),
            POD: (self._a_job_runs_once, self._the_charged_flavor_runs),
            WORKLOAD: (
                self._only_ours_is_written,
                self._no_quota_is_exceeded,
                self._the_record_stands,
            ),
            MULTIKUEUE_CLUSTER: (self._note_decisions, self._drains_are_safe),
            NODE: (self._drains_are_safe,),
        }
        self.drainables = {w.name: (fleet.manager, MULTIKUEUE_CLUSTER) for w in fleet.workers}
        for cluster in fleet.clusters.values():
            cluster.server.storage.listeners.append(partial(self._changed, cluster))
            self.drainables |= {key_of(node): (cluster, NODE) for node in cluster.list(NODE)}
        for worker in fleet.workers:
            fleet.link(worker.name).before_answer = partial(self._note_lost_copies, worker)

    def forgotten(self, job):
        self._orphans[labels_of(job)[SUBMISSION]] = key_of(job)

    def _changed(self, cluster, change):
        try:
            for check in self._checks.get(change.resource, ()):
                check(cluster, change)
        except Exception as error:
            self._fleet.time.fail(error)

    def _a_job_runs_once(self, cluster, change):
        """In one place and never after its end, but for what docs/guarantees.md allows."""
        if change.old or not JOB.describes(controller_of(change.new) or {}):
            return
        run, job = self._run_of(change.new), controller_of(change.new)["name"]
        for worker in self._fleet.workers:
            self._note_lost_copies(worker)
        if ended := self._ended.get(run.submission):
            assert self._may_repeat(ended) or self._may_overlap(run), (
                f"{job} runs on {run.cluster} after it finished on {ended.cluster}"
            )
        pods = (pod for cluster in self._fleet.clusters.values() for pod in cluster.pods(job))
        runs = {self._run_of(pod) for pod in pods}
        same = [r for r in runs if r.submission == run.submission and not self._may_overlap(r)]
        assert len(same) <= 1, f"{job} runs in two places: {sorted(r.cluster for r in same)}"

    def _the_charged_flavor_runs(self, cluster, change):
        """Checked as a pod is bound. A flavor that no worker has stands for all."""
        pod, manager = change.new, self._fleet.manager
        node = dig(pod, "spec", "nodeName")
        if not (node and controller_of(pod)) or dig(change.old, "spec", "nodeName"):
            return
        name = annotations_of(pod).get(names.WORKLOAD_ANNOTATION)
        copy = cluster.get(WORKLOAD, f"{namespace_of(pod)}/{name}")
        if not (copy and is_ours(copy) and holds_quota(copy)):
            return
        attempt = annotations_of(copy).get(names.ATTEMPT_ANNOTATION)
        there = _flavor_of(copy)
        selector = dig(cluster.get(RESOURCE_FLAVOR, there), "spec", "nodeLabels") or {}
        if dig(host := cluster.get(NODE, node), "status", "allocatable"):  # else it takes any pod
            assert selector.items() <= labels_of(host).items(), f"{name} is on node {node}"
        offered = {flavor for worker in self._fleet.workers for flavor in _flavors_in(worker)}
        for workload in filter(holds_quota, manager.list(WORKLOAD)):
            if reservation_of(workload) == attempt and _flavor_of(workload) in offered:
                assert _flavor_of(workload) == there, f"{name} runs in flavor {there}"

    def _may_overlap(self, run):
        timed_out = run.copy in self._timed_out
        return run.copy in self._evacuated or (timed_out and run.policy == "Requeue")

    def _may_repeat(self, run):
        """The manager may have moved it before its result could arrive."""
        return self._may_overlap(run) or (run.copy in self._timed_out and run.policy == "Fence")

    def _the_winner_is_recorded_first(self, cluster, change):
        """At some time, since a create may land late."""
        if change.old or change.author != "hub":
            return
        name = annotations_of(change.new)[names.PREBUILT_WORKLOAD]
        states = reversed(self._fleet.manager.history(WORKLOAD))
        assert any(
            w["metadata"]["name"] == name and winner_of(w) == cluster.name for w in states
        ), f"{key_of(change.new)} was sent to {cluster.name} before its winner was recorded"

    def _only_ours_is_written(self, cluster, change):
        obj = change.old or change.new
        if change.author not in ("", cluster.name):
            assert is_ours(obj), f"{key_of(obj)} on {cluster.name} is not ours"

    def _no_quota_is_exceeded(self, cluster, change):
        """By what it hands out. A job that it adopts is charged even if nothing is free."""
        new = change.new or {}
        if cluster is not self._fleet.manager and names.STANDS_FOR_ANNOTATION in annotations_of(
            new
        ):
            self._adopters.add(annotations_of(new)[names.ATTEMPT_ANNOTATION])
        holders = (each for each in cluster.list(WORKLOAD) if holds_quota(each))
        by_job = Counter()  # the slices of an elastic job stand for the same pods
        for each in (each for each in holders if reservation_of(each) not in self._adopters):
            job = annotations_of(each).get(names.SLICE_NAME_ANNOTATION, uid_of(each))
            by_job[job] = max(by_job[job], gpus_of(each))
        held = by_job.total()
        assert held <= quota_of(cluster), f"{cluster.name} has handed out {held} GPUs"

    def _the_record_stands(self, cluster, change):
        """An end is never taken back, and a winner goes only by an eviction."""
        old, new = change.old, change.new
        if old and new:
            assert is_finished(new) or not is_finished(old), f"{key_of(new)} is unfinished again"
            stays = winner_of(old) in (None, winner_of(new))
            assert stays or conditions.is_true(new, "Evicted"), f"{key_of(new)} loses its winner"

    def _no_orphan_is_stopped_unasked(self, cluster, change):
        old, new = change.old, change.new
        if change.author == "hub" != cluster.name and old and (not new or is_deleting(new)):
            is_orphan = labels_of(old)[SUBMISSION] in self._orphans
            assert is_decided(old) or not is_orphan, f"the orphan {key_of(old)} was not asked about"

    def _drains_are_safe(self, cluster, change):
        if not (change.old and change.new) or drain_state(change.old) == drain_state(change.new):
            return
        name, members = key_of(change.new), cluster.list(change.resource)
        away = sorted(key_of(member) for member in members if drain_state(member) != "Idle")
        assert len(away) <= 1 or cluster.list(DRAIN_POOL), f"{away} drain at once"
        if drain_state(change.new) != "DrainComplete":
            return
        self._fleet.fired(f"a drained {change.resource.kind}")
        if change.resource == NODE:
            left = [pod for pod in cluster.pods() if pod["spec"].get("nodeName") == name]
        else:
            left = [pod for pod in self._fleet[name].pods() if self._run_of(pod).copy]
        assert not left, f"{name} counts as drained, and has {key_of(left[0])}"

    def _note_run(self, cluster, change):
        job = change.new or change.old
        if (submission := labels_of(job).get(SUBMISSION)) is None:
            return
        annotations = annotations_of(job)
        policy = annotations.get(names.ON_WORKER_LOST_ANNOTATION, self._default_policy)
        run = Run(submission, cluster.name, annotations.get(names.COPY_UID_ANNOTATION), policy)
        self._runs[uid_of(job)] = run
        if is_decided(job) and "managedBy" not in job["spec"]:
            self._ended[submission] = run
        if cluster is self._fleet.manager and not change.old:
            # It may adopt its namesake, and whatever then becomes of that has been asked for.
            self._orphans = {s: key for s, key in self._orphans.items() if key != key_of(job)}

    def _note_decisions(self, _, change):
        """The administrator's word that a worker is dead, or that its orphans may go."""
        if not (change.old and change.new):
            return
        old, new, name = annotations_of(change.old), annotations_of(change.new), key_of(change.new)
        if new.get(names.OUT_OF_SERVICE_ANNOTATION) != "true":
            self._declared_dead.discard(name)
        elif self._fleet.link(name).is_cut:
            self._declared_dead.add(name)
            self._note_lost_copies(self._fleet[name])
        if old.get(names.CONFIRM_SWEEP_ANNOTATION) != new.get(names.CONFIRM_SWEEP_ANNOTATION):
            for job in self._fleet[name].list(JOB):
                self._orphans.pop(labels_of(job).get(SUBMISSION), None)

    def _note_lost_copies(self, worker):
        silence = self._fleet.time.now - self._fleet.link(worker.name).answered_at
        for lost, applies in (
            (self._timed_out, silence >= self._timeout),
            (self._evacuated, worker.name in self._declared_dead),
        ):
            if applies:
                # A pod may still be stopping there after its copy was deleted.
                copies = (self._run_of(pod).copy for pod in worker.pods())
                lost.update(filter(None, copies), map(uid_of, worker.list(WORKLOAD)))

    def _run_of(self, pod):
        return self._runs[controller_of(pod)["uid"]]


def _flavor_of(workload):
    [assignment] = workload["status"]["admission"]["podSetAssignments"]
    return (assignment.get("flavors") or {}).get(GPU, "")


def _flavors_in(cluster):
    groups = (g for queue in cluster.list(CLUSTER_QUEUE) for g in queue["spec"]["resourceGroups"])
    return {flavor["name"] for group in groups for flavor in group["flavors"]}


def quota_of(cluster):
    return sum(
        int(resource["nominalQuota"])
        for queue in cluster.list(CLUSTER_QUEUE)
        for group in queue["spec"]["resourceGroups"]
        for flavor in group["flavors"]
        for resource in flavor["resources"]
        if resource["name"] == GPU
    )
