"""What Kubernetes does by itself: the Job controller, one pod a job, and the garbage collector."""

import math
from dataclasses import dataclass
from functools import partial

from fleetqueue.api.actions import Delete, Update, UpdateStatus
from fleetqueue.api.objects import (
    controller_of,
    finalizers_of,
    is_deleting,
    key_of,
    without_finalizer,
)
from fleetqueue.api.times import format_time
from fleetqueue.integrations.job import Job, Outcome
from tests.simulation.cluster import BATCH, FOREGROUND


@dataclass
class Pod:
    job: dict
    gone_at: float = math.inf
    """Set once it is terminating."""


class Kubernetes:
    """A pod and its job's status change in one step; real ones show the pod a moment later."""

    def __init__(self, cluster, grace):
        self.cluster, self._grace = cluster, grace
        self.pods = {}
        """By the UID of their job."""
        self.on_start = self.on_finish = lambda job: None
        self._planned = -1, []

    def steps(self):
        if self._planned[0] != (state := (self.cluster.version, self.next_wake(), len(self.pods))):
            self._planned = state, [*self._job_steps(), *self._collector_steps()]
        now = self.cluster.clock.now
        ended = [partial(self._reap, uid) for uid, pod in self.pods.items() if pod.gone_at <= now]
        return self._planned[1] + ended

    def next_wake(self):
        return min((pod.gone_at for pod in self.pods.values()), default=math.inf)

    def running(self):
        return [uid for uid, pod in self.pods.items() if pod.gone_at == math.inf and self._job(uid)]

    def finish(self, uid):
        job = self._job(uid)
        if not is_deleting(job):
            del self.pods[uid]
            status = BATCH.idle_status(job, Outcome(True, "done"), self.cluster.clock.now)
            self.cluster.apply(UpdateStatus(job | {"status": status}))
            self.on_finish(job)

    def _job(self, uid):
        job = self.cluster.stored(self.pods[uid].job)
        return job if job and job["metadata"]["uid"] == uid else None

    def _job_steps(self):
        for obj in self.cluster.jobs.values():
            if _wants_a_pod(obj) and obj["metadata"]["uid"] not in self.pods:
                yield partial(self._start, obj)
        for uid, pod in self.pods.items():
            if pod.gone_at == math.inf and not ((job := self._job(uid)) and _wants_a_pod(job)):
                yield partial(self._terminate, uid)

    def _collector_steps(self):
        cluster = self.cluster
        owners = {job["metadata"]["uid"] for job in cluster.jobs.values() if not is_deleting(job)}
        blocked = set(self.pods)
        for workload in cluster.workloads.values():
            if owner := controller_of(workload):
                blocked.add(owner["uid"])
                if owner["uid"] not in owners and not is_deleting(workload):
                    yield partial(cluster.apply, Delete(workload))
        for job in cluster.jobs.values():
            if FOREGROUND in finalizers_of(job) and job["metadata"]["uid"] not in blocked:
                yield partial(cluster.apply, Update(without_finalizer(job, FOREGROUND)))

    def _start(self, job):
        uid = job["metadata"]["uid"]
        self.pods[uid] = Pod(job)
        self._report(uid, active=1, ready=1, startTime=format_time(self.cluster.clock.now))
        self.on_start(job)

    def _terminate(self, uid):
        self.pods[uid].gone_at = self.cluster.clock.now + self._grace()
        self._report(uid, active=0, ready=0, terminating=1)

    def _reap(self, uid):
        self._report(uid, terminating=0)
        del self.pods[uid]

    def _report(self, uid, **status):
        self.cluster.clock.note(self.cluster.name, "pod", key_of(self.pods[uid].job), status)
        if job := self._job(uid):
            self.cluster.apply(UpdateStatus(job | {"status": job["status"] | status}))


def _wants_a_pod(obj):
    job = Job(BATCH, obj)
    return not (job.suspended or job.delegated or is_deleting(obj) or job.decided)
