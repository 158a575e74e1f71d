"""How long a Workload can keep its capacity. A limit counts only if something enforces it."""

import math

from fleetqueue.api import names
from fleetqueue.api.objects import dig
from fleetqueue.workload.model import AnyWorkload

DEFAULT_GRACE = 30
# From the end of a limit to the eviction, and from the last pod's end to the next admission.
MARGIN = 5


def grace_period(workload: AnyWorkload) -> int:
    """Within this time after its pods are deleted, a kubelet that is alive has ended them."""
    longest = 0
    for pod_set in workload.pod_sets:
        stated = dig(pod_set, "template", "spec", "terminationGracePeriodSeconds")
        longest = max(longest, stated if isinstance(stated, int) and stated >= 0 else DEFAULT_GRACE)
    return longest


def serves(workload: AnyWorkload) -> bool:
    policies = (dig(each, "template", "spec", "restartPolicy") for each in workload.pod_sets)
    return all(policy == "Always" for policy in policies)


def time_to_run(workload: AnyWorkload) -> float:
    """From its admission until it is told to stop; infinity if it never is."""
    left = math.inf
    if names.ELASTIC_ANNOTATION in workload.annotations:
        return left  # each time that it grows, it is admitted anew
    if limit := workload.spec.get("maximumExecutionTimeSeconds"):
        left = max(limit - workload.status.get("accumulatedPastExecutionTimeSeconds", 0), 0)
    # The Job controller starts this clock again whenever the job is resumed.
    deadline = workload.annotations.get(names.DEADLINE_ANNOTATION, "")
    return min(left, int(deadline)) if deadline.isdecimal() and len(deadline) < 20 else left
