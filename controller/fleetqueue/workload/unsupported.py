"""What a Workload can ask for that this cluster's queueing does not act on."""

from fleetqueue.api import names
from fleetqueue.api.objects import Json, annotations_of
from fleetqueue.workload.model import Workload

_ELASTIC = f"{names.KUEUE_GROUP}/elastic-job"


def features(workload: Workload, job: Json | None = None) -> list[str]:
    needs = {
        "elastic jobs": "true"
        in (workload.annotations.get(_ELASTIC), annotations_of(job or {}).get(_ELASTIC)),
    }
    return [name for name, needed in needs.items() if needed]
