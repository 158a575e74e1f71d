"""The webhook configurations. Most fail closed, so each matches as little as it can."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from fleetqueue.api import names
from fleetqueue.api.objects import Json, Resource
from fleetqueue.api.resources import (
    CLUSTER_QUEUE,
    COHORT,
    MUTATING_WEBHOOKS,
    POD,
    RESOURCE_FLAVOR,
    TOPOLOGY,
    VALIDATING_WEBHOOKS,
    WORKLOAD,
)
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.integrations import registry
from fleetqueue.integrations.child_jobs import APPLIED_ANNOTATION
from fleetqueue.integrations.interface import Integration, MultiKueueAdapter, PodGroups
from fleetqueue.integrations.scope import Scope
from fleetqueue.integrations.serving import ServingKind, StatefulSet, WithGroups
from fleetqueue.kube.client import FIELD_MANAGER
from fleetqueue.webhooks import default_queue, workload_edits
from fleetqueue.webhooks.serving import INHERITED
from fleetqueue.webhooks.submitter import KEPT, SLICE_LINKS
from fleetqueue.workload.model import FIXED_WHILE_RESERVED

NAME = "fleetqueue"
CALLERS = ((MUTATING_WEBHOOKS, NAME), (VALIDATING_WEBHOOKS, NAME))
"""The objects that make the API server call the operator, and so need its authority."""

ADD_FINALIZER = "add-finalizer"
CHECK_AMOUNTS = "check-amounts"
DEFAULT_JOB = "default-job"
GUARD_JOB = "guard-job"
GUARD_STATUS = "guard-status"
GUARD_WORKLOAD = "guard-workload"
JOIN_GROUP = "join-group"
MARK_TEMPLATES = "mark-templates"
PRUNE_TEMPLATE = "prune-template"
STAMP_CRON_JOB = "stamp-cronjob"
STAMP_JOB = "stamp-job"
STAMP_WORKLOAD = "stamp-workload"
VALIDATE_JOB = "validate-job"
VALIDATE_RESIZE = "validate-resize"
VALIDATE_SCALE = "validate-scale"
VALIDATE_STATUS = "validate-status"
VALIDATE_QUEUE = "validate-clusterqueue"
VALIDATE_WORKLOAD = "validate-workload"
WARN_OF_KIND = "warn-of-kind"
WEBHOOKS = (
    ADD_FINALIZER,
    CHECK_AMOUNTS,
    DEFAULT_JOB,
    GUARD_JOB,
    GUARD_STATUS,
    GUARD_WORKLOAD,
    JOIN_GROUP,
    MARK_TEMPLATES,
    PRUNE_TEMPLATE,
    STAMP_CRON_JOB,
    STAMP_JOB,
    STAMP_WORKLOAD,
    VALIDATE_JOB,
    VALIDATE_RESIZE,
    VALIDATE_SCALE,
    VALIDATE_STATUS,
    VALIDATE_QUEUE,
    VALIDATE_WORKLOAD,
    WARN_OF_KIND,
)

# They are off by default, so users are warned that the queue label is not enough.
_OPTIONAL_KINDS = [kind.resource for kind in registry.ALL if kind.is_optional]
# The API server cannot convert these to the version that is queued: their CRD is another one.
_OTHER_VERSIONS = (Resource("kubeflow.org/v1", "MPIJob", "mpijobs"),)
_JOB = Resource("batch/v1", "Job", "jobs")
_CRON_JOB = Resource("batch/v1", "CronJob", "cronjobs")
_RESIZE = Resource("v1", "Pod", "pods/resize")
_WORKLOAD_STATUS = replace(WORKLOAD, plural=f"{WORKLOAD.plural}/status")
# For webhooks that must not block requests while no operator answers.
_BEST_EFFORT = {"failurePolicy": "Ignore", "timeoutSeconds": 3}


def _changed(*paths: str) -> str:
    return " || ".join(f"object.?{p}.orValue(null) != oldObject.?{p}.orValue(null)" for p in paths)


def _remarked(field: str, key: str) -> str:
    return f"object.metadata.?{field}[?'{key}'] != oldObject.metadata.?{field}[?'{key}']"


def _has(field: str, key: str) -> str:
    return f"has(object.metadata.{field}) && '{key}' in object.metadata.{field}"


_MAY_ADMIT = (
    f"authorizer.group('{WORKLOAD.group}').resource('{WORKLOAD.plural}').subresource('status')"
    ".namespace(request.namespace).check('patch').allowed()"
)
# The operator's edits skip the round trip. Anyone can give its name, so its rights are checked too.
_BY_OPERATOR = f"request.?options.?fieldManager.orValue('') == '{FIELD_MANAGER}' && {_MAY_ADMIT}"
# This guards against mistakes, not against someone who may write a status and gives our name.
_BY_ANOTHER_CONTROLLER = (
    "!(request.?options.?fieldManager.orValue('') in "
    f"['{FIELD_MANAGER}', '{names.ADMISSION_FIELD_MANAGER}'])"
)
_QUEUE = "?status.?admission.?clusterQueue"
_WINNER_OR_QUEUE_CONFLICTS = (
    "(object.?status.?clusterName.hasValue() && "
    "size(object.status.?nominatedClusterNames.orValue([])) > 0) || "
    f"(oldObject.{_QUEUE}.hasValue() && object.{_QUEUE}.hasValue() && "
    f"object.{_QUEUE} != oldObject.{_QUEUE})"
)
# A parent's controller is resuming a Job that has run before, from a template that has changed.
_RESUMED_DIFFERENTLY = (
    "oldObject.spec.?suspend.orValue(false) && "
    f"oldObject.spec.template.?metadata.?labels[?'{names.POD_SET_LABEL}'].hasValue() && "
    f"oldObject.spec.template.?metadata.?annotations[?'{APPLIED_ANNOTATION}'] != "
    f"object.spec.template.?metadata.?annotations[?'{APPLIED_ANNOTATION}']"
)
# The operator's own Workloads are made from jobs that have been checked, and skip the round trip.
_HAND_WRITTEN = (
    f"!({_has('labels', names.JOB_UID_LABEL)}) && !({_has('labels', names.ORIGIN_LABEL)})"
)
_RESTAMPED = _remarked("annotations", names.SUBMITTER_ANNOTATION)
_WORKLOAD_NEEDS_STAMP = (
    f"oldObject == null ? ({_HAND_WRITTEN}) || "
    f"(({' || '.join(_has('annotations', key) for key in KEPT)}) && !{_MAY_ADMIT}) : "
    f"({' || '.join(_remarked('annotations', key) for key in KEPT)} || "
    f"{_remarked('labels', names.ORIGIN_LABEL)}) && !({_BY_OPERATOR}) || "
    f"({' || '.join(_remarked('annotations', key) for key in SLICE_LINKS)}) && !{_MAY_ADMIT}"
)
_MAY_CREATE = (
    f"authorizer.group('{WORKLOAD.group}').resource('{WORKLOAD.plural}')"
    ".namespace(request.namespace).check('create').allowed()"
)
_GUARDED = _changed(
    *(f"metadata.{field}" for field in ("annotations", "labels", "ownerReferences")),
    *(f"spec.{field}" for field in workload_edits.SPEC),
)
_JOB_TEMPLATE = "object.spec.?jobTemplate.?metadata"
_QUEUES_OR_CLAIMS = (
    f"{_JOB_TEMPLATE}.?labels[?'{names.QUEUE_LABEL}'].hasValue() || "
    f"{_JOB_TEMPLATE}.?annotations[?'{names.SUBMITTER_ANNOTATION}'].hasValue()"
)


def configurations(
    kinds: Sequence[Integration],
    serving: Sequence[ServingKind],
    scope: Scope,
    client_config: Callable[[str], Json],
) -> list[tuple[Resource, Json]]:
    """Returns both configurations. `client_config` says where the API server finds a path.

    The chart leaves out a webhook whose name ends in the plural of a kind that is not enabled.
    """

    def webhook(name: str, resources: Sequence[Resource], operations: list[str], when: str) -> Json:
        return {
            "name": f"{name}.fleetqueue.io",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Fail",
            "clientConfig": client_config(f"/{name}"),
            "rules": [
                {
                    "apiGroups": [resource.group],
                    "apiVersions": [resource.version],
                    "resources": [resource.plural],
                    "operations": operations,
                }
                for resource in resources
            ],
            "matchConditions": [{"name": "needed", "expression": when}],
        }

    def called(name: str) -> Json:
        return {"name": f"{name}.fleetqueue.io"}

    jobs = [
        kind.resource for kind in kinds if not (isinstance(kind, PodGroups) or kind.is_external)
    ]
    pods = [kind.resource for kind in kinds if isinstance(kind, PodGroups)]
    labelled = {
        "objectSelector": {"matchExpressions": [{"key": names.QUEUE_LABEL, "operator": "Exists"}]}
    }
    # A selector costs the API server far less than a condition, for which it converts the object.
    no_label = {"objectSelector": default_queue.WITHOUT_QUEUE}
    managed = {"namespaceSelector": scope.namespaces.model_dump(by_alias=True, exclude_none=True)}
    marks = (names.QUEUE_LABEL, names.PREBUILT_WORKLOAD)
    queued = " || ".join([*(_has("labels", m) for m in marks), _has("annotations", marks[1])])
    policy = names.ON_WORKER_LOST_ANNOTATION
    relabelled = " || ".join(
        _remarked(field, key)
        for field, key in (
            *(("labels", key) for key in (*marks, names.MAX_EXECUTION_LABEL)),
            *(
                ("annotations", key)
                for key in (names.PREBUILT_WORKLOAD, policy, *names.SELECTOR_ANNOTATIONS)
            ),
            ("annotations", names.GATED_BY_ANNOTATION),
            ("annotations", names.ELASTIC_ANNOTATION),
            ("annotations", names.AFTER_ANNOTATION),
        )
    )
    regrouped = " || ".join(
        [
            _remarked("labels", names.MANAGED_LABEL),
            *(_remarked(field, names.POD_GROUP) for field in ("labels", "annotations")),
        ]
    )
    by_others = f"({_changed('spec')}) && !({_BY_OPERATOR})"
    edited = f"({'true' if scope.unlabelled_jobs else queued}) && {by_others}"
    rerecorded = f"{_remarked('annotations', names.RUNTIME_ANNOTATION)} && !({_BY_OPERATOR})"
    # A Pod on a manager keeps its gate while it runs on a worker.
    gated = f"has(oldObject.spec.schedulingGates) && {by_others}"
    recounted = _changed(*(f"spec.{field}" for field in FIXED_WHILE_RESERVED))
    reclassed = _changed("spec.priorityClassRef", "spec.priorityClassName")
    given_a_queue = (
        f"{_has('labels', marks[0])} && (oldObject == null || {_remarked('labels', marks[0])})"
    )
    respecified = f"oldObject == null || {_changed('spec')}"
    retemplated = f"oldObject == null || {_changed('spec.jobTemplate')}"
    was_queued = queued.replace("object.", "oldObject.")
    # A job's submitter is edited, or it enters a queue with whatever it claimed before.
    restamped = (
        _RESTAMPED if scope.unlabelled_jobs else f"({queued}) && ({_RESTAMPED} || !({was_queued}))"
    )
    restamped_pod = f"{_RESTAMPED} || {_remarked('labels', marks[0])}"
    exact = {"matchPolicy": "Exact"}
    both = ["CREATE", "UPDATE"]
    mutating = [
        webhook(DEFAULT_JOB, jobs, ["CREATE"], "true" if scope.unlabelled_jobs else queued)
        | managed,
        webhook(DEFAULT_JOB, pods, ["CREATE"], "true") | managed | labelled | called("default-pod"),
        webhook(GUARD_JOB, jobs, ["UPDATE"], f"{edited} || {restamped}") | managed,
        webhook(STAMP_JOB, pods, ["UPDATE"], restamped_pod)
        | managed
        | labelled
        | called("stamp-pod"),
        webhook(STAMP_WORKLOAD, [WORKLOAD], both, _WORKLOAD_NEEDS_STAMP),
        webhook(STAMP_CRON_JOB, [_CRON_JOB], both, f"({_QUEUES_OR_CLAIMS}) && ({retemplated})")
        | managed,
        webhook(PRUNE_TEMPLATE, [_JOB], ["UPDATE"], _RESUMED_DIFFERENTLY) | managed,
        webhook(GUARD_STATUS, [_WORKLOAD_STATUS], ["UPDATE"], _WINNER_OR_QUEUE_CONFLICTS)
        | _BEST_EFFORT,
        # Added later, it would make an update from the creation's reply a conflict.
        webhook(ADD_FINALIZER, [CLUSTER_QUEUE, RESOURCE_FLAVOR, TOPOLOGY], ["CREATE"], "true")
        | _BEST_EFFORT,
        # It changes nothing, but comes before the schema, which would answer with a pattern.
        webhook(CHECK_AMOUNTS, [CLUSTER_QUEUE, COHORT], both, respecified) | _BEST_EFFORT,
    ]
    if not scope.unlabelled_jobs:
        # Any namespace may come to have a default queue, but most jobs here are none of ours.
        # Where there is one, default_queue.py refuses what this lets through.
        unlabelled = webhook(DEFAULT_JOB, jobs, ["CREATE"], f"!({queued})")
        mutating.append(unlabelled | managed | no_label | _BEST_EFFORT | called("default-queue"))
    validating = [
        webhook(VALIDATE_JOB, jobs, ["UPDATE"], f"{relabelled} || {edited} || {rerecorded}")
        | managed,
        webhook(VALIDATE_RESIZE, [_RESIZE], ["UPDATE"], "true") | managed | labelled,
        webhook(VALIDATE_JOB, pods, ["UPDATE"], f"{relabelled} || {regrouped} || {gated}")
        | managed
        | labelled
        | called("validate-pod"),
        webhook(WARN_OF_KIND, _OPTIONAL_KINDS, both, given_a_queue)
        | managed
        | labelled
        | exact
        | _BEST_EFFORT,
        webhook(WARN_OF_KIND, _OTHER_VERSIONS, both, given_a_queue)
        | managed
        | labelled
        | exact
        | called("refuse-version"),
        webhook(
            VALIDATE_QUEUE,
            [CLUSTER_QUEUE, COHORT],
            both,
            f"oldObject == null || {_changed('spec')} || {_remarked('annotations', policy)} || "
            f"{_remarked('annotations', names.MIN_RUN_TIME_ANNOTATION)}",
        ),
        webhook(
            VALIDATE_WORKLOAD,
            [WORKLOAD],
            both,
            f"oldObject == null ? {_HAND_WRITTEN} : "
            f"{_remarked('annotations', names.SLICE_NAME_ANNOTATION)} || "
            f"(({recounted}) && !({_has('annotations', names.SLICE_NAME_ANNOTATION)})) || "
            f"(({recounted} || {reclassed}) && !({_BY_OPERATOR}))",
        ),
        webhook(GUARD_WORKLOAD, [WORKLOAD], ["UPDATE"], f"!{_MAY_CREATE} && ({_GUARDED})"),
        webhook(VALIDATE_QUEUE, [RESOURCE_FLAVOR], both, respecified)
        | _BEST_EFFORT
        | called("validate-flavor"),
        webhook(VALIDATE_WORKLOAD, [_WORKLOAD_STATUS], ["UPDATE"], _BY_ANOTHER_CONTROLLER)
        | _BEST_EFFORT
        | called("validate-workload-status"),
    ]
    for kind in kinds:
        if isinstance(kind, MultiKueueAdapter) and kind.ignores_managed_by:
            status = replace(kind.resource, plural=f"{kind.resource.plural}/status")
            managed_by = ".?".join(("object", *kind.run_policy, "managedBy"))
            when = (
                f"{managed_by}.orValue('') == '{names.MULTIKUEUE_CONTROLLER}' && !({_BY_OPERATOR})"
            )
            name = called(f"{VALIDATE_STATUS}-{kind.resource.plural}")
            validating.append(webhook(VALIDATE_STATUS, [status], ["UPDATE"], when) | managed | name)
    inherited = (_remarked(field, key) for field, keys in INHERITED.items() for key in keys)
    renamed = _remarked("annotations", names.FIRST_UID_ANNOTATION)
    templated = " || ".join(
        ["oldObject == null", _changed("spec"), renamed, _RESTAMPED, *inherited]
    )
    for parent in serving:
        plural = parent.resource.plural
        mark = webhook(MARK_TEMPLATES, [parent.resource], both, templated)
        mutating.append(mark | managed | labelled | called(f"{MARK_TEMPLATES}-{plural}"))
        if isinstance(parent, WithGroups):
            mark_of_pod = f"object.metadata.?annotations[?'{names.PARENT_ANNOTATION}'].orValue('')"
            join = webhook(JOIN_GROUP, [POD], ["CREATE"], f"{mark_of_pod} == '{parent.framework}'")
            # First, so that the webhook for all queued pods sees this one in its group.
            mutating.insert(0, join | managed | called(f"{JOIN_GROUP}-{plural}"))
        if isinstance(parent, StatefulSet):
            # A Scale has no labels to select by. If this is missed, added pods stay gated.
            scale = replace(parent.resource, plural=f"{plural}/scale")
            check = webhook(VALIDATE_SCALE, [scale], ["UPDATE"], "has(object.spec.replicas)")
            validating.append(check | managed | _BEST_EFFORT | called(f"{VALIDATE_SCALE}-{plural}"))
    return [
        (MUTATING_WEBHOOKS, MUTATING_WEBHOOKS.new(NAME, webhooks=mutating)),
        (VALIDATING_WEBHOOKS, VALIDATING_WEBHOOKS.new(NAME, webhooks=validating)),
    ]


async def register(local: LocalCluster, url: str) -> None:
    """Registers an operator that runs outside the cluster. `caBundle` is left to trust.py."""
    kinds, serving, scope = local.kinds, local.jobs.serving.kinds, local.scope
    webhooks = configurations(kinds, serving, scope, lambda path: {"url": url + path})
    for resource, obj in (*webhooks, *default_queue.objects(kinds, scope)):
        await local.client.apply(resource, obj)
