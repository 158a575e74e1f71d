"""What Kubernetes does by itself: the Job controller, and pods that start and stop.

Pods run nothing: one ends when it is told to.
"""

import asyncio
import itertools

from fleetqueue.api import conditions
from fleetqueue.api.objects import controller_of, dig, is_deleting, join_key, key_of, namespace_of
from fleetqueue.api.resources import POD
from fleetqueue.api.times import format_time
from tests.apiserver.errors import Refused
from tests.apiserver.kinds import JOB
from tests.simulation.objects import has_ended, is_decided, uid_of

_ENDED = {"status": {"phase": "Failed"}}
_FINAL = {"SuccessCriteriaMet": "Complete", "FailureTarget": "Failed"}


class Kubelets:
    def __init__(self, server, time, random):
        self.seconds_to_start = lambda pod: random.choice([0.05, 0.5])
        self.seconds_to_stop = lambda pod: random.choice([0.05, 1, _grace_period(pod)])
        self.holds_back = lambda pod: False
        """True for as long as a pod cannot start."""
        self.reports_stops = False
        """True if a deleted pod shows its end before it goes, as with a real kubelet."""
        self._server, self._time, self._logs = server, time, {}
        server.storage.watchers[POD].append(self._changed)

    def end(self, pod, phase, code=1, reason="Error", **more):
        now, status = format_time(self._server.now()), pod["status"]
        code, reason = (0, "Completed") if phase == "Succeeded" else (code, reason)
        end = {"exitCode": code, "reason": reason, "finishedAt": now, **more}
        end["startedAt"] = status.get("startTime", now)
        name = pod["spec"]["containers"][0]["name"]
        status = {"startTime": end["startedAt"], "phase": phase}
        status["containerStatuses"] = [{"name": name, "state": {"terminated": end}}]
        self._server.update(POD, pod | {"status": status}, "/status")

    def print(self, pod, *lines):
        stamp = format_time(self._server.now(), micro=True)
        self._logs.setdefault(uid_of(pod), []).extend(f"{stamp} {line}\n" for line in lines)

    def log(self, key, params):
        """The chunks of a log. A pod that has printed nothing has none, which spares the reader."""
        pod = self._server.stored(POD, key)
        if (lines := self._logs.get(uid_of(pod))) is None:
            raise Refused(400, "the container is not available")

        async def chunks():
            sent = max(len(lines) - int(params.get("tailLines", len(lines))), 0)
            while True:
                is_over = "follow" not in params or has_ended(self._server.get(POD, key) or _ENDED)
                news, sent = lines[sent:], len(lines)
                yield "".join(news).encode()
                if is_over:
                    return
                await asyncio.sleep(0.1)

        return chunks

    def _changed(self, change):
        old, new = change.old, change.new
        if dig(new, "spec", "nodeName") and not dig(old, "spec", "nodeName"):
            self._time.later(self.seconds_to_start(new), self._start, new)
        elif new and is_deleting(new) and not is_deleting(old):
            self._time.later(min(self.seconds_to_stop(new), _grace_period(new)), self._stop, new)

    def _start(self, pod):
        pod = self._server.get(POD, key_of(pod))
        if pod and not is_deleting(pod) and not has_ended(pod):
            if self.holds_back(pod):
                self._time.later(1, self._start, pod)
                return
            now = format_time(self._server.now())
            ready = {"type": "Ready", "status": "True", "lastTransitionTime": now}
            state = {"running": {"startedAt": now}}
            status = {"conditions": [ready], "containerStatuses": [{"state": state}]}
            status["startTime"] = now
            self._server.update(POD, pod | {"status": status | {"phase": "Running"}}, "/status")

    def _stop(self, pod):
        if dig(now := self._server.get(POD, key_of(pod)), "metadata", "uid") == uid_of(pod):
            if self.reports_stops and not has_ended(now):
                self.end(now, "Failed", 143)
            self._server.delete(POD, key_of(pod), grace=0)


class JobController:
    """It changes pods and their job's status in one step, where a real one takes a moment."""

    def __init__(self, server, later, scheduler):
        self._server, self._later, self._scheduler = server, later, scheduler
        self.is_refused = lambda job: False
        """True if the API server would not take the job's next pod."""
        self._numbers = itertools.count()
        self._counted = set()
        for resource in (JOB, POD):
            server.storage.watchers[resource].append(self._changed)

    def _changed(self, change):
        obj = change.new or change.old
        owner = obj["metadata"] if change.resource == JOB else controller_of(obj)
        if owner:
            self._later(self._sync, join_key(namespace_of(obj), owner["name"]))

    def sync_all(self):
        for job in self._server.list(JOB):
            self._later(self._sync, key_of(job))

    def _sync(self, key):
        job = self._server.get(JOB, key)
        if job is None or "managedBy" in job["spec"]:
            return
        if any(conditions.is_true(job, kind) for kind in _FINAL.values()):
            return
        new = job | {"status": dict(job["status"])}
        status, spec = new["status"], job["spec"]
        for pod in filter(has_ended, self._pods_of(job)):
            if uid_of(pod) not in self._counted and not is_deleting(pod):
                self._counted.add(uid_of(pod))
                counter = pod["status"]["phase"].lower()
                status[counter] = status.get(counter, 0) + 1
        left = spec.get("completions", spec["parallelism"]) - status.get("succeeded", 0)
        if not is_deleting(job):
            self._set_conditions(new, left)
            stopped = spec["suspend"] or is_decided(new)
            self._scale(job, 0 if stopped else min(spec["parallelism"], left))
        pods = [pod for pod in self._pods_of(job) if not has_ended(pod)]
        active = [pod for pod in pods if not is_deleting(pod)]
        status.pop("active", None)
        status |= {"active": len(active)} if active else {}
        status["ready"] = sum(pod["status"]["phase"] == "Running" for pod in active)
        status["terminating"] = len(pods) - len(active)
        if not pods and is_decided(new):
            self._finish(new)
        if new != job:
            self._server.update(JOB, new, "/status")

    def _set_conditions(self, job, left):
        spec, status = job["spec"], job["status"]
        if is_decided(job):
            return
        if status.get("failed", 0) > spec["backoffLimit"]:
            self._declare(job, "FailureTarget", "BackoffLimitExceeded")
        elif left <= 0:
            self._declare(job, "SuccessCriteriaMet", "CompletionsReached")
        elif spec["suspend"] != conditions.is_true(job, "Suspended"):
            reason = "JobSuspended" if spec["suspend"] else "JobResumed"
            self._declare(job, "Suspended", reason, holds=spec["suspend"])
        if not spec["suspend"] or is_decided(job):
            status.setdefault("startTime", format_time(self._server.now()))

    def _finish(self, job):
        for interim, final in _FINAL.items():
            if cause := conditions.find_true(job, interim):
                self._declare(job, final, cause["reason"])
        if conditions.is_true(job, "Complete"):
            job["status"]["completionTime"] = format_time(self._server.now())

    def _declare(self, job, kind, reason, *, holds=True):
        others = [each for each in job["status"].get("conditions", ()) if each["type"] != kind]
        condition = {"type": kind, "status": str(holds), "reason": reason, "message": reason}
        condition["lastTransitionTime"] = format_time(self._server.now())
        job["status"]["conditions"] = [*others, condition]

    def _scale(self, job, wanted):
        active = [pod for pod in self._pods_of(job) if not (has_ended(pod) or is_deleting(pod))]
        for pod in active[wanted:]:
            self._server.delete(POD, key_of(pod))
        for _ in range(wanted - len(active)):
            if not self.is_refused(job):
                self._create_pod(job)

    def _create_pod(self, job):
        template, number = job["spec"]["template"], next(self._numbers)
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": job["metadata"]["name"]}
        owner |= {"uid": uid_of(job), "controller": True, "blockOwnerDeletion": True}
        metadata = template["metadata"] | {"ownerReferences": [owner]}
        spec = self._scheduler.bound_at_once(template["spec"], number)
        self._server.create(POD, POD.new(f"{key_of(job)}-{number}", metadata=metadata, spec=spec))

    def _pods_of(self, job):
        pods = self._server.list(POD)
        return [pod for pod in pods if dig(controller_of(pod), "uid") == uid_of(job)]


def _grace_period(pod):
    return pod["spec"].get("terminationGracePeriodSeconds", 30)
