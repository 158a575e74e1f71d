"""A copy that was made before its Workload's reservation was stored.

That write may never come. The Workload can then be edited, or get other flavors, without the
eviction that outdates any other copy. So an early copy names the reservation that it was made for.
"""

import hashlib

import orjson

from fleetqueue.api import names
from fleetqueue.api.objects import dig
from fleetqueue.multikueue.worker_view import WorkerView
from fleetqueue.workload.model import FIXED_WHILE_RESERVED, Workload


def mark(workload: Workload) -> dict[str, str]:
    return {names.RESERVATION_ANNOTATION: _digest(workload)}


def is_outdated(view: WorkerView, workload: Workload) -> bool:
    """True if the copy has had no job, and must get none."""
    if view.copy is None or view.job or view.copy.owner_uid:
        return False
    made_for = view.copy.annotations.get(names.RESERVATION_ANNOTATION)
    return made_for is not None and made_for != _digest(workload)


def _digest(workload: Workload) -> str:
    """Of what a copy is made from, and cannot change while the Workload holds quota."""
    assignments = dig(workload.admission, "podSetAssignments") or ()
    terms = (
        [workload.spec.get(field) for field in FIXED_WHILE_RESERVED],
        workload.annotations.get(names.DEADLINE_ANNOTATION),
        {each["name"]: each.get("flavors") or {} for each in assignments},
    )
    return hashlib.sha256(orjson.dumps(terms, option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]
