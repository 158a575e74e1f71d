"""Whether a Workload's pods would now claim more devices than it was charged for.

A ResourceClaimTemplate can be replaced at any time, and each new pod gets the one that is there.
"""

from collections import Counter
from contextlib import suppress

from fleetqueue.api import quantity
from fleetqueue.api.conditions import ADMITTED, QUOTA_RESERVED
from fleetqueue.api.objects import Json, dig, join_key
from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler import summary
from fleetqueue.scheduler.requests import PodSetRequests, requests_of
from fleetqueue.workload import claims
from fleetqueue.workload.model import Workload


def undercharged_pod_set(workload: Workload, config: QueueConfig) -> str | None:
    # A worker keeps the template that it was sent, and looks after its own.
    if workload.winner or not config.settings.resources.device_class_mappings:
        return None
    pods = {p["name"]: dig(p, "template", "spec") for p in workload.pod_sets}
    if not claims.templates_of(pods.values()):
        return None
    assigned = {a["name"]: a for a in workload.status["admission"]["podSetAssignments"]}
    with suppress(ValueError):  # nothing can be compared
        requests = requests_of(summary.equivalence_key(workload), workload.namespace, config)
        for now in requests.pod_sets:
            paid = _paid_for_devices(assigned.get(now.name, {}), now)
            if now.count and _has_outgrown(workload, pods[now.name], now.claimed, paid, config):
                return now.name
    return None


def _paid_for_devices(assignment: Json, now: PodSetRequests) -> Counter[str]:
    """What one pod was charged beyond its requests."""
    pods, usage = assignment.get("count") or now.count or 1, assignment.get("resourceUsage") or {}
    charged = {r: quantity.parse_units(r, n) // pods for r, n in usage.items() if r != "pods"}
    return Counter(charged) - (Counter(now.each) - Counter(now.claimed))


def _has_outgrown(
    workload: Workload, pod: Json, claimed: Counter[str], paid: Counter[str], config: QueueConfig
) -> bool:
    rules = config.settings.resources
    if not any(paid[mapping.name] for mapping in rules.device_class_mappings):
        return False  # it was admitted before its devices had quota
    keys = (join_key(workload.namespace, name) for name in claims.templates_of([pod]))
    templates = list(map(config.claim_templates.get, keys))
    present = list(filter(None, templates))
    if len(present) < len(templates):
        return not workload.is_true(ADMITTED)  # a worker might use a larger one of its own
    if any(template.fault for template in present):
        return True
    is_chargeable = bool(claimed)
    queue = config.cluster_queues.get(workload.cluster_queue or "")
    if rules.quota_check_strategy == "IgnoreUndeclared":
        covered = {resource for _, resource in queue.nominal} if queue else ()
        claimed = Counter({r: units for r, units in claimed.items() if r in covered})
    by_counter = {mapping.name for mapping in rules.device_class_mappings if mapping.sources}
    if sum(claimed[r] - paid[r] for r in {*claimed, *paid} - by_counter) > 0:
        return True
    # With the same templates, any other difference is from the mappings or from devices that have
    # come or gone, and stops no job.
    is_replaced = any(template.created > workload.since(QUOTA_RESERVED) for template in present)
    return is_replaced and not (is_chargeable and claimed <= paid)
