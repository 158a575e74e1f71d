"""What becomes of a job whose worker is lost.

For a fenced job the manager renews a Lease on the worker. The worker's operator stops the job when
it has seen no renewal for the Lease's duration, and the manager moves it only after that, the job's
termination grace and a margin. Each side measures elapsed time, so their clocks need not agree.
"""

import hashlib
import math
import re

from fleetqueue.api import conditions, names
from fleetqueue.api.conditions import State
from fleetqueue.api.config import MultiKueue
from fleetqueue.api.objects import Json, annotations_of, dig, labels_of

REQUEUE, FENCE, WAIT = POLICIES = ("Requeue", "Fence", "Wait")

FENCED = "Fenced"
"""A condition: on a copy, that its worker will stop it; at home, that the winner said so."""

CANNOT_FENCE = "cannot fence (that needs fleetqueue there, and the right to a Lease)"

SHORTEST_LEASE = 5
MARGIN = 5.0
DEFAULT_GRACE = 30


def policy_of(obj: Json) -> str:
    """A value that is not understood counts as Wait, which can neither stop nor repeat a job."""
    value = annotations_of(obj).get(names.ON_WORKER_LOST_ANNOTATION, REQUEUE)
    return value if value in POLICIES else WAIT


def fault(obj: Json) -> str | None:
    if annotations_of(obj).get(names.ON_WORKER_LOST_ANNOTATION, REQUEUE) in POLICIES:
        return None
    return f"metadata.annotations[{names.ON_WORKER_LOST_ANNOTATION}]: must be {', '.join(POLICIES)}"


def lease_name(origin: str) -> str:
    plain = origin.isalnum() and origin.isascii() and origin.islower()
    return (
        f"fleetqueue-fence-{origin if plain else hashlib.sha256(origin.encode()).hexdigest()[:10]}"
    )


def lease_seconds(settings: MultiKueue) -> int:
    """Long, because a manager that is down for longer stops its fenced jobs."""
    return max(int(settings.worker_lost_timeout / 2), SHORTEST_LEASE)


def fence_of(copy: Json) -> int | None:
    """The seconds after which this copy is to be stopped if its manager falls silent."""
    text = annotations_of(copy).get(names.FENCE_ANNOTATION, "")
    return int(text) if text.isdecimal() and names.ORIGIN_LABEL in labels_of(copy) else None


def promise(copy: Json) -> State | None:
    """The Fenced condition, as a worker that fences gives it."""
    seconds = fence_of(copy)
    message = f"The worker stops the job after {seconds} s without word from the manager"
    return None if seconds is None else State(True, "LeaseWatched", message)


def is_kept(copy: Json) -> bool:
    """False for an admitted copy whose worker has not promised the fence that it asks for."""
    return fence_of(copy) is None or conditions.is_true(copy, FENCED)


def patience(workload: Json, settings: MultiKueue) -> float:
    """How long after losing the worker the manager gives the job up."""
    policy = policy_of(workload)
    if policy == REQUEUE:
        return settings.worker_lost_timeout
    # The duration that the worker agreed to counts, though the configuration may have changed.
    agreed = re.search("[0-9]+", dig(conditions.find_true(workload, FENCED), "message") or "")
    if policy == WAIT or agreed is None:
        return math.inf  # also a job that asked for a fence only after it had started
    stated = [
        dig(pod_set, "template", "spec", "terminationGracePeriodSeconds")
        for pod_set in workload["spec"]["podSets"]
    ]
    grace = max(seconds if isinstance(seconds, int) else DEFAULT_GRACE for seconds in stated)
    return max(settings.worker_lost_timeout, int(agreed[0]) + grace + MARGIN)
