"""What a Workload can ask for that this cluster's queueing does not act on."""

from fleetqueue.api import names
from fleetqueue.api.objects import Json, annotations_of, dig
from fleetqueue.workload.model import Workload

_ELASTIC = f"{names.KUEUE_GROUP}/elastic-job"
_POD_SET_MARK = f"{names.KUEUE_GROUP}/podset-"
_TOPOLOGY_REQUESTS = {"required", "preferred", "unconstrained", "podSetSliceRequiredTopology"}


def features(workload: Workload, job: Json | None = None) -> list[str]:
    pod_sets = workload.pod_sets
    marks = [key for p in pod_sets for key in _keys(dig(p, "template", "metadata", "annotations"))]
    requests = [key for p in pod_sets for key in _keys(p.get("topologyRequest"))]
    needs = {
        "topology-aware scheduling": not _TOPOLOGY_REQUESTS.isdisjoint(requests)
        or any(key.startswith(_POD_SET_MARK) and "topology" in key for key in marks),
        "quota for resourceClaims (DRA)": any(
            dig(p, "template", "spec", "resourceClaims") for p in pod_sets
        ),
        "elastic jobs": "true"
        in (workload.annotations.get(_ELASTIC), annotations_of(job or {}).get(_ELASTIC)),
    }
    return [name for name, needed in needs.items() if needed]


def _keys(mapping: object) -> list[str]:
    return list(mapping) if isinstance(mapping, dict) else []
