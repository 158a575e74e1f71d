"""The part of the Workload controller that keeps a Workload while it is being replaced."""

import asyncio
import logging
from collections.abc import Mapping

import orjson

from fleetqueue.api.actions import Action
from fleetqueue.api.objects import Json, join_key
from fleetqueue.api.resources import CONFIG_MAP
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.controllers.scheduler import SchedulerController
from fleetqueue.integrations.job import Job
from fleetqueue.kube.client import ApiError, KubeError
from fleetqueue.lifecycle import replacement
from fleetqueue.workload.model import Workload

log = logging.getLogger(__name__)

CONFIG_MAP_NAME = "fleetqueue-replaced-workloads"
# As by a ResourceQuota or a policy, or for its size. Trying again would not help.
_REFUSED = (400, 403, 413, 422)


class Replacer:
    def __init__(self, local: LocalCluster, scheduler: SchedulerController) -> None:
        self._scheduler = scheduler
        self._client, self._key = local.client, join_key(local.namespace, CONFIG_MAP_NAME)
        self._lock = asyncio.Lock()
        self._stored: Json | None = None
        self._saved: dict[str, Workload] | None = None
        """By key. None until it has been read, and after a write that may have landed."""
        self._is_forbidden = False

    async def saved(self) -> Mapping[str, Workload]:
        if self._saved is not None:
            return self._saved
        async with self._lock:
            return await self._read()

    async def decide(self, key: str, workload: Workload | None, job: Job | None) -> list[Action]:
        """If it has nothing to do for an edited job, that job's Workload is edited in place."""
        if saved := (await self.saved()).get(key):
            if workload and replacement.is_edited_since(saved, workload):
                await self._save(key, saved := replacement.to_save(workload))
            if (actions := replacement.decide(saved, workload, job)) is not None:
                return actions
            await self._save(key, None)
        if not (workload and job and replacement.is_due(workload, job)) or self._is_forbidden:
            return []
        if not await self._save(key, replacement.to_save(workload)):
            return []
        self._scheduler.keep_place(key, workload.uid)
        return replacement.deletion(workload, job)

    async def _read(self) -> dict[str, Workload]:
        if self._saved is None:
            try:
                self._stored = await self._client.get(CONFIG_MAP, self._key)
            except ApiError as error:
                if error.code != 403:
                    raise
                log.warning("A resized job keeps its Workload: %s", error)
                self._is_forbidden = True
            self._saved = {}
            for name, text in ((self._stored or {}).get("data") or {}).items():
                try:
                    workload = Workload(orjson.loads(text))
                    self._saved[workload.key] = workload
                except (ValueError, KeyError, TypeError):
                    log.warning('ConfigMap "%s": "%s" is not a Workload; skipped', self._key, name)
        return self._saved

    async def _save(self, key: str, workload: Workload | None) -> bool:
        """False if the write is refused. That must hold up no job, which would keep its quota."""
        async with self._lock:
            wanted = {k: each for k, each in (await self._read()).items() if k != key}
            wanted |= {key: workload} if workload else {}
            data = {each.uid: orjson.dumps(each.stored).decode() for each in wanted.values()}
            write = self._client.update if self._stored else self._client.create
            obj = (self._stored or CONFIG_MAP.new(self._key)) | {"data": data}
            try:
                self._stored, self._saved = await write(CONFIG_MAP, obj), wanted
            except KubeError as error:
                if isinstance(error, ApiError) and error.code in _REFUSED:
                    log.warning('Cannot write ConfigMap "%s": %s', self._key, error)
                    return False
                self._saved = None
                raise
            return True
