"""This cluster's ProvisioningRequests. They are watched only once a check asks for them."""

from fleetqueue.api import names
from fleetqueue.api.objects import Json, controller_of, join_key, namespace_of, split_key
from fleetqueue.api.resources import PROVISIONING_REQUEST, WORKLOAD
from fleetqueue.kube.controller import Signal
from fleetqueue.kube.informer import Informer
from fleetqueue.kube.store import Store
from fleetqueue.provisioning.check import Observed

_UNKNOWN = Observed()


class ProvisioningCache:
    def __init__(self) -> None:
        self.store = Store(PROVISIONING_REQUEST, _workload_of, lambda workload: workload)
        selector = f"{names.MANAGED_LABEL}=true"
        self.informer = Informer(self.store, selector=selector, missing_on=(403, 404))
        self.changes = Signal[[str]]()
        """The key of a Workload of whose requests something new is known."""
        self.availability = Signal[[]]()
        self._refusals: dict[str, dict[str, str]] = {}
        self.store.listeners.append(self._request_changed)
        self.informer.on_availability = self.availability.emit

    @property
    def unavailable(self) -> str | None:
        """Why the kind cannot be used; empty if it can, and None until that is known."""
        return self.informer.missing if self.informer.synced.is_set() else None

    def of(self, workload: str) -> Observed:
        if not self.informer.synced.is_set():
            return _UNKNOWN
        keys = self.store.indexed(workload)
        requests = {split_key(key)[1]: obj for key in keys if (obj := self.store.get(key))}
        return Observed(requests, self._refusals.get(workload, {}))

    def note_refusals(self, workload: str, refusals: dict[str, str]) -> None:
        before = self._refusals.pop(workload, {})
        if refusals:
            self._refusals[workload] = refusals
        if refusals != before:
            self.changes.emit(workload)

    def _request_changed(self, _: str, old: str | None, new: str | None) -> None:
        for workload in filter(None, dict.fromkeys((old, new))):
            self.changes.emit(workload)


def _workload_of(request: Json) -> str:
    owner = controller_of(request)
    is_ours = owner and WORKLOAD.describes(owner)
    return join_key(namespace_of(request), owner["name"]) if owner and is_ours else ""
