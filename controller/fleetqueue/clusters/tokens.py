"""The ServiceAccount tokens that `fleetqueue join` makes, and their renewal at half their life."""

import asyncio
import base64
import logging
import re
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import orjson

from fleetqueue.api.documents import BadDocument
from fleetqueue.api.objects import Json, annotations_of, join_key, with_metadata
from fleetqueue.api.resources import SECRET, SERVICE_ACCOUNT
from fleetqueue.api.times import format_time, parse_time
from fleetqueue.clusters import kubeconfig
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.kube.client import Client, Connector, Endpoint
from fleetqueue.kube.controller import Controller, Watch, its_key
from fleetqueue.kube.log_fields import about
from fleetqueue.kube.workqueue import WorkQueue

log = logging.getLogger(__name__)

RENEW_ANNOTATION = "fleetqueue.io/renew-at"
"""On a kubeconfig Secret. Without it the operator never writes to one."""
# Timers stand still while a machine sleeps, and the expiry does not.
LONGEST_WAIT = 3600


class Claims(NamedTuple):
    account: str
    issued_at: float
    expires_at: float


def claims_of(token: str) -> Claims | None:
    """What a ServiceAccount's expiring token says of itself; None for any other token."""
    with suppress(ValueError, LookupError, TypeError):
        said = orjson.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        if found := re.fullmatch("system:serviceaccount:([^:/]+):([^:/]+)", said["sub"]):
            return Claims(join_key(*found.groups()), float(said["iat"]), float(said["exp"]))
    return None


async def request(client: Client, account: str, lifetime: float) -> str:
    """The API server may shorten the lifetime."""
    path = f"{SERVICE_ACCOUNT.path(account)}/token"
    reply = await client.request("POST", path, body={"spec": {"expirationSeconds": int(lifetime)}})
    return str(reply["status"]["token"])


def with_kubeconfig(secret: Json, endpoint: Endpoint) -> Json:
    """The Secret with this kubeconfig, and the time to renew its token."""
    annotations = {k: v for k, v in annotations_of(secret).items() if k != RENEW_ANNOTATION}
    if claims := claims_of(endpoint.token):
        annotations[RENEW_ANNOTATION] = format_time((claims.issued_at + claims.expires_at) / 2)
    data = {"kubeconfig": base64.b64encode(kubeconfig.render({"worker": endpoint})).decode()}
    return with_metadata(secret, annotations=annotations) | {"data": secret.get("data", {}) | data}


class TokenRenewalController(Controller):
    def __init__(self, local: LocalCluster, connect: Connector) -> None:
        self.queue = WorkQueue("Secret", self.reconcile, concurrency=4)
        self._local, self._connect = local, connect

    def watches(self) -> list[Watch[Any]]:
        return [Watch(self._local.secrets, its_key)]

    async def start(self, group: asyncio.TaskGroup) -> None:
        for key in self._local.secrets.summaries:
            self.queue.add(key)

    async def reconcile(self, key: str) -> None:
        secrets = self._local.secrets
        secret = secrets.get(key)
        if secret is None or RENEW_ANNOTATION not in annotations_of(secret):
            return
        try:
            endpoint = await asyncio.to_thread(kubeconfig.parse, secrets.summaries[key])
            wait = parse_time(annotations_of(secret)[RENEW_ANNOTATION]) - self._local.clock.now()
            if (claims := claims_of(endpoint.token)) is None:
                raise BadDocument("it holds no ServiceAccount token that expires")
        except ValueError as error:
            log.warning(
                'Secret "%s" cannot be renewed: %s; run `fleetqueue join`',
                key,
                error,
                extra=about("Secret", key),
            )
            return
        if wait > 0:
            self.queue.add_after(key, min(wait, LONGEST_WAIT))
            return
        async with aclosing(self._connect(endpoint, key)) as client:
            token = await request(client, claims.account, claims.expires_at - claims.issued_at)
        renewed = with_kubeconfig(secret, replace(endpoint, token=token))
        # If the worker's clock is far behind, the new token would seem to be due already.
        soonest = format_time(self._local.clock.now() + (claims.expires_at - claims.issued_at) / 10)
        stamps = renewed["metadata"]["annotations"]
        stamps[RENEW_ANNOTATION] = max(stamps.get(RENEW_ANNOTATION, ""), soonest)
        secrets.remember_updated(await self._local.client.update(SECRET, renewed))
        log.info('Renewed the token in Secret "%s"', key, extra=about("Secret", key))
