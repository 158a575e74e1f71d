"""Refuses jobs that missed their namespace's default queue because no operator answered.

The webhook that labels them sees nearly every job of the cluster, so it fails open. This policy is
evaluated by the API server itself, and only where its parameter, the LocalQueue, exists.
"""

from collections.abc import Sequence

from fleetqueue.api import names
from fleetqueue.api.objects import Json, Resource
from fleetqueue.api.resources import ADMISSION_POLICY, ADMISSION_POLICY_BINDING, LOCAL_QUEUE
from fleetqueue.integrations.interface import Integration, PodGroups
from fleetqueue.integrations.scope import Scope

NAME = "fleetqueue-default-queue"
MESSAGE = (
    'this namespace queues every job in its LocalQueue "default", and the fleetqueue operator did '
    "not answer; submit the job again when it is running"
)
WITHOUT_QUEUE = {"matchExpressions": [{"key": names.QUEUE_LABEL, "operator": "DoesNotExist"}]}


def objects(kinds: Sequence[Integration], scope: Scope) -> list[tuple[Resource, Json]]:
    jobs = [kind for kind in kinds if not isinstance(kind, PodGroups)]
    rules = [
        {
            "apiGroups": [kind.resource.group],
            "apiVersions": [kind.resource.version],
            "resources": [kind.resource.plural],
            "operations": ["CREATE"],
        }
        for kind in jobs
        if not kind.is_external
    ]
    parents = ", ".join(f"'{kind.resource.kind}'" for kind in jobs if kind.creates("Job"))
    allowed = [
        f"object.metadata.?{field}[?'{names.PREBUILT_WORKLOAD}'].hasValue()"
        for field in ("labels", "annotations")
    ]
    allowed += [
        "object.metadata.?ownerReferences.orValue([]).exists(o, o.kind in variables.owners)"
    ]
    policy = {
        # Until the LocalQueue's CRD is served, the policy is in error. That must hold up nothing.
        "failurePolicy": "Ignore",
        "paramKind": {"apiVersion": LOCAL_QUEUE.api_version, "kind": LOCAL_QUEUE.kind},
        "matchConstraints": {
            "resourceRules": rules,
            "objectSelector": WITHOUT_QUEUE,
            "namespaceSelector": scope.namespaces.model_dump(by_alias=True, exclude_none=True),
        },
        "variables": [{"name": "owners", "expression": f"[{parents}]"}],
        "validations": [
            {"expression": " || ".join(allowed), "message": MESSAGE, "reason": "Forbidden"}
        ],
    }
    binding = {
        "policyName": NAME,
        "paramRef": {"name": names.DEFAULT_QUEUE, "parameterNotFoundAction": "Allow"},
        "validationActions": ["Deny"],
    }
    made = (ADMISSION_POLICY, policy), (ADMISSION_POLICY_BINDING, binding)
    return [(resource, resource.new(NAME, spec=spec)) for resource, spec in made if rules]
