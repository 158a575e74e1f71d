"""Refuses new queued jobs while neither program's webhooks are there to suspend them.

Such a job would start without quota, and could never be sent to a worker.
"""

import logging
from collections.abc import Sequence

from fleetqueue.api import names
from fleetqueue.api.objects import Json, Resource
from fleetqueue.kube.client import ApiError, Client
from fleetqueue.policy.job import JobKind
from fleetqueue.policy.submission import Scope

log = logging.getLogger(__name__)

NAME = "fleetqueue-takeover"
_GROUP = "admissionregistration.k8s.io/v1"
POLICY = Resource(_GROUP, "ValidatingAdmissionPolicy", "validatingadmissionpolicies")
BINDING = Resource(_GROUP, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings")
MESSAGE = "fleetqueue is replacing Kueue on this cluster; submit the job again in a minute"


def objects(kinds: Sequence[JobKind], scope: Scope) -> list[tuple[Resource, Json]]:
    rules = [
        {
            "apiGroups": [kind.resource.group],
            "apiVersions": ["*"],
            "resources": [kind.resource.plural],
            "operations": ["CREATE"],
        }
        for kind in kinds
    ]
    queued = f"object.metadata.?labels[?'{names.QUEUE_LABEL}'].hasValue()"
    if scope.unlabelled_jobs:
        queued += " || object.kind != 'Pod'"
    # What a running job makes for itself already has its quota.
    allowed = f"has(object.metadata.ownerReferences) || !({queued})"
    selector = scope.namespaces.model_dump(by_alias=True, exclude_none=True)
    policy = {
        "matchConstraints": {"resourceRules": rules, "namespaceSelector": selector},
        "validations": [{"expression": allowed, "message": MESSAGE, "reason": "Forbidden"}],
    }
    binding = {"policyName": NAME, "validationActions": ["Deny"]}
    return [(POLICY, POLICY.new(NAME, spec=policy)), (BINDING, BINDING.new(NAME, spec=binding))]


async def lift(client: Client) -> None:
    """For the operator, once it can take jobs."""
    for resource in (BINDING, POLICY):
        try:
            await client.request("DELETE", resource.path(NAME))
            log.info('Deleted %s "%s", so that jobs can be submitted', resource.kind, NAME)
        except ApiError as error:
            if error.code not in (403, 404):
                raise
