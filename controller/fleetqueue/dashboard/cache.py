"""What the page shows, kept current by one watch of each kind however many tabs are open."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from fleetqueue.api import quantity
from fleetqueue.api.objects import Json, dig, join_key, key_of, labels_of
from fleetqueue.api.resources import CLUSTER_QUEUE
from fleetqueue.api.view import GPU_USAGE, RUN, WORKER
from fleetqueue.dashboard import queues
from fleetqueue.kube import backoff
from fleetqueue.kube.client import Client, KubeError
from fleetqueue.kube.informer import Informer
from fleetqueue.kube.store import Store
from fleetqueue.visibility import runs

RETRY_SECONDS = 1.0
PROBE_SECONDS = 5.0
GPU_SECONDS = 3.0

Changed = dict[str, set[str]]
"""Keys by section. A slow tab gets each object's latest state, so its backlog is bounded."""


class FleetCache:
    def __init__(self, client: Client, context: str, namespace: str) -> None:
        self.client = client
        self.namespace = namespace
        self._context = context
        self._trouble: str | None = "Connecting"
        self._informers = {
            "runs": Informer(Store(RUN, _run), namespace=namespace),
            "workers": Informer(Store(WORKER, _worker), missing_on=[403]),
            "queues": Informer(Store(CLUSTER_QUEUE, _queue), missing_on=[403]),
        }
        self._gpus: dict[str, Json] = {}
        self._sections = {name: each.store.summaries for name, each in self._informers.items()}
        self._sections["gpus"] = self._gpus
        self._tabs: list[Changed] = []
        self._opened = asyncio.Event()
        for section, informer in self._informers.items():
            informer.store.listeners.append(partial(self._changed, section))

    async def run(self) -> None:
        while True:
            try:
                await self._follow()
            except* KubeError as failures:
                self._trouble = f"Cannot read from the manager: {failures.exceptions[0]}"
            await asyncio.sleep(RETRY_SECONDS)

    @contextmanager
    def tab(self) -> Iterator[Changed]:
        changed = {section: set(objects) for section, objects in self._sections.items()}
        self._tabs.append(changed)
        self._opened.set()
        try:
            yield changed
        finally:
            self._tabs = [tab for tab in self._tabs if tab is not changed]

    def update(self, changed: Changed) -> Json:
        """Return what a tab has not seen yet. An object that is gone is null."""
        update: Json = {
            "context": self._context,
            "namespace": self.namespace,
            "trouble": self._trouble,
        }
        update["hidden"] = [section for section, i in self._informers.items() if i.missing]
        for section, keys in changed.items():
            summaries = self._sections[section]
            update[section] = {key: summaries.get(key) for key in keys}
            keys.clear()
        return update

    async def _follow(self) -> None:
        async with asyncio.TaskGroup() as group:
            for informer in self._informers.values():
                await informer.sync(self.client)
                group.create_task(informer.follow(self.client))
            group.create_task(self._poll_gpus())
            self._trouble = None
            while True:
                # A watch of an idle fleet is as silent as a dead one.
                await asyncio.sleep(PROBE_SECONDS)
                await self.client.get(RUN, join_key(self.namespace or "default", "probe"))

    async def _poll_gpus(self) -> None:
        """Only while a tab is open, because the manager lists its workers' pods to answer."""
        while True:
            listed = []
            # Without the right to these, or their answer, the cards still show quota.
            with suppress(KubeError):
                if self._tabs:
                    listed = (await self.client.request("GET", GPU_USAGE.collection()))["items"]
            found = {key_of(usage): usage["status"] for usage in listed}
            for name in self._gpus.keys() | found.keys():
                self._changed("gpus", name, self._gpus.pop(name, None), found.get(name))
            self._gpus.update(found)
            await backoff.sleep_unless(self._opened, GPU_SECONDS)

    def _changed(self, section: str, key: str, old: Json | None, new: Json | None) -> None:
        if old != new:
            for tab in self._tabs:
                tab[section].add(key)


def _run(run: Json) -> Json:
    metadata = run["metadata"]
    return {
        **run["spec"],
        **run["status"],
        "key": key_of(run),
        "namespace": metadata["namespace"],
        "name": metadata["name"],
        "created": metadata["creationTimestamp"],
        "labels": labels_of(run),
        "job": runs.job_name(run),
        "kind": dig(run, "spec", "job", "kind") or "Workload",
    }


def _worker(worker: Json) -> Json:
    status = dict(worker["status"])
    return {"quotas": _measured(status.pop("capacity", [])), "name": key_of(worker), **status}


def _queue(queue: Json) -> Json:
    described = queues.describe(queue)
    return described | {"quotas": _measured(described["quotas"])}


def _measured(quotas: list[Json]) -> list[Json]:
    """Add `share` to each quota: reserved over nominal, which is above 1 when borrowing."""

    def share(quota: Json) -> float:
        reserved, nominal = quantity.parse(quota["reserved"]), quantity.parse(quota["nominal"])
        return min(quantity.ratio(reserved, nominal), 1e6) if nominal else 1e6 * bool(reserved)

    return [quota | {"share": share(quota)} for quota in quotas]
