"""Refuses new queued jobs while neither program's webhooks are there to suspend them.

Such a job would start without quota, and could never be sent to a worker.
"""

import logging
from collections.abc import Collection, Sequence

from fleetqueue.api import names
from fleetqueue.api.objects import Json, Resource
from fleetqueue.integrations.interface import Integration
from fleetqueue.integrations.scope import Scope
from fleetqueue.integrations.serving import ServingKind
from fleetqueue.kube.client import ApiError, Client
from fleetqueue.kube.log_fields import about

log = logging.getLogger(__name__)

NAME = "fleetqueue-takeover"
_GROUP = "admissionregistration.k8s.io/v1"
POLICY = Resource(_GROUP, "ValidatingAdmissionPolicy", "validatingadmissionpolicies")
BINDING = Resource(_GROUP, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings")
MESSAGE = "fleetqueue is replacing Kueue on this cluster; submit the job again in a minute"


def objects(
    kinds: Sequence[Integration],
    serving: Sequence[ServingKind],
    scope: Scope,
    defaulting: Collection[str],
) -> list[tuple[Resource, Json]]:
    """Returns the policy and its binding. In the `defaulting` namespaces, jobs need no label."""
    by_label = [kind.resource for kind in serving]
    rules = [
        {
            "apiGroups": [resource.group],
            "apiVersions": ["*"],
            "resources": [resource.plural],
            "operations": ["CREATE"],
        }
        for resource in (*(kind.resource for kind in kinds if not kind.is_external), *by_label)
    ]
    labelled = (
        f"object.metadata.?labels[?'{names.QUEUE_LABEL}'].hasValue() || "
        f"object.metadata.?annotations[?'{names.PARENT_ANNOTATION}'].hasValue()"
    )
    need_label = ["Pod", *(resource.kind for resource in by_label)]
    implied = "true" if scope.unlabelled_jobs else f"request.namespace in {sorted(defaulting)}"
    # What a running job makes for itself already has its quota. A CronJob's Job has not.
    parents = sorted({"Job", *(kind.resource.kind for kind in kinds)})
    child = f"object.metadata.?ownerReferences.orValue([]).exists(o, o.kind in {parents})"
    allowed = f"{child} || !({labelled} || !(object.kind in {need_label}) && {implied})"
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
            log.info(
                'Deleted %s "%s", so that jobs can be submitted',
                resource.kind,
                NAME,
                extra=about(resource.kind, NAME),
            )
        except ApiError as error:
            if error.code not in (403, 404):
                raise
