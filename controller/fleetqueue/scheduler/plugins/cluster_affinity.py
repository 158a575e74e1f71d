"""What a job's annotations ask of its placement."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import orjson

from fleetqueue.api import names
from fleetqueue.api.models.common import LabelSelector
from fleetqueue.api.selectors import parse_labels
from fleetqueue.workload.model import WorkloadInfo

_selector = lru_cache(maxsize=1024)(parse_labels)


@dataclass(frozen=True)
class Wishes:
    clusters: LabelSelector | None = None
    prefer_clusters: LabelSelector | None = None

    @classmethod
    def of(cls, annotations: Mapping[str, str]) -> "Wishes":
        """Raises ValueError, with the annotation and the position of its fault."""
        parsed = {}
        for key in names.WISH_ANNOTATIONS:
            try:
                parsed[key] = _selector(annotations[key]) if annotations.get(key) else None
            except ValueError as error:
                raise ValueError(f"metadata.annotations[{key}]: {error}") from None
        return cls(parsed[names.CLUSTERS_ANNOTATION], parsed[names.PREFER_CLUSTERS_ANNOTATION])

    def allows(self, cluster_labels: Mapping[str, str]) -> bool:
        return self.clusters is None or self.clusters.matches(cluster_labels)

    def prefers(self, cluster_labels: Mapping[str, str]) -> bool:
        return self.prefer_clusters is not None and self.prefer_clusters.matches(cluster_labels)


def avoids(one: WorkloadInfo, other: WorkloadInfo) -> bool:
    return bool(one.avoid.strip()) and _selects(one.avoid, other.job_labels)


@lru_cache(maxsize=4096)
def _selects(selector: str, labels: str) -> bool:
    try:
        return _selector(selector).matches(dict(orjson.loads(labels or "{}")))
    except (ValueError, TypeError):
        return False  # written past the webhook; its own Workload says what is wrong
