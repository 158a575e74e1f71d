"""`runs/NAME/quota` and `queueusages`: a team's quota, for those with rights in one namespace."""

import asyncio
import heapq
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable

from aiohttp import web

from fleetqueue.api.objects import Json, dig, join_key, put, split_key
from fleetqueue.api.quantity import format_units
from fleetqueue.api.times import format_time
from fleetqueue.api.view import QUEUE_USAGE, RUN, RUN_QUOTA
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.workers import Workers
from fleetqueue.scheduler.requests import requests_of
from fleetqueue.visibility import columns, positions, quota, runs
from fleetqueue.visibility.server import query, tables
from fleetqueue.visibility.server.replies import StatusError, not_found, reply
from fleetqueue.workload.info import WorkloadInfo

MAX_LISTED = 10
MAX_REVIEWS = 20

Allows = Callable[[Json], Awaitable[bool]]
"""Whether the asker may make a request with these resource attributes."""


async def answer_run(
    request: web.Request, local: LocalCluster, fleet: Workers, allows: Allows
) -> web.Response:
    key = join_key(request.match_info["namespace"], request.match_info["name"])
    if not (
        local.slices.is_shown(key) if key in local.workloads.summaries else local.jobs.has(key)
    ):
        raise not_found(RUN, request.match_info["name"])
    status = await of_run(key, local, fleet, allows)
    return reply(RUN.new(key, status=status) | {"kind": RUN_QUOTA})


async def of_run(key: str, local: LocalCluster, fleet: Workers, allows: Allows) -> Json:
    config, info = local.queue_config.current, local.workloads.summaries.get(key)
    if not (info and info.waiting):
        return {"reason": "The job is not waiting for quota"}
    if cause := quota.why_unknown(info.local_queue, config):
        return {"reason": cause}
    if not (state := config.local_queue_state(info.local_queue)).holds:
        return {"reason": state.message}
    try:
        requests = requests_of(info.equivalence_key, split_key(key)[0], config)
    except ValueError as error:
        return {"reason": f"Its requests cannot be counted: {error}"}
    name, reserving = config.local_queues[info.local_queue].cluster_queue, local.holders()
    tree, spec = quota.tree_of(config, reserving), config.cluster_queues[name].spec
    workers = [fleet.status(worker) for worker in config.workers_of(name)]
    shortfall = quota.Shortfall(requests, tree[name], config, workers)
    status: Json = {"clusterQueue": name, "queueingStrategy": spec.queueing_strategy}
    status |= {"fit": shortfall.fit, "flavors": shortfall.flavors()}
    put(status, "cohort", spec.cohort_name)
    holders = shortfall.holders(tree, reserving)
    infos = local.workloads.summaries.values()
    ahead, order = positions.ahead_of(info, infos, config, local.stored_usage())
    visible = await _visible((info, *holders, *ahead), allows)

    def seen(among: Iterable[WorkloadInfo]) -> list[WorkloadInfo]:
        return [each for each in among if split_key(each.key)[0] in visible]

    def listing(total: int, shown: int, first: Iterable[WorkloadInfo]) -> Json:
        items = filter(None, (_entry(each, local) for each in first))
        return {"total": total, "hidden": total - shown, "items": list(items)}

    holding, waiting = seen(holders), seen(ahead)
    status["holders"] = listing(len(holders), len(holding), holding[:MAX_LISTED])
    status["ahead"] = listing(len(ahead), len(waiting), heapq.nsmallest(MAX_LISTED, waiting, order))
    status["ahead"]["higherPriority"] = sum(each.priority > info.priority for each in ahead)
    return status


async def _visible(infos: Iterable[WorkloadInfo], allows: Allows) -> Collection[str]:
    """The namespaces in which the asker may list runs. Of very many, only the first are asked."""
    namespaces = list(dict.fromkeys(split_key(info.key)[0] for info in infos))
    listing = {"verb": "list", "group": RUN.group, "resource": RUN.plural}
    if len(namespaces) > 1 and await allows(listing):
        return set(namespaces)
    asked = namespaces[:MAX_REVIEWS]
    answers = await asyncio.gather(*(allows(listing | {"namespace": name}) for name in asked))
    return {name for name, allowed in zip(asked, answers, strict=True) if allowed}


def _entry(info: WorkloadInfo, local: LocalCluster) -> Json | None:
    if (workload := local.workload(info.key)) is None:
        return None  # it went while the reviews were answered
    run, (namespace, name) = runs.describe(workload, None), split_key(info.key)
    entry: Json = {"namespace": namespace, "name": name, "job": runs.job_name(run)}
    entry |= {"priority": info.priority, "since": run["metadata"]["creationTimestamp"]}
    put(entry, "requests", dig(run, "spec", "requests"))
    if held := info.reservation:
        entry |= {"clusterQueue": held.cluster_queue, "since": format_time(held.since)}
        entry["reserved"] = [
            {"flavor": flavor, "resource": resource, "amount": format_units(resource, units)}
            for (flavor, resource), units in held.usage.items()
        ]
        put(entry, "cluster", info.winner)
    return entry


def answer_queues(request: web.Request, local: LocalCluster) -> web.Response:
    if query.flag(request, "watch"):
        raise StatusError(405, f"{QUEUE_USAGE.plural} cannot be watched; list them again")
    name = request.match_info.get("name") or query.sole_name(request)
    items = of_queues(local, request.match_info.get("namespace", ""), name)
    if "name" in request.match_info and not items:
        raise not_found(QUEUE_USAGE, name)
    if table := tables.asked_for(request, columns.QUEUE_USAGES):
        return reply(table.of(items, {}))
    if "name" in request.match_info:
        return reply(items[0])
    typed = {"apiVersion": QUEUE_USAGE.api_version, "kind": f"{QUEUE_USAGE.kind}List"}
    return reply({**typed, "metadata": {}, "items": items})


def of_queues(local: LocalCluster, namespace: str = "", name: str = "") -> list[Json]:
    config, reserving = local.queue_config.current, local.holders()
    tree = quota.tree_of(config, reserving)
    admitted = Counter(r.cluster_queue for i in reserving if (r := i.reservation) and r.admitted)
    pending = Counter(i.local_queue for i in local.workloads.summaries.values() if i.waiting)

    def status(key: str) -> Json:
        queue = config.local_queues[key].cluster_queue
        if cause := quota.why_unknown(key, config):
            return {"clusterQueue": queue, "active": False, "reason": cause, "quotas": []}
        state, known = config.local_queue_state(key), config.cluster_queues[queue]
        found = {
            "clusterQueue": queue,
            "active": state.holds,
            "pending": sum(pending[feeder] for feeder in config.feeders[queue]),
            "admitted": admitted[queue],
            "quotas": [quota.figures(tree[queue], fr) for fr in known.nominal],
        }
        put(found, "cohort", known.spec.cohort_name)
        put(found, "reason", "" if state.holds else state.message)
        return found

    return [
        QUEUE_USAGE.new(key, status=status(key))
        for key in sorted(config.local_queues)
        if namespace in ("", split_key(key)[0]) and name in ("", split_key(key)[1])
    ]
