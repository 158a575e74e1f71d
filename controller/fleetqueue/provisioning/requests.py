"""The ProvisioningRequests that a Workload should have. Their names and owners are Kueue's."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import orjson

from fleetqueue.api import conditions, names
from fleetqueue.api.actions import Delete
from fleetqueue.api.conditions import EVICTED
from fleetqueue.api.models.provisioning import ProvisioningRequestConfigSpec
from fleetqueue.api.objects import Json, annotations_of, controller_of, dig, join_key, put
from fleetqueue.api.resources import POD_TEMPLATE, PROVISIONING_REQUEST
from fleetqueue.provisioning import pod_sets
from fleetqueue.provisioning.pod_sets import PodSet
from fleetqueue.queues.config import QueueConfig
from fleetqueue.workload.model import Phase, Workload

MADE_FOR_ANNOTATION = "fleetqueue.io/made-for"
"""A digest of the reservation. A later one has a request of the same name, for other nodes."""
_HASHED_FROM = 247


class Wanted(NamedTuple):
    """The request that one check needs for the Workload's present reservation."""

    workload: Workload
    check: Json
    config: ProvisioningRequestConfigSpec
    pod_sets: Sequence[PodSet]

    @property
    def name(self) -> str:
        return name_of(self.workload, self.check)

    @property
    def parameters(self) -> dict[str, str]:
        prefix = names.PROVISIONING_PARAMETER_PREFIX
        own = {k: v for k, v in self.workload.annotations.items() if k.startswith(prefix)}
        return (self.config.parameters or {}) | {k.removeprefix(prefix): v for k, v in own.items()}

    @property
    def digest(self) -> str:
        sets = [(p.names, p.count, p.template["spec"].get("nodeSelector")) for p in self.pod_sets]
        content = orjson.dumps([self.workload.attempt, sets], option=orjson.OPT_SORT_KEYS)
        return hashlib.sha256(content).hexdigest()[:16]

    def among(self, requests: Mapping[str, Json]) -> Json | None:
        """A request of this name that asks for something else does not count."""
        if (request := owned(self.workload, requests).get(self.name)) is None:
            return None
        spec = request["spec"]
        is_same = (
            annotations_of(request).get(MADE_FOR_ANNOTATION) in (None, self.digest)  # Kueue's: none
            and spec["provisioningClassName"] == self.config.provisioning_class_name
            and self.parameters.items() <= (spec.get("parameters") or {}).items()
        )
        return request if is_same else None

    def objects(self) -> tuple[list[Json], Json]:
        """Its PodTemplates, which must exist first, and the request."""
        templates = [
            POD_TEMPLATE.new(
                self._key(_limited(f"ppt-{self.name}-{each.names[0]}")),
                metadata=self._metadata(),
                template=each.template,
            )
            for each in self.pod_sets
        ]
        spec: Json = {
            "provisioningClassName": self.config.provisioning_class_name,
            "podSets": [
                {"podTemplateRef": {"name": template["metadata"]["name"]}, "count": each.count}
                for template, each in zip(templates, self.pod_sets, strict=True)
            ],
        }
        put(spec, "parameters", self.parameters)
        key = self._key(self.name)
        return templates, PROVISIONING_REQUEST.new(key, metadata=self._metadata(), spec=spec)

    def _key(self, name: str) -> str:
        return join_key(self.workload.namespace, name)

    def _metadata(self) -> Json:
        return {
            "labels": {names.MANAGED_LABEL: "true"},
            "annotations": {MADE_FOR_ANNOTATION: self.digest},
            "ownerReferences": [self.workload.reference | {"controller": True}],
        }


def wanted(workload: Workload, check: Json, queue_config: QueueConfig) -> Wanted | None:
    """For a Workload that holds quota. None if the check has no ProvisioningRequestConfig."""
    if (config := queue_config.provisioning_config(check["name"])) is None:
        return None
    sets = pod_sets.requested(workload, config, queue_config.flavors)
    return Wanted(workload, check, config, sets)


def decide(
    workload: Workload, requests: Mapping[str, Json], queue_config: QueueConfig
) -> list[Delete | Wanted]:
    """What to delete, and then what to create. `requests` name this Workload, and are by name."""
    is_over = workload.is_finished or workload.is_true(EVICTED) or workload.is_deleting
    if is_over or not workload.is_reserved:
        return list(map(Delete, requests.values()))
    if workload.phase is not Phase.RESERVED:
        # A running job keeps its nodes, but one that started without its check needs no more.
        used = {name_of(workload, check) for check in workload.checks}
        unused = (obj for name, obj in requests.items() if name not in used)
        return [Delete(obj) for obj in unused if not conditions.is_true(obj, "Provisioned")]
    kept, missing = set(), []
    for check in workload.checks:
        if not queue_config.is_provisioning(check["name"]):
            continue
        if check["state"] != "Pending":
            kept.add(name_of(workload, check))
        elif (want := wanted(workload, check, queue_config)) and want.pod_sets:
            if want.among(requests):
                kept.add(want.name)
            elif workload.is_wanted:
                missing.append(want)
    return [*(Delete(obj) for name, obj in requests.items() if name not in kept), *missing]


def owned(workload: Workload, requests: Mapping[str, Json]) -> dict[str, Json]:
    """Without those of an earlier Workload of the same name."""
    return {n: r for n, r in requests.items() if dig(controller_of(r), "uid") == workload.uid}


def attempt_of(check: Json) -> int:
    return int(check.get("retryCount", 0)) + 1


def name_of(workload: Workload, check: Json) -> str:
    return _limited(f"{workload.name}-{check['name']}-{attempt_of(check)}")


def _limited(name: str) -> str:
    if len(name) <= _HASHED_FROM:
        return name
    digest = hashlib.sha1(name.encode(), usedforsecurity=False).hexdigest()
    return f"{name[:_HASHED_FROM].rstrip('.')}-{digest[:5]}"
