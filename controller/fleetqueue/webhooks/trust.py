"""Keeps the API server trusting this replica.

All replicas share one authority, kept in a Secret, and each signs a short-lived certificate for
itself. Deleting the Secret replaces the authority without a refused request: the new one is added
to every `caBundle`, replicas switch once the API servers have had time to see it, and the old one
is dropped last.
"""

import asyncio
import base64
import logging
import math
import ssl
import time
from collections.abc import Iterable, Sequence

from fleetqueue.api import crds
from fleetqueue.api.objects import Json, Resource, clone, dig, join_key, split_key
from fleetqueue.api.resources import SECRET
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.kube import backoff
from fleetqueue.kube.client import ApiError, KubeError
from fleetqueue.kube.informer import Informer
from fleetqueue.kube.log_fields import about
from fleetqueue.kube.store import Store
from fleetqueue.webhooks.certificates import AUTHORITY_SECRET, Authority

log = logging.getLogger(__name__)

SWITCH_AFTER = 5
DROP_OLD_AFTER = 600
RENEW_EVERY = 24 * 3600
RETRY_AFTER = 1


def trusting(caller: Json, authority: bytes, *, alone: bool) -> Json:
    """Put this authority in each `caBundle` of a webhook configuration, APIService or CRD."""
    result = clone(caller)
    for target in _targets(result):
        others = b"" if alone else base64.b64decode(target.get("caBundle", ""))
        bundle = others if authority in others else authority + others
        target["caBundle"] = base64.b64encode(bundle).decode()
    return result


def _targets(caller: Json) -> list[Json]:
    if "spec" not in caller:
        return [webhook["clientConfig"] for webhook in caller.get("webhooks", ())]
    if "versions" not in caller["spec"]:
        return [caller["spec"]]
    target = dig(caller, "spec", "conversion", "webhook", "clientConfig")
    return [target] if dig(target, "service", "name") == crds.SERVICE else []  # else Kueue's


class _OneObject(Informer):
    """A watch of one name, which is all that RBAC by `resourceNames` allows."""

    def __init__(self, resource: Resource, key: str) -> None:
        namespace, name = split_key(key)
        super().__init__(Store(resource, bool), namespace=namespace)
        self.key = key
        self._params = {"fieldSelector": f"metadata.name={name}"}


class Keeper:
    def __init__(
        self,
        local: LocalCluster,
        callers: Iterable[tuple[Resource, str]],
        context: ssl.SSLContext,
        hosts: Sequence[str],
    ) -> None:
        self._client, self._context, self._hosts = local.client, context, hosts
        self._secret = _OneObject(SECRET, join_key(local.namespace, AUTHORITY_SECRET))
        self._callers = [_OneObject(*caller) for caller in callers]
        self._published = b""
        self._renew_at = -math.inf

    async def run(self, trusted: asyncio.Event) -> None:
        changed = asyncio.Event()
        watches = [self._secret, *self._callers]
        async with asyncio.TaskGroup() as group:
            for watch in watches:
                watch.store.listeners.append(lambda *_: changed.set())
                group.create_task(watch.run(self._client))
            await asyncio.gather(*(watch.synced.wait() for watch in watches))
            while True:
                try:
                    pause = await self._reconcile(trusted)
                except KubeError as error:
                    if not (isinstance(error, ApiError) and error.code == 409):
                        log.warning("Cannot publish the webhooks' authority: %s", error)
                    pause = RETRY_AFTER
                await backoff.sleep_unless(changed, pause)

    async def _reconcile(self, trusted: asyncio.Event) -> float:
        """Returns the time until there is more to do."""
        authority = await self._authority()
        overlap = authority.made_at + DROP_OLD_AFTER - time.time()
        found = [await self._publish(c, authority, alone=overlap <= 0) for c in self._callers]
        now = time.monotonic()
        if self._published != authority.pem:
            self._renew_at = now + SWITCH_AFTER if self._published else now
            self._published = authority.pem
        if now >= self._renew_at:
            authority.issue_into(self._context, self._hosts)
            self._renew_at = now + RENEW_EVERY
        if all(found):
            trusted.set()
        return min(self._renew_at - now, overlap if overlap > 0 else math.inf)

    async def _authority(self) -> Authority:
        store, key = self._secret.store, self._secret.key
        if (secret := store.get(key)) is None:
            secret = await self._client.create(SECRET, Authority.generate().as_secret(key))
            store.remember_created(secret)
            log.info('Made a new authority in Secret "%s"', key, extra=about(SECRET.kind, key))
        return Authority.stored_in(secret)

    async def _publish(self, caller: _OneObject, authority: Authority, *, alone: bool) -> bool:
        store = caller.store
        stored = store.get(caller.key)
        if stored is None:
            kind, key = store.resource.kind, caller.key
            log.warning('%s "%s" is missing; install the chart', kind, key, extra=about(kind, key))
            return False
        if (wanted := trusting(stored, authority.pem, alone=alone)) != stored:
            store.remember_updated(await self._client.update(store.resource, wanted))
        return True
