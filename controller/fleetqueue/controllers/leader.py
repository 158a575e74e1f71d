"""The controllers that only the holder of the Lease runs."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from functools import partial

from prometheus_client import REGISTRY, CollectorRegistry

from fleetqueue.api.objects import join_key
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.tokens import TokenRenewalController
from fleetqueue.clusters.workers import Workers
from fleetqueue.controllers import queue_status
from fleetqueue.controllers.attempts.recorder import Recorder
from fleetqueue.controllers.children import ChildController
from fleetqueue.controllers.delayed_topology import DelayedTopologyController
from fleetqueue.controllers.derived_queue import DerivedQueueController
from fleetqueue.controllers.drain.pools import DrainPoolController
from fleetqueue.controllers.events import EventController
from fleetqueue.controllers.history import HistoryRecorder
from fleetqueue.controllers.metrics.counters import Counters
from fleetqueue.controllers.metrics.gauges import Gauges
from fleetqueue.controllers.multikueue import outage_clock
from fleetqueue.controllers.multikueue.claim_templates import ClaimTemplateController
from fleetqueue.controllers.multikueue.deferred_reservations import DeferredReservations
from fleetqueue.controllers.multikueue.fence import FenceController, FenceLeaseController
from fleetqueue.controllers.multikueue.flavor_record import FlavorRecordController
from fleetqueue.controllers.multikueue.lease_renewal import LeaseRenewalController
from fleetqueue.controllers.multikueue.node_summary import NodeSummaryController
from fleetqueue.controllers.multikueue.remote_dependencies import DependencyController
from fleetqueue.controllers.multikueue.restore import RestoreController, mark_if_restored
from fleetqueue.controllers.multikueue.routing import Router
from fleetqueue.controllers.multikueue.sync import SyncController
from fleetqueue.controllers.predecessors import PredecessorController
from fleetqueue.controllers.provisioning import ProvisioningController
from fleetqueue.controllers.scheduler import SchedulerController
from fleetqueue.controllers.start import StartController, Starts
from fleetqueue.controllers.topology import TopologyAssignmentController
from fleetqueue.controllers.workload import WorkloadController
from fleetqueue.history.archive import Archive
from fleetqueue.kube import workqueue
from fleetqueue.kube.client import Client, Connector
from fleetqueue.kube.controller import Controller
from fleetqueue.kube.lease import Election
from fleetqueue.scheduler.backfill.forecast import Forecast
from fleetqueue.workload.info import WorkloadInfo

_Task = Callable[
    [Workers, Callable[[WorkloadInfo | None], Awaitable[Forecast]], SchedulerController],
    Coroutine[None, None, None],
]


async def when_elected(
    local: LocalCluster, identity: str, work: Callable[[], Awaitable[None]]
) -> None:
    """Raises LeadershipLost."""
    settings = local.configuration.leader_election
    if not settings.leader_elect:
        return await work()
    election = Election(
        # In time for a second try, should the first meet a dead connection.
        local.client.urgent(settings.renew_deadline * 0.4),
        join_key(local.namespace, settings.resource_name),
        identity,
        settings.lease_duration,
        settings.renew_deadline,
        settings.retry_period,
        local.clock,
        partial(mark_if_restored, local),
    )
    return await election.lead(work)


async def lead(
    local: LocalCluster,
    other_tasks: Iterable[_Task] = (),
    *,
    archive: Archive | None = None,
    connect: Connector = Client.connect,
    registry: CollectorRegistry = REGISTRY,
) -> None:
    """Call it once, when the caches are synced. `other_tasks` get what the fleet view needs."""
    workqueue.RUNNING.set(set())
    workers, counters = Workers(local, connect), Counters(local, registry)
    recorder, deferred = Recorder(local, workers), DeferredReservations(workers)
    Router(local, workers, recorder, deferred).subscribe()
    workers.per_worker += [
        lambda worker: SyncController(local, workers, worker, recorder, deferred).run(),
        lambda worker: DependencyController(local, workers, worker).run(),
        lambda worker: LeaseRenewalController(worker).run(),
        partial(outage_clock.keep_count, local),
    ]
    if local.configuration.resources.device_class_mappings:
        workers.per_worker.append(lambda w: ClaimTemplateController(local, w).run())
    restores = RestoreController(local, workers)
    scheduler = SchedulerController(local, workers, counters, restores)
    starts = Starts(local, workers, scheduler)
    workers.per_worker.append(lambda worker: StartController(starts, worker).run())
    usage = queue_status.UsageTracker(local, scheduler.usage_history)
    drains = DrainPoolController(local, workers)
    leases = FenceLeaseController(local)
    predecessors = PredecessorController(local)
    history = HistoryRecorder(local, archive, registry) if archive else None
    recorder.amended.listeners += [history.expect_change] if history else []
    workloads = WorkloadController(
        local, workers, scheduler, starts, restores, recorder, history, predecessors, deferred
    )
    controllers: list[Controller] = [
        restores,
        workers,
        TokenRenewalController(local, connect),
        scheduler,
        predecessors,
        workloads,
        ChildController(local),
        StartController(starts),
        TopologyAssignmentController(local, scheduler, counters),
        ProvisioningController(local),
        DelayedTopologyController(local, scheduler),
        *(kind(local, workers, usage) for kind in queue_status.CONTROLLERS),
        drains,
        DerivedQueueController(local),
        EventController(local, workers, scheduler, counters, workloads.written),
        leases,
        FenceController(local, leases),
        NodeSummaryController(local, scheduler, leases),
        FlavorRecordController(local, workers),
    ]
    registry.register(drains.gauges)
    registry.register(
        Gauges(
            local,
            workers,
            usage.tally,
            scheduler.refused,
            scheduler.requested,
            usage.history,
            counters.deleted_cohorts,
        )
    )
    async with asyncio.TaskGroup() as group:
        group.create_task(usage.count())
        group.create_task(recorder.run())
        if history:
            group.create_task(history.run())
        for controller in controllers:
            group.create_task(controller.run())
        for task in other_tasks:
            group.create_task(task(workers, scheduler.forecast, scheduler))
