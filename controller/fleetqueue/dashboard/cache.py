"""What the page shows, kept current by one watch of each kind however many tabs are open."""

import asyncio
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

import orjson

from fleetqueue.api import quantity
from fleetqueue.api.objects import Json, Resource, dig, join_key, key_of, labels_of
from fleetqueue.api.resources import CLUSTER_QUEUE
from fleetqueue.api.view import GPU_USAGE, QUEUE_USAGE, RUN, WORKER
from fleetqueue.dashboard import queues
from fleetqueue.kube import backoff
from fleetqueue.kube.client import ApiError, Client, KubeError
from fleetqueue.kube.informer import Informer
from fleetqueue.kube.store import Store
from fleetqueue.visibility import runs

RETRY_SECONDS = 1.0
PROBE_SECONDS = 5.0
POLL_SECONDS = 3.0
_NO_VIEW = "trying to reach service"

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
        self._sections = {name: each.store.summaries for name, each in self._informers.items()}
        self._sections |= {"gpus": {}, "ownQueues": {}}
        self._unpolled = {"ownQueues"}
        self._tabs: list[Changed] = []
        self._opened = asyncio.Event()
        for section, informer in self._informers.items():
            informer.store.listeners.append(partial(self._changed, section))

    async def run(self) -> None:
        while True:
            try:
                await self._follow()
            except* KubeError as failures:
                self._trouble = in_words(failures.exceptions[0])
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
        unlisted = [name for name, each in self._informers.items() if not each.synced.is_set()]
        update["loading"] = [*unlisted, *self._unpolled]
        for section, keys in changed.items():
            summaries = self._sections[section]
            update[section] = {key: summaries.get(key) for key in keys}
            keys.clear()
        return update

    async def attempts(self, key: str) -> list[Json]:
        run = self._informers["runs"].store.get(key)
        if any("failure" in each for each in dig(run, "status", "attempts") or ()):
            with suppress(KubeError):  # the rest is known already
                run = await self.client.get(RUN, key) or run  # a watch leaves log text out
        return dig(run, "status", "attempts") or []

    async def _follow(self) -> None:
        async with asyncio.TaskGroup() as group:
            for informer in self._informers.values():
                await informer.sync(self.client)
                group.create_task(informer.follow(self.client))
            group.create_task(self._poll())
            self._trouble = None
            while True:
                # A watch of an idle fleet is as silent as a dead one.
                await asyncio.sleep(PROBE_SECONDS)
                await self.client.get(RUN, join_key(self.namespace or "default", "probe"))

    async def _poll(self) -> None:
        """Only while a tab is open, because the manager lists its workers' pods to answer."""
        while True:
            usages: list[Json] = []
            # The probe tells of an outage. Without GPUs, the workers' cards still show quota.
            with suppress(KubeError):
                if self._tabs and self._informers["queues"].forbidden:
                    own = queues.of_usages(await self._list(QUEUE_USAGE, self.namespace))
                    self._replace("ownQueues", {each["name"]: _with_shares(each) for each in own})
                    self._unpolled.clear()
                usages = await self._list(GPU_USAGE) if self._tabs else []
            self._replace("gpus", {key_of(usage): usage["status"] for usage in usages})
            await backoff.sleep_unless(self._opened, POLL_SECONDS)

    async def _list(self, resource: Resource, namespace: str = "") -> list[Json]:
        """Nothing, if the user may not."""
        try:
            return list((await self.client.request("GET", resource.collection(namespace)))["items"])
        except ApiError as error:
            if error.code != 403:
                raise
            return []

    def _replace(self, section: str, found: dict[str, Json]) -> None:
        shown, self._sections[section] = self._sections[section], found
        for name in shown.keys() | found.keys():
            self._changed(section, name, shown.get(name), found.get(name))

    def _changed(self, section: str, key: str, old: Json | None, new: Json | None) -> None:
        if old != new:
            for tab in self._tabs:
                tab[section].add(key)


def in_words(error: Exception) -> str:
    match error:
        case ApiError(code=401):
            return "The manager refused your credentials; log in again"
        case ApiError(code=500 | 502 | 503 | 504) if not error.reason or _NO_VIEW in str(error):
            return "The manager's fleet view does not answer"
        case ApiError():
            return str(error)[:1].upper() + str(error)[1:].rstrip(".")
    return f"The manager cannot be reached: {error}"


def _run(run: Json) -> Json:
    """Attempts can be large, so a tab asks for them when their checksum changes."""
    metadata, status = run["metadata"], dict(run["status"])
    attempts = status.pop("attempts", [])
    return {
        **run["spec"],
        **status,
        "attempt": attempts[-1]["number"] if attempts else 0,
        "checksum": zlib.crc32(orjson.dumps(attempts)),
        "preemptors": [each["preemptedBy"]["name"] for each in attempts if "preemptedBy" in each],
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
    return _with_shares(queues.describe(queue))


def _with_shares(described: Json) -> Json:
    return described | {"quotas": _measured(described["quotas"])}


def _measured(quotas: list[Json]) -> list[Json]:
    """Add `share` to each quota: reserved over nominal, which is above 1 when borrowing."""

    def share(quota: Json) -> float:
        reserved, nominal = quantity.parse(quota["reserved"]), quantity.parse(quota["nominal"])
        return min(quantity.ratio(reserved, nominal), 1e6) if nominal else 1e6 * bool(reserved)

    return [quota | {"share": share(quota)} for quota in quotas]
