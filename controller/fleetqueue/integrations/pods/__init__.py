"""Plain Pods, and groups of them.

A Pod cannot be suspended. A scheduling gate holds it back, and only deletion stops it. On a manager
it stays gated, and shows the status of the Pod of the same name on the worker.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from fleetqueue.api import conditions, names
from fleetqueue.api.actions import Action, Write
from fleetqueue.api.objects import Json, annotations_of, clone, is_deleting, labels_of
from fleetqueue.api.resources import POD
from fleetqueue.integrations import templates
from fleetqueue.integrations.interface import (
    MultiKueueAdapter,
    Outcome,
    PodGroups,
    PodSet,
    WithReclaimablePods,
    WithValidation,
)
from fleetqueue.integrations.job import Job
from fleetqueue.integrations.pods import assembly, pod_info, replaced, statuses, upkeep, writes
from fleetqueue.workload.model import Workload


class Pods(PodGroups, WithReclaimablePods, WithValidation, MultiKueueAdapter):
    resource = POD
    framework = "pod"
    shows_terminating_pods = True
    pod_index_label = names.POD_INDEX_LABEL
    selector = f"{names.MANAGED_LABEL}=true"

    def group_of(self, obj: Json) -> str | None:
        return pod_info.group_of(obj)

    def creates(self, kind: str) -> bool:
        return False

    def alone(self, pod: Json) -> Json:
        job = assembly.job_without_workload([pod], 1)
        job["spec"]["alone"] = True
        return job

    def assemble(self, pods: list[Json], workload: Workload | None, for_fleet: bool) -> list[Json]:
        running = workload is not None and not workload.is_finished
        owners = workload.owners if workload and running else ()
        known = {owner["uid"] for owner in owners}

        def matters(pod: Json) -> bool:
            owns = pod["metadata"]["uid"] in known and not is_deleting(pod)
            return owns or pod_info.has_finalizer(pod) or not pod_info.has_ended(pod)

        def workload_of(pod: Json) -> Workload | None:
            ours = workload and workload.owner_uid in (None, Job(self, pod).uid)
            return workload if ours else None

        jobs = _by_job(list(filter(matters, pods)))
        return [assembly.local_job(each, workload_of(each[0]), for_fleet) for each in jobs]

    def assemble_remote(self, pods: list[Json]) -> list[Json]:
        return [
            assembly.job_without_workload(each, pod_info.group_size(each[0]))
            for each in _by_job(pods)
        ]

    def parts(self, job: Json) -> list[Json]:
        pods: list[Json] = job["spec"]["pods"]
        return pods

    def is_whole(self, job: Json) -> bool:
        return bool(0 < job["spec"]["size"] <= sum(p["count"] for p in job["spec"]["podSets"]))

    def awaits_replacements(self, job: Json) -> bool:
        if not pod_info.group_of(job) or names.ORIGIN_LABEL in labels_of(job):
            return False  # a manager sends pods one by one, and looks after its own group
        eager = pod_info.is_fast_admitted(job)
        # After an eviction it starts whole, and the first replacement does not run alone.
        lacks_some = not eager and any(map(replaced.kept_until, self.parts(job)))
        return not self.has_pods(job) and (lacks_some or not assembly.startable(job))

    def eviction_reason(self, job: Json) -> str | None:
        evicted = filter(pod_info.was_evicted, self.parts(job))
        mark = conditions.find(next(evicted, {}), pod_info.TERMINATION_TARGET)
        return mark.get("reason", "").removeprefix(pod_info.EVICTED_DUE_TO) if mark else None

    def gated(self, pod: Json) -> Json:
        pod = clone(pod)
        metadata = pod["metadata"]
        metadata.setdefault("labels", {})[names.MANAGED_LABEL] = "true"
        if pod_info.group_of(pod):
            metadata.setdefault("annotations", {})[names.ROLE_ANNOTATION] = pod_info.role_of(pod)
        # A parent needs no result, and cannot replace a pod whose name is still taken.
        if not (pod_info.has_finalizer(pod) or names.PARENT_ANNOTATION in annotations_of(pod)):
            metadata.setdefault("finalizers", []).append(names.POD_FINALIZER)
        if index := labels_of(pod).get(
            annotations_of(pod).get(names.POD_INDEX_LABEL_ANNOTATION, "")
        ):
            metadata["labels"][names.POD_INDEX_LABEL] = index
        # Its flavor may turn out to have a Topology, and no gate can be added to a stored Pod.
        templates.add(
            metadata, pod["spec"], [{"schedulingGates": [pod_info.GATE, templates.TOPOLOGY_GATE]}]
        )
        return pod

    def writes(self, action: Write) -> list[Write]:
        return list(writes.of(action)) if "pods" in action.obj["spec"] else [action]

    def remote_writes(self, wanted: Json, remote: Json) -> list[Write]:
        return list(writes.remote_writes(wanted, remote))

    def upkeep(
        self, pods: list[Json], job: Json | None, workload: Workload | None, now: float
    ) -> list[Action]:
        return upkeep.decide(pods, Job(self, job) if job else None, workload, now)

    def fault(self, job: Json) -> str | None:
        pod, group = self.parts(job)[0], pod_info.group_of(job)
        size = f"metadata.annotations[{names.POD_GROUP_SIZE_ANNOTATION}]"
        if not group and names.POD_GROUP_SIZE_ANNOTATION in annotations_of(job):
            return f"{size}: needs the label {names.POD_GROUP} too"
        if pod_info.group_size(job) < 1:
            return f"{size}: must be the number of pods with its {names.POD_GROUP}"
        if group and Job(self, job).prebuilt_workload not in (None, group):
            return f"metadata.annotations[{names.PREBUILT_WORKLOAD}]: must name the pod group"
        if pod["spec"].get("nodeName") and not labels_of(pod).get(names.MANAGED_LABEL):
            return "spec.nodeName: a pod that has a node cannot wait; use a nodeSelector"
        return None

    def update_fault(self, old: Json, new: Json) -> str | None:
        if not labels_of(old).get(names.MANAGED_LABEL):
            return None
        if labels_of(new).get(names.MANAGED_LABEL) != "true":
            return f"metadata.labels[{names.MANAGED_LABEL}]: cannot be changed"
        if not labels_of(new).get(names.QUEUE_LABEL):
            return f"metadata.labels[{names.QUEUE_LABEL}]: cannot be removed; delete the Pod"
        if pod_info.group_of(old) != pod_info.group_of(new):
            return f"{names.POD_GROUP}: cannot be changed"
        return None

    def pod_sets(self, job: Json) -> list[PodSet]:
        return [PodSet(p["name"], p["count"], p["template"]) for p in job["spec"]["podSets"]]

    def pod_labels(self, job: Json) -> dict[str, str]:
        return {names.MANAGED_LABEL: "true"}

    def prepare(self, job: Json, added: Mapping[str, Sequence[Json]]) -> None:
        job["spec"]["added"] = added

    def outcome(self, job: Json) -> Outcome | None:
        ended = [each for each in job["status"].values() if each.get("phase") in pod_info.ENDED]
        succeeded, size = sum(each["phase"] == "Succeeded" for each in ended), job["spec"]["size"]
        if not pod_info.group_of(job) or "alone" in job["spec"]:
            return Outcome(bool(succeeded), ended[0].get("message", "")) if ended else None
        if pod_info.is_serving(job):
            return None
        pods = self.parts(job)
        # A manager sends pods one by one, so a missing one may be yet to come.
        broken = len(ended) > succeeded or not Job(self, job).prebuilt_workload
        if succeeded >= size or (_is_final(pods) and broken and len(ended) == len(pods)):
            return Outcome(succeeded >= size, f"Pods succeeded: {succeeded}/{size}.")
        return None

    def has_pods(self, job: Json) -> bool:
        shown = any(status.get("phase") == "Running" for status in job["status"].values())
        return shown or any(map(pod_info.may_be_running, self.parts(job)))

    def pods_ready(self, job: Json) -> bool:
        ready = sum(
            status.get("phase") == "Succeeded" or conditions.is_true({"status": status}, "Ready")
            for status in job["status"].values()
        )
        if names.ORIGIN_LABEL in labels_of(job):
            # Those that succeeded on an earlier worker are not sent. The manager counts them all.
            return 0 < ready == sum(s.get("phase") != "Failed" for s in job["status"].values())
        if _is_final(self.parts(job)):  # evicting it for a failed pod would only kill the rest
            ready += sum(status.get("phase") == "Failed" for status in job["status"].values())
        return bool(ready >= job["spec"]["size"])

    def reclaimable_pods(self, job: Json) -> Mapping[str, int]:
        if not pod_info.group_of(job) or names.SERVING_GROUP_ANNOTATION in annotations_of(job):
            return {}
        done = (
            p for p in self.parts(job) if pod_info.counts_toward_group(p) and pod_info.has_ended(p)
        )
        return Counter(map(pod_info.role_of, done))

    def merged_status(self, job: Json, remote: Json) -> Json:
        status, here = dict(job["status"]), {pod_info.name_of(p): p for p in self.parts(job)}
        for pod in self.parts(remote):
            name = pod_info.name_of(pod)
            known = name in status and remote["status"].get(name)
            if known and not (
                pod_info.has_ended(here[name]) or writes.is_predecessor(pod, here[name])
            ):
                status[name] = statuses.merged(status[name], remote["status"][name])
        return status

    def idle_status(self, job: Json, outcome: Outcome | None, now: float) -> Json:
        idle: Json = statuses.GATED
        if outcome:
            idle = {"phase": "Succeeded" if outcome.succeeded else "Failed"}
            idle |= {"message": outcome.message} if outcome.message else {}
        return {
            name: status if status.get("phase") in pod_info.ENDED else idle
            for name, status in job["status"].items()
        }


def _is_final(pods: list[Json]) -> bool:
    """True if the group has declared that no failed pod will be replaced."""
    return any(annotations_of(pod).get(names.RETRIABLE_ANNOTATION) == "false" for pod in pods)


def _by_job(pods: list[Json]) -> list[list[Json]]:
    group = [pod for pod in pods if pod_info.group_of(pod)]
    return ([group] if group else []) + [[pod] for pod in pods if not pod_info.group_of(pod)]
