"""What a failed container printed is shown only to those who may read `runs/log`."""

from collections.abc import Awaitable, Callable, Sequence

import orjson
from aiohttp import web

from fleetqueue.api.objects import Json, dig, join_key, namespace_of
from fleetqueue.api.view import RUN
from fleetqueue.clusters import log_key
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.visibility import columns
from fleetqueue.visibility.server import tables
from fleetqueue.visibility.watch_cache.cache import WatchCache
from fleetqueue.workload import attempts, sealing

Allows = Callable[[Json], Awaitable[bool]]


async def may_read(allows: Allows, namespace: str, name: str = "") -> bool:
    what = {"group": RUN.group, "resource": RUN.plural, "subresource": "log"}
    return await allows(what | {"verb": "get", "namespace": namespace, "name": name})


async def run_with_it(
    request: web.Request, local: LocalCluster, runs: WatchCache, allows: Allows
) -> Json | None:
    """For a get of one Run that has any. The cache is the same for all, and so has none."""
    namespace, name = (request.match_info.get(part, "") for part in ("namespace", "name"))
    item = runs.items.get(key := join_key(namespace, name))
    if not (item and (workload := local.workload(key))) or tables.asked_for(request, columns.RUNS):
        return None
    sealed = [each for each in attempts.stored(workload) if dig(each, "failure", sealing.SEALED)]
    if not (sealed and await may_read(allows, namespace, name)):
        return None
    seal = log_key.seal(local, namespace, workload.origin_uid)
    failures = {each["number"]: seal.opened(each)["failure"] for each in sealed}
    run: Json = orjson.loads(item.raw)
    for attempt in run["status"].get("attempts", ()):
        if "failure" in attempt and attempt["number"] in failures:
            attempt["failure"] = failures[attempt["number"]]
    return run


async def as_allowed(found: Sequence[Json], allows: Allows) -> list[Json]:
    """Attempts of the history, without the text of namespaces where the user lacks the right."""
    asked = {namespace_of(o) for o in found if sealing.output_of(o["status"].get("failure", {}))}
    if len(asked) > 1 and await may_read(allows, ""):
        return list(found)
    allowed = {namespace for namespace in asked if await may_read(allows, namespace)}
    return [
        obj
        if namespace_of(obj) in allowed
        else obj | {"status": sealing.without_output(obj["status"])}
        for obj in found
    ]
