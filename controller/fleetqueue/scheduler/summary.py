"""Makes the small summary of a Workload that stays in memory, with its equivalence class."""

import sys

import orjson

from fleetqueue.api import conditions, names
from fleetqueue.api.conditions import State
from fleetqueue.api.config.queueing import Queueing
from fleetqueue.api.objects import Json, annotations_of, controller_of, dig, key_of, labels_of
from fleetqueue.scheduler.framework import implementing
from fleetqueue.scheduler.registry import PLUGINS
from fleetqueue.scheduler.requests import Constraints
from fleetqueue.workload import fencing, model
from fleetqueue.workload.model import WorkloadInfo

[_sort_key] = implementing(PLUGINS, "sort_key")
_ANNOTATIONS = {key for plugin in PLUGINS for key in plugin.annotations}
_DEFAULTS = Queueing()
_POD_FIELDS = ("nodeSelector", "tolerations", "overhead", "resources", "runtimeClassName")


def summarize(workload: Json, settings: Queueing = _DEFAULTS) -> WorkloadInfo:
    metadata = workload["metadata"]
    return WorkloadInfo(
        uid=metadata["uid"],
        generation=metadata.get("generation", 0),
        local_queue=sys.intern(model.local_queue_of(workload)),
        rank=_sort_key(workload, key_of(workload), settings),
        equivalence_key=sys.intern(equivalence_key(workload)),
        waiting=model.is_waiting(workload),
        reservation=model.reservation_of(workload),
        winner=model.winner_of(workload),
        nominees=tuple(model.nominees_of(workload)),
        kind=sys.intern(dig(controller_of(workload), "kind") or ""),
        job_labels=sys.intern(annotations_of(workload).get(names.JOB_LABELS_ANNOTATION, "")),
        fenced=fencing.fence_of(workload) is not None,
        avoid=annotations_of(workload).get(names.AVOID_ANNOTATION, ""),
        answer=_answer(workload),
    )


def constraints_of(workload: Json) -> Constraints:
    annotations = {k: v for k, v in annotations_of(workload).items() if k in _ANNOTATIONS}
    return Constraints(dig(controller_of(workload), "kind") or "", annotations)


def equivalence_key(workload: Json) -> str:
    """Workloads of one LocalQueue with the same key get the same answer from the scheduler."""
    counts = model.pods_left(workload)
    parts = {
        "delegated": names.DELEGATED_ANNOTATION in annotations_of(workload),
        "copy": names.ORIGIN_LABEL in labels_of(workload),
        "constraints": tuple(constraints_of(workload)),
        "podSets": [
            {
                "name": pod_set["name"],
                "count": counts[pod_set["name"]],
                "pod": _scheduling_fields(pod_set),
            }
            | ({"minCount": pod_set["minCount"]} if pod_set.get("minCount") else {})
            for pod_set in workload["spec"]["podSets"]
        ],
    }
    return orjson.dumps(parts, option=orjson.OPT_SORT_KEYS).decode()


def _scheduling_fields(pod_set: Json) -> Json:
    # The template is not validated by the API server, so nothing here may assume its form.
    pod = dig(pod_set, "template", "spec")
    fields = {key: dig(pod, key) for key in _POD_FIELDS}
    fields["nodeSelectorTerms"] = dig(
        pod,
        *("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"),
        "nodeSelectorTerms",
    )
    for key in ("containers", "initContainers"):
        if isinstance(containers := dig(pod, key), list):
            fields[key] = [
                {"resources": dig(c, "resources"), "restartPolicy": dig(c, "restartPolicy")}
                for c in containers
            ]
    return {key: value for key, value in fields.items() if value}


def _answer(workload: Json) -> State | None:
    if names.ORIGIN_LABEL not in labels_of(workload) or model.is_reserved(workload):
        return None
    return conditions.state_of(workload, conditions.QUOTA_RESERVED)
