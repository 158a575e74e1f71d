"""A provisioning check on a real API server. The test speaks for the autoscaler."""

from e2e.support.team import settled
from e2e.support.waiting import eventually
from fleetqueue.api import crds, names
from fleetqueue.api.resources import (
    ADMISSION_CHECK,
    CRD,
    PROVISIONING_REQUEST,
    PROVISIONING_REQUEST_CONFIG,
)

_NAMES = {"kind": PROVISIONING_REQUEST.kind, "plural": PROVISIONING_REQUEST.plural}
_VERSION = {
    "name": PROVISIONING_REQUEST.version,
    "served": True,
    "storage": True,
    "subresources": {"status": {}},
    "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
}
REQUEST_CRD = CRD.new(
    crds.name_of(PROVISIONING_REQUEST),
    spec={
        "group": PROVISIONING_REQUEST.group,
        "scope": "Namespaced",
        "names": _NAMES,
        "versions": [_VERSION],
    },
)


def install(cluster):
    if not cluster.get(CRD, REQUEST_CRD["metadata"]["name"]):
        cluster.create(CRD, REQUEST_CRD)
    eventually(lambda: cluster.kubectl("get", "--raw", PROVISIONING_REQUEST.collection()).stdout)


def check(team, cluster):
    """Returns the name of an active check."""
    name, kind = f"{team.name}-nodes", PROVISIONING_REQUEST_CONFIG
    team.make(cluster, kind, kind.new(name, spec={"provisioningClassName": "example.com"}))
    parameters = {"apiGroup": kind.group, "kind": kind.kind, "name": name}
    spec = {"controllerName": names.PROVISIONING_CONTROLLER, "parameters": parameters}
    team.make(cluster, ADMISSION_CHECK, ADMISSION_CHECK.new(name, spec=spec))
    eventually(lambda: settled(cluster, ADMISSION_CHECK, name).holds)
    return name


def provision(cluster, key):
    done = {"type": "Provisioned", "status": "True", "reason": "Provisioned", "message": "Done"}
    done["lastTransitionTime"] = "2026-01-01T00:00:00Z"
    cluster.patch(PROVISIONING_REQUEST, key, {"status": {"conditions": [done]}}, "/status")
