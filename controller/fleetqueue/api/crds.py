"""CustomResourceDefinitions, generated from the models."""

from dataclasses import dataclass
from typing import Any

import yaml

from fleetqueue.api import resources, versions
from fleetqueue.api.models import (
    cohort,
    drain,
    flavors,
    logs,
    multikueue,
    nodes,
    provisioning,
    queues,
    topology,
    workload,
)
from fleetqueue.api.models.common import Model
from fleetqueue.api.objects import Json, Resource, clone, put
from fleetqueue.api.versions import conversion

SERVICE = "fleetqueue"


def _column(name: str, path: str, kind: str = "string", *, wide: bool = False) -> Json:
    return {"name": name, "type": kind, "jsonPath": path} | ({"priority": 1} if wide else {})


def _condition(kind: str, field: str = "status") -> str:
    return f".status.conditions[?(@.type=='{kind}')].{field}"


_AGE = _column("Age", ".metadata.creationTimestamp", "date")
_ACTIVE = _column("Active", _condition("Active"))
_REASON = _column("Reason", _condition("Active", "reason"))
_MESSAGE = _column("Message", _condition("Active", "message"), wide=True)
_SHARE = _column("Share", ".status.fairSharing.weightedShare", "integer", wide=True)
_PENDING = _column("Pending Workloads", ".status.pendingWorkloads", "integer")
_ADMITTED = _column("Admitted Workloads", ".status.admittedWorkloads", "integer")
# Or the operator would undo an edit of v1beta1's spelling.
_SPELLINGS_AGREE = {
    "rule": "!has(self.priorityClassRef) || !has(self.priorityClassName)"
    " || self.priorityClassRef.name == self.priorityClassName",
    "message": "priorityClassName and priorityClassRef differ; remove priorityClassRef",
}


@dataclass(frozen=True)
class Kind:
    resource: Resource
    model: type[Model]
    short_names: list[str]
    columns: list[Json]
    namespaced: bool = False
    selectable: tuple[str, ...] = ()


KINDS = (
    Kind(
        resources.WORKLOAD,
        workload.Workload,
        ["wl", "kwl", "kueueworkload", "kueueworkloads"],
        [
            _column("Queue", ".spec.queueName"),
            _column("Reserved in", ".status.admission.clusterQueue"),
            _column("Admitted", _condition("Admitted")),
            _column("Cluster", ".status.clusterName"),
            _column("Finished", _condition("Finished")),
            _column("Priority", ".spec.priority", "integer", wide=True),
            _column("Quota", _condition("QuotaReserved", "message"), wide=True),
            _column("Check", ".status.admissionChecks[0].message", wide=True),
        ],
        namespaced=True,
        selectable=(".status.admission.clusterQueue", ".status.clusterName"),
    ),
    Kind(
        resources.CLUSTER_QUEUE,
        queues.ClusterQueue,
        ["cq"],
        [
            _column("Cohort", ".spec.cohortName"),
            _column("Strategy", ".spec.queueingStrategy", wide=True),
            *(_PENDING, _ADMITTED, _SHARE, _ACTIVE, _MESSAGE),
        ],
    ),
    Kind(
        resources.COHORT,
        cohort.Cohort,
        ["co"],
        [_column("Parent", ".spec.parentName"), _SHARE, _ACTIVE, _MESSAGE],
    ),
    Kind(
        resources.LOCAL_QUEUE,
        queues.LocalQueue,
        ["lq", "queue", "queues"],
        [_column("ClusterQueue", ".spec.clusterQueue"), _PENDING, _ADMITTED, _ACTIVE, _MESSAGE],
        namespaced=True,
    ),
    Kind(
        resources.RESOURCE_FLAVOR,
        flavors.ResourceFlavor,
        ["rf", "flavor", "flavors"],
        [_column("Node Labels", ".spec.nodeLabels")],
    ),
    Kind(resources.TOPOLOGY, topology.Topology, ["topo"], []),
    Kind(
        resources.WORKLOAD_PRIORITY_CLASS,
        flavors.WorkloadPriorityClass,
        ["wpc"],
        [_column("Value", ".value", "integer"), _column("Description", ".description", wide=True)],
    ),
    Kind(
        resources.ADMISSION_CHECK,
        multikueue.AdmissionCheck,
        ["ac"],
        [_column("Controller", ".spec.controllerName"), _ACTIVE, _REASON, _MESSAGE],
    ),
    Kind(
        resources.MULTIKUEUE_CLUSTER,
        multikueue.MultiKueueCluster,
        ["mkc"],
        [
            _column("Connected", _condition("Active")),
            _REASON,
            _column("Drain", r".metadata.annotations.fleetqueue\.io/drain-state"),
            _MESSAGE,
        ],
    ),
    Kind(
        resources.MULTIKUEUE_CONFIG,
        multikueue.MultiKueueConfig,
        ["mkconf"],
        [_column("Clusters", ".spec.clusters")],
    ),
    Kind(
        resources.PROVISIONING_REQUEST_CONFIG,
        provisioning.ProvisioningRequestConfig,
        ["prc"],
        [_column("Class", ".spec.provisioningClassName")],
    ),
)
"""Kueue's kinds."""

OWN_KINDS = (
    Kind(
        resources.DRAIN_POOL,
        drain.DrainPool,
        ["dp"],
        [
            _column("Of", ".spec.members"),
            _column("Members", ".status.members", "integer"),
            _column("Budget", ".status.budget", "integer"),
            _column("Waiting", ".status.waiting", "integer"),
            _column("Draining", ".status.draining", "integer"),
            _column("Complete", ".status.drainComplete", "integer"),
            _column("Grace", ".spec.gracePeriod", wide=True),
            *(_ACTIVE, _MESSAGE),
        ],
    ),
    Kind(
        resources.NODE_SUMMARY,
        nodes.NodeSummary,
        ["nsum"],
        [_column("Fixed Flavors", ".fixedFlavors")],
    ),
    Kind(resources.LOG_BUNDLE, logs.LogBundle, ["logb"], []),
)


def name_of(resource: Resource) -> str:
    return f"{resource.plural}.{resource.group}"


def definitions(namespace: str = "kueue-system") -> list[Json]:
    """Build the CRDs. `namespace` is the operator's, whose webhook converts older versions."""
    return [_definition(kind, namespace) for kind in (*KINDS, *OWN_KINDS)]


def files() -> dict[str, str]:
    """The contents of `crds/`, by file name."""
    header = "# Generated by `make generate` from controller/fleetqueue/api/models. Do not edit.\n"
    return {
        f"{crd['spec']['names']['plural']}.yaml": header + yaml.dump(crd, sort_keys=False, width=96)
        for crd in definitions()
    }


def schema_of(model: type[Model]) -> Json:
    generated = model.model_json_schema()
    return _structural(generated, generated.get("$defs", {}))


def _definition(kind: Kind, namespace: str) -> Json:
    resource = kind.resource
    schema = schema_of(kind.model)
    envelope = {"apiVersion": "string", "kind": "string", "metadata": "object"}
    schema["properties"] = {k: {"type": v} for k, v in envelope.items()} | schema["properties"]
    version = {
        "name": resource.version,
        "served": True,
        "storage": True,
        "additionalPrinterColumns": [*kind.columns, _AGE],
    }
    put(version, "subresources", "status" in schema["properties"] and {"status": {}})
    put(version, "selectableFields", [{"jsonPath": path} for path in kind.selectable])
    version["schema"] = {"openAPIV3Schema": schema}
    older = [_older(resource, version, name) for name in versions.older(resource)]
    return resources.CRD.new(
        name_of(resource),
        spec={
            "group": resource.group,
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "names": {
                "kind": resource.kind,
                "listKind": f"{resource.kind}List",
                "plural": resource.plural,
                "singular": resource.kind.lower(),
                "shortNames": kind.short_names,
                "categories": ["fleetqueue"],
            },
            "conversion": _conversion(resource, namespace),
            "versions": [version, *older],
        },
    )


def _older(resource: Resource, newest: Json, name: str) -> Json:
    version: Json = clone(newest) | {"name": name, "storage": False, "deprecated": True}
    # As in Kueue. The API server refuses equal ones in versions whose schemas differ.
    version.pop("selectableFields", None)
    schema = version["schema"]["openAPIV3Schema"]
    if converted := conversion.CONVERTED.get(resource):
        converted.downgrade_schema(schema)
    if resource == resources.WORKLOAD:
        schema["properties"]["spec"]["x-kubernetes-validations"].append(dict(_SPELLINGS_AGREE))
    for column in version["additionalPrinterColumns"]:
        column["jsonPath"] = column["jsonPath"].replace(".cohortName", ".cohort")
    return version


def _conversion(resource: Resource, namespace: str) -> Json:
    if resource not in conversion.CONVERTED:
        return {"strategy": "None"}
    # Until an operator answers, the older versions fail, where "None" would drop their fields.
    service = {"namespace": namespace, "name": SERVICE, "path": conversion.PATH}
    webhook = {"conversionReviewVersions": ["v1"], "clientConfig": {"service": service}}
    return {"strategy": "Webhook", "webhook": webhook}


def _structural(node: Json, shared: Json) -> Json:
    """Pydantic's JSON Schema as Kubernetes wants it: no references, no null, no titles."""
    if {"type": "null"} in node.get("anyOf", ()):
        rest = {key: value for key, value in node.items() if key != "anyOf"}
        return _structural(node["anyOf"][0] | rest, shared)
    if "$ref" in node:
        rest = {key: value for key, value in node.items() if key != "$ref"}
        return _structural(shared[node["$ref"].rpartition("/")[2]] | rest, shared)
    schema: dict[str, Any] = {}
    for key, value in node.items():
        match key:
            case "properties":
                schema[key] = {name: _structural(field, shared) for name, field in value.items()}
            case "items" | "additionalProperties" if isinstance(value, dict):
                schema[key] = _structural(value, shared)
            case "description":
                schema[key] = " ".join(value.split())
            case "default" if isinstance(value, dict):
                schema[key] = {}  # the server then fills in the defaults of the fields
            case _ if key not in ("title", "$defs", "additionalProperties") and value is not None:
                schema[key] = value
    return schema
