"""The admission checks that fleetqueue answers itself. Any other has a controller of its own."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from fleetqueue.api import conditions, names
from fleetqueue.api.actions import Action
from fleetqueue.api.objects import Json, clone, key_of
from fleetqueue.integrations.job import Job
from fleetqueue.multikueue import admission_check, dispatch
from fleetqueue.provisioning import check as provisioning
from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler.plan import Nomination
from fleetqueue.workload.model import WAITING_FOR_NODES, Workload
from fleetqueue.workload.status import StatusUpdate


class Cluster(NamedTuple):
    """What decides whether a check can be used."""

    queue_config: QueueConfig
    active_workers: Mapping[str, bool]
    no_requests: str | None
    """Why ProvisioningRequests are unavailable; empty if they are not, and None if unknown."""


class Context(NamedTuple):
    """What decides a check's answer to one Workload."""

    queue_config: QueueConfig
    job: Job | None
    fleet: dispatch.Fleet
    offer: Nomination | None
    requests: provisioning.Observed


class CheckController(Protocol):
    def with_status(self, check: Json, cluster: Cluster, now: float) -> Json:
        """The AdmissionCheck, with its conditions up to date."""
        ...

    def advance(self, update: StatusUpdate, check: str, context: Context) -> list[Action]:
        """One step for a Workload that holds quota and is not being evicted."""
        ...


class Provisioning(CheckController):
    def with_status(self, check: Json, cluster: Cluster, now: float) -> Json:
        result = clone(check)
        if state := provisioning.state(key_of(check), cluster.queue_config, cluster.no_requests):
            conditions.set_state(result, conditions.ACTIVE, state, now)
        return result

    def advance(self, update: StatusUpdate, check: str, context: Context) -> list[Action]:
        return provisioning.advance(update, check, context.queue_config, context.requests)


class MultiKueue(CheckController):
    def with_status(self, check: Json, cluster: Cluster, now: float) -> Json:
        config, active = cluster.queue_config, cluster.active_workers
        return admission_check.admission_check(check, config, active, now)

    def advance(self, update: StatusUpdate, check: str, context: Context) -> list[Action]:
        return dispatch.advance(update, context.job, check, context.fleet, context.offer)


CONTROLLERS: Mapping[str, CheckController] = {
    names.PROVISIONING_CONTROLLER: Provisioning(),
    names.MULTIKUEUE_CONTROLLER: MultiKueue(),
}
"""By `controllerName`."""


def with_status(check: Json, cluster: Cluster, now: float) -> Json:
    controller = CONTROLLERS.get(check["spec"]["controllerName"])
    return controller.with_status(check, cluster, now) if controller else check


def advance(update: StatusUpdate, context: Context) -> list[Action]:
    """MultiKueue's check goes last, because it waits for all the others."""
    actions, config = [], context.queue_config
    for name in [check["name"] for check in update.workload.checks]:
        known = config.checks.get(name)
        if known and not known.is_multikueue and known.spec.controller_name in CONTROLLERS:
            actions += CONTROLLERS[known.spec.controller_name].advance(update, name, context)
    if update.workload.is_true(WAITING_FOR_NODES) and not _awaits_nodes(update.workload, config):
        update.await_nodes(None)
    if last := dispatching_check(update.workload, config):
        actions += CONTROLLERS[names.MULTIKUEUE_CONTROLLER].advance(update, last, context)
    return actions


def dispatching_check(workload: Workload, queue_config: QueueConfig) -> str | None:
    listed = [check["name"] for check in workload.checks]
    known = next((name for name in listed if queue_config.is_multikueue(name)), None)
    if known or not workload.winner:
        return known
    # A job on a worker is still looked after when its AdmissionCheck has been deleted.
    return next((name for name in listed if name not in queue_config.checks), None)


def _awaits_nodes(workload: Workload, queue_config: QueueConfig) -> bool:
    pending = (check["name"] for check in workload.checks if check["state"] == "Pending")
    return workload.awaits_topology or any(map(queue_config.is_provisioning, pending))
