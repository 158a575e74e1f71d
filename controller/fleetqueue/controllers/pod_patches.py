"""Sends a job's worth of patches to pods, a few at a time."""

import asyncio
from collections.abc import Sequence

from fleetqueue.api.resources import POD
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.kube.client import ApiError
from fleetqueue.lifecycle.ungating import PodPatch

AT_ONCE = 8


async def send(local: LocalCluster, patches: Sequence[PodPatch]) -> None:
    left, errors = iter(patches), list[Exception]()

    async def work() -> None:
        for patch in left:
            try:
                await _send_one(local, patch)
            except ApiError as error:  # one pod that is refused must not hold up the rest
                errors.append(error)

    ended = await asyncio.gather(*(work() for _ in range(AT_ONCE)), return_exceptions=True)
    for error in filter(None, (*ended, *errors)):
        raise error


async def _send_one(local: LocalCluster, patch: PodPatch) -> None:
    fields = {"/metadata/resourceVersion": patch.version, **patch.fields}
    pod = await local.client.request(
        "PATCH",
        POD.path(patch.key) + patch.subresource,
        body=[{"op": "add", "path": path, "value": value} for path, value in fields.items()],
        content_type="application/json-patch+json",
    )
    local.pods.remember_updated(pod)
