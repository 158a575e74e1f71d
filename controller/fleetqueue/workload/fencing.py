"""What becomes of a job whose worker is lost.

For a fenced job the manager renews a Lease on the worker. The worker's operator stops the job when
it has seen no renewal for the Lease's duration, and the manager moves it only after that, the job's
termination grace and a margin. Each side measures elapsed time, so their clocks need not agree.
"""

import hashlib
import math

from fleetqueue.api import conditions, names
from fleetqueue.api.actions import Update
from fleetqueue.api.conditions import State
from fleetqueue.api.config import MultiKueue
from fleetqueue.api.objects import Json, annotations_of, dig, labels_of, with_metadata

REQUEUE, FENCE, WAIT = POLICIES = ("Requeue", "Fence", "Wait")

FENCED = "Fenced"
"""A condition: on a copy, that its worker will stop it; at home, that the winner said so."""

CANNOT_FENCE = "cannot fence (that needs fleetqueue there, and the right to a Lease)"

SHORTEST_LEASE = 5
MARGIN = 5.0
DEFAULT_GRACE = 30


def policy_of(obj: Json) -> str | None:
    """A value that is not understood counts as Wait, which can neither stop nor repeat a job."""
    value = annotations_of(obj).get(names.ON_WORKER_LOST_ANNOTATION)
    return value if value is None or value in POLICIES else WAIT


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
    return max(int(settings.lost_timeout / 2), SHORTEST_LEASE)


def fence_of(copy: Json) -> int | None:
    """The seconds after which this copy is to be stopped if its manager falls silent."""
    return _seconds(copy) if names.ORIGIN_LABEL in labels_of(copy) else None


def _seconds(workload: Json) -> int | None:
    text = annotations_of(workload).get(names.FENCE_ANNOTATION, "")
    return int(text) if text.isdecimal() else None


def promise(copy: Json) -> State | None:
    """The Fenced condition, as a worker that fences gives it."""
    seconds = fence_of(copy)
    message = f"The worker stops the job after {seconds} s without word from the manager"
    return None if seconds is None else State(True, "LeaseWatched", message)


def is_kept(copy: Json) -> bool:
    """False for an admitted copy whose worker has not promised the fence that it asks for."""
    return fence_of(copy) is None or conditions.is_true(copy, FENCED)


def note_duration(workload: Json, copy: Json | None) -> list[Update]:
    """Keep the duration of the winner's fence at home, for when the copy cannot be read."""
    seconds = fence_of(copy or {})
    if seconds in (None, _seconds(workload)):
        return []
    note = {names.FENCE_ANNOTATION: str(seconds)}
    return [Update(with_metadata(workload, annotations=annotations_of(workload) | note))]


def patience(workload: Json, settings: MultiKueue, *, may_have_started: bool = True) -> float:
    """How long after losing the worker the manager gives the job up."""
    policy = policy_of(workload)
    if policy is None and settings.worker_lost_timeout is None:
        return math.inf if may_have_started else 0
    if policy in (None, REQUEUE):
        return settings.lost_timeout
    # The duration that the worker agreed to counts, though the configuration may have changed.
    agreed = _seconds(workload) if conditions.is_true(workload, FENCED) else None
    if policy == WAIT or agreed is None:
        return math.inf  # also a job that asked for a fence only after it had started
    return max(settings.lost_timeout, agreed + time_to_stop(workload))


def time_to_stop(workload: Json) -> float:
    """Within this time after its pods are deleted, a kubelet that is alive has ended them."""
    stated = [
        dig(pod_set, "template", "spec", "terminationGracePeriodSeconds")
        for pod_set in workload["spec"]["podSets"]
    ]
    return MARGIN + max(s if isinstance(s, int) else DEFAULT_GRACE for s in stated)
