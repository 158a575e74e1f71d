"""The state of a provisioning check on one Workload, from what the autoscaler says of its request.

The first of these conditions that is true decides:

    Failed           Retry after a doubling delay, and past the limit Rejected
    CapacityRevoked  Rejected, since the nodes are gone
    BookingExpired   as Failed, unless the job has started
    Provisioned      Ready
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fleetqueue.api import conditions
from fleetqueue.api.actions import Action, WakeAt, Warn
from fleetqueue.api.conditions import ADMITTED, QUOTA_RESERVED, State
from fleetqueue.api.models.provisioning import RetryStrategy
from fleetqueue.api.objects import Json, dig, put
from fleetqueue.api.resources import PROVISIONING_REQUEST_CONFIG
from fleetqueue.api.times import parse_time
from fleetqueue.provisioning import requests
from fleetqueue.provisioning.requests import Wanted
from fleetqueue.queues.config import QueueConfig
from fleetqueue.workload.status import StatusUpdate

REQUEST_ANNOTATION = "autoscaling.x-k8s.io/consume-provisioning-request"
CLASS_ANNOTATION = "autoscaling.x-k8s.io/provisioning-class-name"
# The autoscaler ends its own waits. This ends those that it knows nothing of.
STUCK_SECONDS = 600


@dataclass(frozen=True)
class Observed:
    """What is known of one Workload's requests."""

    requests: Mapping[str, Json] | None = None
    """By name. None until they have been listed."""
    refusals: Mapping[str, str] = field(default_factory=dict)
    """Why each request that could not be created was not."""


def state(check: str, queue_config: QueueConfig, unavailable: str | None) -> State | None:
    """The AdmissionCheck's Active condition. None until requests have been looked for."""
    if queue_config.provisioning_config(check) is None:
        kind = PROVISIONING_REQUEST_CONFIG
        if name := queue_config.checks[check].parameters_of(kind):
            cause = f'{kind.kind} "{name}" does not exist, or has no spec'
        else:
            cause = f"spec.parameters must name a {kind.kind} in the group {kind.group}"
        return State(False, "BadParametersRef", cause)
    if unavailable:
        remedy = "it comes with a Cluster Autoscaler that has provisioning requests enabled"
        return State(False, "ProvisioningRequestsUnavailable", f"{unavailable}; {remedy}")
    return None if unavailable is None else State(True, "Active", "The admission check is active")


def advance(
    update: StatusUpdate, name: str, queue_config: QueueConfig, observed: Observed
) -> list[Action]:
    """One step for a Workload that holds quota and is not being evicted."""
    workload, check = update.workload, update.check(name)
    if check is None or observed.requests is None or check["state"] in ("Retry", "Rejected"):
        return []
    before, config = check["state"], queue_config.provisioning_config(name)
    wake: list[Action] = []
    if before == "Ready":
        request = requests.owned(workload, observed.requests).get(requests.name_of(workload, check))
        retries = config.retry_strategy if config else RetryStrategy()
        if not _has_ended(update, check, request, retries) and workload.awaits_topology:
            cause = "its pods did not fit on the nodes in the topology that they ask for"
            wake = _fail_at(update, check, parse_time(check["lastTransitionTime"]), cause, retries)
    elif (want := requests.wanted(workload, check, queue_config)) is None:
        update.set_check(name, "Pending", "the check is not active")
        update.await_nodes(None)
    elif not want.pod_sets:
        update.set_check(name, "Ready", "the provisioning request is not needed")
    else:
        wake = _await_request(update, want, want.among(observed.requests), observed)
    if check["state"] == before:
        return wake
    message = f"Admission check {name} updated state from {before} to {check['state']}"
    message += f" with message: {check['message']}" if check["message"] else ""
    return [Warn(workload.stored, "AdmissionCheckUpdated", message, normal=True)]


def _await_request(
    update: StatusUpdate, want: Wanted, request: Json | None, observed: Observed
) -> list[Action]:
    check, retries = want.check, want.config.retry_strategy
    if _has_ended(update, check, request, retries):
        return []
    progress = conditions.state_of(request or {}, "Provisioned")
    if request and progress and progress.holds:
        update.set_check(check["name"], "Ready", progress.message)
        check["podSetUpdates"] = _pod_set_updates(want, request)
        return []
    refusal = None if request else observed.refusals.get(want.name)
    if conditions.is_true(request or {}, "Accepted"):
        said = f'ProvisioningRequest "{want.name}" is accepted, and its nodes are not there yet'
    else:
        said = f'ProvisioningRequest "{want.name}" waits for the autoscaler to accept it'
    message = refusal or (progress and progress.message) or said
    update.set_check(check["name"], "Pending", message)
    update.await_nodes(State(True, "FailedCreate" if refusal else "Provisioning", message))
    since = update.workload.since(QUOTA_RESERVED)
    return _fail_at(update, check, since, refusal, retries) if refusal else []


def _has_ended(
    update: StatusUpdate, check: Json, request: Json | None, retries: RetryStrategy
) -> bool:
    """True, with the check set, if the request will bring no nodes or has lost them."""
    started = update.workload.is_true(ADMITTED)
    if failed := conditions.find_true(request or {}, "Failed"):
        _fail(update, check, "failure", failed.get("message", ""), retries)
    elif revoked := conditions.find_true(request or {}, "CapacityRevoked"):
        update.set_check(check["name"], "Rejected", revoked.get("message", ""))
    elif not started and (expired := conditions.find_true(request or {}, "BookingExpired")):
        _fail(update, check, "booking expired", expired.get("message", ""), retries)
    return check["state"] in ("Retry", "Rejected")


def _fail_at(
    update: StatusUpdate, check: Json, since: float, cause: str, retries: RetryStrategy
) -> list[Action]:
    if update.now < since + STUCK_SECONDS:
        return [WakeAt(since + STUCK_SECONDS)]
    _fail(update, check, "failure", cause, retries)
    return []


def _fail(update: StatusUpdate, check: Json, what: str, cause: str, rules: RetryStrategy) -> None:
    attempt = requests.attempt_of(check)
    if attempt > rules.backoff_limit_count:
        update.set_check(check["name"], "Rejected", cause)
        return
    update.set_check(check["name"], "Retry", f"Retrying after {what}: {cause}")
    delay = rules.backoff_base_seconds * 2 ** min(attempt - 1, 31)
    check["requeueAfterSeconds"] = max(min(delay, rules.backoff_max_seconds), 0)


def _pod_set_updates(want: Wanted, request: Json) -> list[Json]:
    details = dig(request, "status", "provisioningClassDetails") or {}
    terms = want.config.pod_set_updates and want.config.pod_set_updates.node_selector
    named = {term.key: term.value_from_provisioning_class_detail for term in terms or ()}
    provisioning_class = request["spec"]["provisioningClassName"]
    added = {"annotations": {REQUEST_ANNOTATION: want.name, CLASS_ANNOTATION: provisioning_class}}
    put(added, "nodeSelector", {key: details[d] for key, d in named.items() if d in details})
    return [{"name": name, **added} for pod_set in want.pod_sets for name in pod_set.names]
