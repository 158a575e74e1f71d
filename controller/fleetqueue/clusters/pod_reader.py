"""Reads one job's pods and Events, on this cluster or a worker. Nothing is watched for this."""

from collections import Counter
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from fleetqueue.api import names
from fleetqueue.api.conditions import ADMITTED
from fleetqueue.api.objects import (
    Json,
    Resource,
    dig,
    is_deleting,
    join_key,
    key_of,
    labels_of,
)
from fleetqueue.api.resources import EVENT, PERSISTENT_VOLUME_CLAIM, POD
from fleetqueue.clusters.job_cache import JobCache
from fleetqueue.integrations.job import Job
from fleetqueue.kube.client import ApiError, Client
from fleetqueue.lifecycle import pending_pods
from fleetqueue.lifecycle.pending_pods import Event, Evidence, PodState
from fleetqueue.nodes.model import LIVE_PODS, ElasticGate
from fleetqueue.workload.model import AnyWorkload, first_workload_of

PAGE_SIZE = 500
MAX_CHILDREN = 5
MAX_CLAIMS = 10


@dataclass(frozen=True)
class PodReader:
    client: Client
    jobs: JobCache
    job: Job
    workload: AnyWorkload
    """The job's Workload on that cluster."""

    async def pods(self, now: float, *, succeeded: bool) -> list[PodState]:
        """Without terminating ones. A long job may have `succeeded` pods by the thousand."""
        if self.job.is_plain_pods:
            return [pending_pods.state_of(p, now) for p in self.job.parts if not is_deleting(p)]
        found = {}
        for labels in self.job.kind.pod_selectors(self.job.obj):
            selector = ",".join(f"{k}={v}" for k, v in labels.items()) or names.POD_SET_LABEL
            fields = "" if succeeded else "status.phase!=Succeeded"
            async for pod in self._list(POD, labelSelector=selector, fieldSelector=fields):
                # Jobs of two kinds may have one name. Kueue does not always annotate pods.
                is_its = self.workload.has_pod(pod) if first_workload_of(pod) else labels
                if is_its and not (is_deleting(pod) or ElasticGate.of(pod)):
                    found[pod["metadata"]["uid"]] = pending_pods.state_of(pod, now)
        return list(found.values())

    async def past_their_gate(self) -> Counter[str]:
        """Counts an elastic job's pods that use quota, terminating ones too, by pod set."""
        found = {}
        for labels in self.job.kind.pod_selectors(self.job.obj):
            selector = ",".join(f"{k}={v}" for k, v in labels.items())
            async for pod in self._list(POD, labelSelector=selector, fieldSelector=LIVE_PODS):
                if self.workload.has_pod(pod) and not ElasticGate.of(pod):
                    found[key_of(pod)] = labels_of(pod).get(names.POD_SET_LABEL, "")
        return Counter(found.values())

    async def evidence(
        self, pods: list[PodState], is_fixed: Callable[[str], bool | None]
    ) -> Evidence:
        """`is_fixed` answers for the pool of a pod set."""
        job, events, claims, fixed = self.job, {}, {}, None
        for pod in pending_pods.suspects(pods):
            if pod.reason == pending_pods.UNSCHEDULABLE:
                claims, fixed = await self._claims(pod), is_fixed(pod.pod_set)
            if pod.needs_events:
                found = await self._events(f"involvedObject.uid={pod.uid}")
                events[pod.name] = None if found is None else [*map(pending_pods.event_of, found)]
        wanted = sum(pod_set.size for pod_set in job.pod_sets) - sum(job.reclaimable_pods.values())
        live = sum(pod.phase not in ("Succeeded", "Failed") for pod in pods)
        lacks_pods = live < (wanted if job.held is None else job.held) and not job.is_plain_pods
        refusals = await self._refusals() if lacks_pods else ()
        return Evidence(pods, lacks_pods, refusals, events, claims, fixed)

    async def _refusals(self) -> list[Event] | None:
        job = self.job
        about = "kind!=Pod" if job.kind.creates("Job") else f"uid={job.uid}"
        if (listed := await self._events(f"type=Warning,involvedObject.{about}")) is None:
            return None
        latest: dict[str, tuple[Event, Json]] = {}
        for obj in sorted(listed, key=pending_pods.event_of):
            event, subject = pending_pods.event_of(obj), obj["involvedObject"]
            if event.reason in pending_pods.REFUSALS and event.time >= self.workload.since(
                ADMITTED
            ):
                latest[subject.get("uid", "")] = event, subject
        if job.uid in latest:
            return [latest[job.uid][0]]
        # Most controllers name a child after its parent, so those are asked about first.
        name = job.obj["metadata"]["name"]
        others = sorted(latest.values(), key=lambda pair: not pair[1]["name"].startswith(name))
        for event, subject in others[:MAX_CHILDREN]:
            if await self._is_child(subject):
                return [event]
        return []

    async def _is_child(self, reference: Json) -> bool:
        if (entry := self.jobs.entry_for(reference)) is None:
            return False
        key = join_key(self.workload.namespace, reference["name"])
        obj = entry.store.get(key) or await self.client.get(entry.kind.resource, key)
        if obj is None or dig(obj, "metadata", "uid") != reference["uid"]:
            return False
        ancestors = await self.jobs.queued_ancestor(obj, self.client)
        return any(ancestor and ancestor.uid == self.job.uid for ancestor in ancestors)

    async def _claims(self, pod: PodState) -> dict[str, Json | None]:
        """kube-scheduler gives the same reason for a lack of volumes as for a lack of nodes."""
        keys = {name: join_key(self.workload.namespace, name) for name in pod.claims[:MAX_CLAIMS]}
        try:
            return {n: await self.client.get(PERSISTENT_VOLUME_CLAIM, k) for n, k in keys.items()}
        except ApiError as error:
            if error.code != 403:
                raise
            return {}

    async def _events(self, fields: str) -> list[Json] | None:
        """None without the right to them."""
        try:
            return [event async for event in self._list(EVENT, fieldSelector=fields)]
        except ApiError as error:
            if error.code != 403:
                raise
            return None

    async def _list(self, resource: Resource, **selectors: str) -> AsyncIterator[Json]:
        path, params = resource.collection(self.workload.namespace), {"limit": str(PAGE_SIZE)}
        while True:
            page = await self.client.request("GET", path, selectors | params)
            for item in page["items"]:
                yield item
            if not (token := page["metadata"].get("continue")):
                return
            params["continue"] = token
