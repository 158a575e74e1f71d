"""The admission step: may this Workload have quota now, in which flavors, and on which workers?"""

from collections.abc import Collection
from dataclasses import dataclass

from fleetqueue.api.objects import Json, split_key
from fleetqueue.policy import flavors
from fleetqueue.policy.catalog import Catalog
from fleetqueue.policy.needs import Needs, needs_of
from fleetqueue.policy.quota import Ledger


@dataclass(frozen=True)
class Grant:
    fit: flavors.Fit
    workers: tuple[str, ...] = ()
    """The candidates to run it; none if it runs on this cluster."""


@dataclass(frozen=True)
class Waiting:
    """The reason and message of QuotaReserved=False."""

    reason: str
    message: str
    requests: list[Json] | None = None


Verdict = Grant | Waiting


def screen(local_queue: str, shape: str, catalog: Catalog) -> Needs | Waiting:
    """What does not depend on other Workloads. The answer holds until the catalog changes."""
    namespace, name = split_key(local_queue)
    if local_queue not in catalog.local_queues:
        return Waiting("Inadmissible", f"LocalQueue {name} doesn't exist")
    if not (state := catalog.local_queue_state(local_queue)).holds:
        stopped = state.reason == "Stopped"
        return Waiting(
            "Inadmissible", f"LocalQueue {name} is stopped" if stopped else state.message
        )
    queue = catalog.local_queues[local_queue].cluster_queue
    selector = catalog.cluster_queues[queue].spec.namespace_selector
    if selector is None or not selector.matches(catalog.namespaces.get(namespace, {})):
        return Waiting(
            "Pending",
            "workload namespace doesn't match ClusterQueue selector; "
            f"set spec.namespaceSelector of {queue}, where {{}} means all",
        )
    try:
        needs = needs_of(shape, namespace, catalog)
    except ValueError as error:
        return Waiting("Inadmissible", str(error))
    if needs.delegated and catalog.multikueue_check(queue) is None:
        return Waiting(
            "Inadmissible",
            f"The job is managed by MultiKueue, but ClusterQueue {queue} has no MultiKueue check; "
            "add one, or submit the job again without managedBy",
        )
    return needs


def admit(
    needs: Needs, queue: str, catalog: Catalog, ledger: Ledger, connected: Collection[str]
) -> Verdict:
    fit = flavors.assign(needs, queue, catalog, ledger)
    if isinstance(fit, flavors.Misfit):
        return Waiting("Pending", fit.message, requests_of(needs))
    return Grant(fit, tuple(name for name in catalog.workers_of(queue) if name in connected))


def requests_of(needs: Needs) -> list[Json]:
    return [
        {"name": need.name, "resources": flavors.format_amounts(need.total)}
        for need in needs.pod_sets
    ]
