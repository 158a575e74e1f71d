"""Kueue's older API versions. Everything is stored, and handled, as v1beta2.

Most kinds look the same in every version, so the API server converts them by itself. Three differ,
and go through a webhook (`conversion`). Workloads differ too, but a webhook would be called for
every write to one, so they hold both spellings instead (`spelling`).
"""

from fleetqueue.api import resources
from fleetqueue.api.objects import Resource

_SINCE_V1ALPHA1 = (resources.MULTIKUEUE_CLUSTER, resources.MULTIKUEUE_CONFIG)


def older(resource: Resource) -> tuple[str, ...]:
    if resource.api_version != resources.WORKLOAD.api_version:
        return ()
    return ("v1beta1", "v1alpha1") if resource in _SINCE_V1ALPHA1 else ("v1beta1",)
