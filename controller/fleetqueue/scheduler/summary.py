"""Makes the small summary of a Workload that stays in memory, with its equivalence class."""

import sys

import orjson

from fleetqueue.api import conditions, min_run_time, names
from fleetqueue.api.conditions import State
from fleetqueue.api.config.queueing import Queueing
from fleetqueue.api.objects import Json, dig
from fleetqueue.integrations.topology import INDEXING
from fleetqueue.nodes.model import sizing_fields
from fleetqueue.scheduler import registry
from fleetqueue.scheduler.framework import implementing
from fleetqueue.scheduler.requests import Constraints
from fleetqueue.workload import binding, claims, info, time_limit
from fleetqueue.workload.info import WorkloadInfo
from fleetqueue.workload.model import Workload

[_sort_key] = implementing(registry.PLUGINS, "sort_key")
_DEFAULTS = Queueing()
_NOT_FROM_THE_JOB = (
    names.FAILED_ON_ANNOTATION,
    names.GROWS_ON_ANNOTATION,
    names.SUCCEEDED_ANNOTATION,
)
_POD_FIELDS = ("nodeName", "nodeSelector", "tolerations", "runtimeClassName")


def summarize(obj: Json, settings: Queueing = _DEFAULTS) -> WorkloadInfo:
    workload = Workload(obj)
    annotations, is_copy = workload.annotations, workload.is_copy
    stop_seconds = time_limit.grace_period(workload) + time_limit.MARGIN
    return WorkloadInfo(
        uid=workload.uid,
        generation=workload.metadata.get("generation", 0),
        local_queue=sys.intern(workload.local_queue),
        rank=_sort_key(workload, settings),
        equivalence_key=sys.intern(equivalence_key(workload)),
        waiting=workload.is_waiting,
        reservation=info.reservation_of(workload),
        winner=workload.winner,
        nominees=tuple(workload.nominees),
        kind=sys.intern(dig(workload.controller, "kind") or ""),
        job_labels=sys.intern(annotations.get(names.JOB_LABELS_ANNOTATION, "")),
        fenced=is_copy and workload.fence_seconds is not None,
        avoid=annotations.get(names.AVOID_ANNOTATION, ""),
        submission=workload.submission,
        restored=workload.is_restored,
        finished=workload.is_finished,
        limit=time_limit.time_to_run(workload) + stop_seconds,
        stop_seconds=stop_seconds,
        serves=time_limit.serves(workload),
        min_run_time=min_run_time.seconds(obj) if is_copy else 0,
        answer=_answer(workload) if is_copy else None,
    )


def constraints_of(workload: Workload) -> Constraints:
    stored, read = workload.annotations, (*registry.ANNOTATIONS, *_NOT_FROM_THE_JOB)
    annotations = {key: stored[key] for key in read if key in stored}
    return Constraints(dig(workload.controller, "kind") or "", annotations)


def equivalence_key(workload: Workload) -> str:
    """Workloads of one LocalQueue with the same key get the same answer from the scheduler."""
    counts = workload.pods_left
    parts = {
        "delegated": names.DELEGATED_ANNOTATION in workload.annotations,
        "copy": workload.is_copy,
        "constraints": tuple(constraints_of(workload)),
        "podSets": [
            {
                "name": pod_set["name"],
                "count": counts[pod_set["name"]],
                "pod": _scheduling_fields(pod_set, workload),
            }
            | ({"minCount": pod_set["minCount"]} if pod_set.get("minCount") else {})
            | _topology_request(pod_set)
            for pod_set in workload.pod_sets
        ],
    }
    if flavors := binding.of(workload):
        parts["flavors"] = [tuple(bound) for bound in flavors]
    return orjson.dumps(parts, option=orjson.OPT_SORT_KEYS).decode()


def _topology_request(pod_set: Json) -> Json:
    if not (stated := pod_set.get("topologyRequest")):
        return {}
    asked = {key: value for key, value in stated.items() if key not in INDEXING}
    return {"topology": asked} if asked else {}


def _scheduling_fields(pod_set: Json, workload: Workload) -> Json:
    # The template is not validated by the API server, so nothing here may assume its form.
    pod = spec if isinstance(spec := dig(pod_set, "template", "spec"), dict) else {}
    fields, job = {key: pod[key] for key in _POD_FIELDS if key in pod}, None
    if affinity := pod.get("affinity"):
        required = dig(affinity, "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
        fields["nodeSelectorTerms"] = dig(required, "nodeSelectorTerms")
        job = dig(workload.controller, "name")
    if pod.get("resourceClaims"):
        fields["claims"] = list(map(tuple, claims.of_pod(pod)))
    stated = {key: value for key, value in fields.items() if value}
    return stated | sizing_fields(pod_set.get("template") or {}, workload.namespace, job)


def _answer(workload: Workload) -> State | None:
    return None if workload.is_reserved else workload.state_of(conditions.QUOTA_RESERVED)
