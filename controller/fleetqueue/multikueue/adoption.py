"""Charges a job that a worker runs already, as far as its queue allows, and says what is left."""

from dataclasses import replace
from typing import NamedTuple

from fleetqueue.api.actions import Action, Warn
from fleetqueue.api.conditions import UNCHARGED, State
from fleetqueue.api.models.flavors import ResourceFlavorSpec
from fleetqueue.integrations.job import Job
from fleetqueue.multikueue.dispatch import Fleet
from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler import assign_quota, summary
from fleetqueue.scheduler.flavor_assigner import Assignment
from fleetqueue.scheduler.plan import Grant, Nomination
from fleetqueue.scheduler.requests import requests_of
from fleetqueue.workload import info
from fleetqueue.workload.model import Workload
from fleetqueue.workload.status import StatusUpdate


class _Charge(NamedTuple):
    assignment: Assignment | None
    gap: State | None = None


def verdict(workload: Workload, fleet: Fleet, config: QueueConfig) -> Grant | Nomination | None:
    """A job that is on a worker already is not scheduled: it is charged, and that is recorded."""
    if (worker := fleet.unrecorded_winner(workload)) is None:
        return None
    if workload.is_reserved:
        return Nomination((worker,))
    assignment = _charge(workload, worker, fleet, config).assignment
    return Grant(assignment, (worker,)) if assignment else None


def report(
    update: StatusUpdate, stored: Workload, job: Job | None, fleet: Fleet, config: QueueConfig
) -> list[Action]:
    """Say what is not charged, and charge it once the queue has been mended."""
    workload, said = update.workload, stored.true_state(UNCHARGED)
    if not said and (stored.is_reserved or not fleet.unrecorded_winner(stored)):
        return []
    worker = workload.winner or fleet.unrecorded_winner(workload)
    if worker is None or workload.is_stopping:
        if fleet.held:
            update.nominate(stored.nominees)
        else:
            update.report_uncharged(None)
        return []
    assignment, gap = _charge(workload, worker, fleet, config)
    if not workload.is_reserved:
        update.nominate([worker])  # so that it is not placed elsewhere while that worker is lost
    elif assignment is None or assignment.queue != workload.cluster_queue:
        return []  # its LocalQueue has gone since, or leads elsewhere
    elif gap != said:
        update.recharge(assignment.admission)
    update.report_uncharged(gap)
    return [Warn(job.obj, UNCHARGED, gap.message)] if job and gap and gap != said else []


def _charge(workload: Workload, worker: str, fleet: Fleet, config: QueueConfig) -> _Charge:
    def gap(reason: str, rest: str) -> State:
        return State(True, reason, f'The job was adopted on worker "{worker}", and {rest}')

    def nothing(cause: str) -> _Charge:
        return _Charge(None, gap("NoQuotaCharged", f"is charged to no quota until {cause}"))

    if (local_queue := config.local_queues.get(workload.local_queue)) is None:
        return nothing(f'LocalQueue "{workload.local_queue}" exists')
    if not config.multikueue_check(name := local_queue.cluster_queue):
        return nothing(f'ClusterQueue "{name}" exists and has a MultiKueue check')
    copy = fleet.views[worker].copy
    admission = workload.admission or (copy.admission if copy else None)
    used = info.usage_of(admission) if admission else {}
    if (assignment := assign_quota.for_running(workload, used, _lenient(config, name))) is None:
        return nothing(f'ClusterQueue "{name}" can count its requests')
    requests = requests_of(summary.equivalence_key(workload), workload.namespace, config)
    asked = {r for pod_set in requests.pod_sets for r, units in pod_set.total.items() if units}
    uncovered = ", ".join(sorted(asked - {resource for _, resource in assignment.usage}))
    if not uncovered or config.settings.resources.quota_check_strategy == "IgnoreUndeclared":
        return _Charge(assignment)
    rest = f'is not charged for {uncovered} until ClusterQueue "{name}" covers that'
    return _Charge(assignment, gap("ResourceNotCovered", rest))


def _lenient(config: QueueConfig, queue: str) -> QueueConfig:
    """What would keep a new job waiting does not stop one that runs from using quota."""
    flavors = {f.name: ResourceFlavorSpec() for f in config.cluster_queues[queue].spec.flavors}
    rules = config.settings.resources.model_copy(
        update={"quota_check_strategy": "IgnoreUndeclared"}
    )
    settings = config.settings.model_copy(update={"resources": rules})
    return replace(config, flavors={**flavors, **config.flavors}, settings=settings)
