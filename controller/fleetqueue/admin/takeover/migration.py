"""Rewrites objects that Kueue has stored. It does not need Kueue."""

import asyncio
import itertools

from fleetqueue.admin import AdminError
from fleetqueue.admin.takeover import stored
from fleetqueue.admin.takeover.survey import pages
from fleetqueue.api import names
from fleetqueue.api.objects import Json, Resource, key_of, with_metadata
from fleetqueue.api.resources import WORKLOAD
from fleetqueue.kube.client import ApiError, Client

ATTEMPTS = 5
MERGE = "application/merge-patch+json"


async def rewrite_all(client: Client, resource: Resource, schema: Json) -> None:
    """Rewrite each object of an `opened` CRD. Stop at a field that `schema` would drop."""
    async for page in pages(client, resource):
        for obj in page:
            if path := next(stored.pruned(stored.upgraded(obj), schema), None):
                raise AdminError(
                    f'{resource.kind} "{key_of(obj)}": {path} is unknown here, and would be '
                    "dropped; remove it, or add --force"
                )
        await asyncio.gather(*(_rewrite(client, resource, obj) for obj in page))


async def keep_order(client: Client) -> None:
    async def stamp(key: str, value: str) -> None:
        patch = {"metadata": {"annotations": {names.SUBMITTED_ANNOTATION: value}}}
        try:
            await client.request("PATCH", WORKLOAD.path(key), body=patch, content_type=MERGE)
        except ApiError as error:
            if error.code != 404:
                raise

    waiting = [
        {"metadata": workload["metadata"]}
        async for page in pages(client, WORKLOAD)
        for workload in filter(stored.is_pending, page)
    ]
    await asyncio.gather(*itertools.starmap(stamp, stored.order_annotations(waiting).items()))


async def _rewrite(client: Client, resource: Resource, obj: Json) -> None:
    for attempts_left in reversed(range(ATTEMPTS)):
        try:
            await _write(client, resource, obj)
            return
        except ApiError as error:
            if error.code not in (404, 409) or not attempts_left:
                raise
        if (latest := await client.get(resource, key_of(obj))) is None:
            return
        obj = latest


async def _write(client: Client, resource: Resource, obj: Json) -> None:
    wanted = stored.upgraded(obj)
    # Even unchanged, it is now stored in the new version.
    written = await client.update(resource, wanted)
    if written.get("status") != wanted.get("status"):
        written = await client.update(resource, written | {"status": wanted["status"]}, "/status")
    if wanted != obj and (managers := obj["metadata"].get("managedFields")):
        # A field that has moved is still its author's, whose next apply must not conflict.
        await client.update(resource, with_metadata(written, managedFields=managers))
