"""The Events of simulated nodes."""

import hashlib
import time
from collections.abc import Sequence
from typing import NamedTuple

from fleetqueue.api.objects import Json, join_key, namespace_of
from fleetqueue.api.resources import EVENT
from fleetqueue.api.times import format_time
from fleetqueue.kube.client import ApiError, Client


class Event(NamedTuple):
    type: str
    reason: str
    message: str
    field_path: str = ""
    component: str = "kubelet"


class Recorder:
    """Records the Events of one pod or Node. One that comes again is counted, not repeated."""

    def __init__(self, client: Client, node: str) -> None:
        self._client, self._node = client, node
        self._current: set[Event] = set()
        self._history: dict[Event, tuple[str, int]] = {}

    async def record(self, obj: Json, events: Sequence[Event]) -> None:
        """Record the new Events. One that the last call had too is the same occurrence."""
        self._current.intersection_update(events)
        for event in events:
            if event not in self._current:
                await self._write(obj, event)
                self._current.add(event)

    async def _write(self, obj: Json, event: Event) -> None:
        now, metadata = format_time(time.time()), obj["metadata"]
        first, count = self._history.get(event, (now, 0))
        digest = hashlib.sha256(repr((metadata["uid"], event)).encode()).hexdigest()[:16]
        involved = {field: metadata.get(field, "") for field in ("namespace", "name", "uid")}
        involved |= {"apiVersion": "v1", "kind": obj["kind"], "fieldPath": event.field_path}
        host = self._node if event.component == "kubelet" else ""
        name = f"{metadata['name'][:200].rstrip('-.')}.{digest}"
        written = EVENT.new(
            join_key(namespace_of(obj) or "default", name),
            involvedObject=involved,
            type=event.type,
            reason=event.reason,
            message=event.message,
            source={"component": event.component, "host": host},
            reportingComponent=event.component,
            reportingInstance=host,
            firstTimestamp=first,
            lastTimestamp=now,
            count=count + 1,
        )
        try:
            await self._client.apply(EVENT, written, manager=event.component)
        except ApiError as error:
            # A namespace that is being deleted takes no Events, and waits for its pods to end.
            if error.code not in (403, 404):
                raise
        self._history[event] = first, count + 1
