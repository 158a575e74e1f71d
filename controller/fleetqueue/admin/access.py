"""What a manager may do on a worker, as RBAC objects."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fleetqueue.api.config import Configuration, Placement
from fleetqueue.api.names import KUEUE_GROUP
from fleetqueue.api.objects import Json, Resource, split_key
from fleetqueue.api.resources import LOG_BUNDLE, NODE_SUMMARY, SERVICE_ACCOUNT
from fleetqueue.integrations import registry
from fleetqueue.integrations.appwrapper import AppWrapper
from fleetqueue.integrations.interface import Elastic, MultiKueueAdapter, PodGroups
from fleetqueue.multikueue import worker_lost

_RBAC_GROUP = "rbac.authorization.k8s.io"
RBAC = f"{_RBAC_GROUP}/v1"
CLUSTER_ROLE = Resource(RBAC, "ClusterRole", "clusterroles")
CLUSTER_ROLE_BINDING = Resource(RBAC, "ClusterRoleBinding", "clusterrolebindings")
ROLE = Resource(RBAC, "Role", "roles")
ROLE_BINDING = Resource(RBAC, "RoleBinding", "rolebindings")
RESOURCES = (SERVICE_ACCOUNT, CLUSTER_ROLE, CLUSTER_ROLE_BINDING, ROLE, ROLE_BINDING)

_READ = "get list watch"


class Right(NamedTuple):
    group: str
    resource: str
    verb: str
    name: str = ""


def rule(group: str, resources: str, verbs: str) -> Json:
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}


# AppWrapper's webhook refuses a component that the sender could not create directly.
_WRAPPED = (
    rule("", "services configmaps secrets persistentvolumeclaims", "create"),
    rule("apps", "deployments statefulsets", "create"),
    rule("apps", "deployments replicasets statefulsets", "get"),  # to tell whose a pod's log is
)
_DRA = (
    rule("resource.k8s.io", "resourceclaimtemplates", "get create update"),
    rule("resource.k8s.io", "deviceclasses resourceslices resourceclaims", "list"),
)


def rules(configuration: Configuration, *, wrappers: bool = False) -> list[Json]:
    """By default, those of examples/fleet/worker-access.yaml, which says what each is for.

    `wrappers` says that the worker has the AppWrapper CRD.
    """
    kinds = [
        k for k in registry.enabled(configuration) if k.supports_multikueue or not k.is_external
    ]
    jobs = [kind.resource for kind in kinds]
    synced = [k for k in kinds if isinstance(k, MultiKueueAdapter) and k.synced_fields]
    edited = [k.resource for k in kinds if k in synced or isinstance(k, Elastic)]
    groups = [k.resource for k in kinds if isinstance(k, PodGroups)]
    return [
        rule(KUEUE_GROUP, "workloads", f"create delete {_READ} update patch"),
        rule(KUEUE_GROUP, "workloads/status", "get patch update"),
        *(rule(job.group, job.plural, f"create delete {_READ}") for job in jobs),
        # Kueue patches, and may be the manager again after a rollback.
        *(rule(job.group, job.plural, "update patch") for job in edited),
        *(rule(pod.group, pod.plural, "update") for pod in groups),
        rule(KUEUE_GROUP, "clusterqueues localqueues resourceflavors admissionchecks", _READ),
        rule(KUEUE_GROUP, "cohorts topologies", _READ),
        rule(NODE_SUMMARY.group, NODE_SUMMARY.plural, _READ),
        rule("", "namespaces limitranges", _READ),
        rule("", "nodes", "list"),
        rule("", "pods", _READ),
        rule("", "pods/log", "get"),
        rule(LOG_BUNDLE.group, LOG_BUNDLE.plural, "list"),
        rule("", "pods/exec pods/portforward", "get create"),
        rule("", "events", "list"),
        rule("", "persistentvolumeclaims", "get"),
        rule("node.k8s.io", "runtimeclasses", _READ),
        rule("coordination.k8s.io", "leases", "list watch create patch")
        | {"resourceNames": [worker_lost.lease_name(configuration.multi_kueue.origin)]},
        *(_WRAPPED if wrappers and AppWrapper().resource in jobs else ()),
        *(_DRA if configuration.resources.device_class_mappings else ()),
        *placement_rules(configuration.fleetqueue.placement),
    ]


def placement_rules(placement: Placement) -> list[Json]:
    copy = "get create update"
    optional = (
        (placement.create_namespaces, rule("", "namespaces", "create")),
        (placement.create_namespaces, rule(KUEUE_GROUP, "localqueues", "create")),
        (placement.copy_config_maps, rule("", "configmaps", copy)),
        (placement.copy_secrets, rule("", "secrets", copy)),
        (placement.copy_services, rule("", "services", copy)),
    )
    return [wider for asked_for, wider in optional if asked_for]


def rights(among: Iterable[Json]) -> Iterator[Right]:
    for each in among:
        fields = (
            each["apiGroups"],
            each["resources"],
            each["verbs"],
            each.get("resourceNames", [""]),
        )
        yield from itertools.starmap(Right, itertools.product(*fields))


def user(name: str) -> Json:
    return {"apiGroup": _RBAC_GROUP, "kind": "User", "name": name}


def granted(key: str, to_grant: list[Json], subject: Json) -> list[Json]:
    """A role and its binding, in the key's namespace or, without one, in all."""
    namespace, name = split_key(key)
    role, binding = (ROLE, ROLE_BINDING) if namespace else (CLUSTER_ROLE, CLUSTER_ROLE_BINDING)
    reference = {"apiGroup": _RBAC_GROUP, "kind": role.kind, "name": name}
    return [role.new(key, rules=to_grant), binding.new(key, roleRef=reference, subjects=[subject])]


def account_names(configuration: Configuration, manager_uid: str, worker: str) -> tuple[str, str]:
    """The usual one, and one for when another manager has that. Leaving must not take another's."""
    origin = re.sub("[^a-z0-9]", "-", configuration.multi_kueue.origin.lower())
    return f"fleetqueue-{origin}-{worker}", f"fleetqueue-{manager_uid[:8]}-{worker}"


def for_account(key: str, to_grant: list[Json]) -> list[Json]:
    """A ServiceAccount that has the manager's rights, and may renew its own token."""
    namespace, name = split_key(key)
    subject = {"kind": SERVICE_ACCOUNT.kind, "name": name, "namespace": namespace}
    renew = rule("", "serviceaccounts/token", "create") | {"resourceNames": [name]}
    return [
        SERVICE_ACCOUNT.new(key, automountServiceAccountToken=False),
        *granted(name, to_grant, subject),
        *granted(key, [renew], subject),
    ]
