"""The Secret with the key that seals log text in the records of attempts."""

import asyncio
import base64
import logging

from fleetqueue.api.objects import dig, join_key
from fleetqueue.api.resources import SECRET
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.kube import backoff
from fleetqueue.kube.client import ApiError, KubeError
from fleetqueue.workload.sealing import KEY_BYTES, Seal

log = logging.getLogger(__name__)

SECRET_NAME = "fleetqueue-log-key"


def seal(local: LocalCluster, namespace: str, workload_uid: str) -> Seal:
    return Seal(_stored(local) or local.log_key, namespace, workload_uid)


def _stored(local: LocalCluster) -> bytes | None:
    secret = local.secrets.get(join_key(local.namespace, SECRET_NAME))
    value = base64.b64decode(dig(secret, "data", "key") or "")
    return value if len(value) == KEY_BYTES else None


async def keep(local: LocalCluster) -> None:
    """Makes it, and puts the same key back if it is deleted."""
    key, changed = join_key(local.namespace, SECRET_NAME), asyncio.Event()
    local.secrets.listeners.append(lambda k, *_: changed.set() if k == key else None)
    failures = 0
    while True:
        if stored := _stored(local):
            local.log_key, failures = stored, 0
            await changed.wait()
            changed.clear()
            continue
        data = {"key": base64.b64encode(local.log_key).decode()}
        try:
            await local.client.create(SECRET, SECRET.new(key, data=data, immutable=True))
        except KubeError as error:
            if isinstance(error, ApiError) and failures == 3:
                remedy = "it has no valid key; delete it" if error.code == 409 else error
                message = 'A restart will lose last lines, as Secret "%s" cannot be created: %s'
                log.warning(message, key, remedy)
        await backoff.sleep_unless(changed, backoff.delay(failures := failures + 1, 1, 300))
