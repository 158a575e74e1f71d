"""The reservations that are not stored yet, and that their workers' copies are made from."""

from fleetqueue.api.actions import Action, WakeAt
from fleetqueue.clusters.workers import Workers
from fleetqueue.controllers.multikueue import dry_run
from fleetqueue.kube.controller import Signal
from fleetqueue.lifecycle import deferred_reservation, reconcile
from fleetqueue.lifecycle.deferred_reservation import DeferredReservation
from fleetqueue.workload.model import Workload


class DeferredReservations:
    def __init__(self, workers: Workers) -> None:
        self.changes = Signal[[str]]()
        """The key of a Workload whose reservation has been deferred, or no longer is."""
        self._workers = workers
        self._by_key: dict[str, DeferredReservation] = {}

    def worker_of(self, key: str) -> str | None:
        return self._by_key[key].worker if key in self._by_key else None

    def applied_to(self, stored: Workload) -> Workload:
        deferred = self._by_key.get(stored.key)
        return deferred.workload if deferred and deferred.follows(stored) else stored

    def decide(self, key: str, snapshot: reconcile.Snapshot, now: float) -> list[Action]:
        """As `reconcile.decide`, but a reservation waits for its worker's answer if it can."""
        if deferred := self._by_key.get(key):
            if deferred.follows(snapshot.workload) and snapshot.verdict == deferred.grant:
                return deferred_reservation.resume(snapshot, deferred, now)
            del self._by_key[key]
            self.changes.emit(key)
        actions = reconcile.decide(snapshot, now)
        deferred = deferred_reservation.of(snapshot, actions, now)
        if deferred is None or not self._is_harmless(deferred):
            return actions
        self._by_key[key] = deferred
        self.changes.emit(key)
        return [WakeAt(deferred.due)]

    def _is_harmless(self, deferred: DeferredReservation) -> bool:
        """Nothing is preempted for a job that may yet be refused its quota."""
        worker = self._workers.by_name.get(deferred.worker)
        return worker is not None and not dry_run.might_preempt(worker, deferred.workload)
