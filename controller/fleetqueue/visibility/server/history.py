"""`attempts` and `gpuhours`: the history, answered from the database."""

from collections.abc import Sequence
from dataclasses import replace

from aiohttp import web

from fleetqueue.api import view
from fleetqueue.api.objects import Json, Resource, dig, join_key, namespace_of
from fleetqueue.api.times import format_time, parse_time
from fleetqueue.api.view import GPU_HOURS, HISTORY
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.workers import Workers
from fleetqueue.history import queries
from fleetqueue.history.archive import Archive
from fleetqueue.history.errors import Unavailable
from fleetqueue.history.record import with_gpu_hours
from fleetqueue.visibility import history_columns
from fleetqueue.visibility.columns import Column
from fleetqueue.visibility.server import kept_logs, log_text, query, tables
from fleetqueue.visibility.server.endpoints import Endpoint
from fleetqueue.visibility.server.replies import StatusError, not_found, reply

RESOURCES = (HISTORY, GPU_HOURS)
NO_DATABASE = (
    "This cluster keeps no history. An administrator can give the chart a PostgreSQL database with "
    "history.secret.name, or a volume with history.volume.enabled=true. Without the chart, set "
    "fleetqueue.history.database"
)


async def answer(
    request: web.Request,
    endpoint: Endpoint,
    local: LocalCluster,
    archive: Archive | None,
    fleet: Workers,
    allows: log_text.Allows,
) -> web.Response:
    resource = endpoint.resource
    if archive is None:
        raise StatusError(501, NO_DATABASE, view.NO_DATABASE)
    if query.flag(request, "watch"):
        raise StatusError(405, f"{resource.plural} cannot be watched; list them again")
    asked = _Request(request, local, archive, allows)
    try:
        if "name" not in request.match_info:
            return await (asked.attempts() if resource == HISTORY else asked.gpu_hours())
        if resource == GPU_HOURS:
            raise StatusError(405, f"{resource.plural} have no names of their own; list them")
        obj = await asked.attempt(request.match_info["name"])
        if endpoint.subresource:
            return await _log(request, local, fleet, allows, obj)
        [obj] = await log_text.as_allowed([obj], allows)
        table = tables.asked_for(request, history_columns.ATTEMPTS)
        return reply(table.of([obj], {}) if table else obj)
    except queries.BadQuery as error:
        raise StatusError(400, str(error)) from None
    except Unavailable as error:
        message = (
            f"The history's database is unavailable: {error}. Nothing is lost; ask again later"
        )
        raise StatusError(503, message, view.DATABASE_UNAVAILABLE) from None


async def _log(
    request: web.Request, local: LocalCluster, fleet: Workers, allows: log_text.Allows, obj: Json
) -> web.Response:
    attempt, namespace = obj["status"], namespace_of(obj)
    if not await log_text.may_read(allows, namespace):
        raise StatusError(403, f'Logs need the right runs/log in "{namespace}"; ask for a role')
    if "endedAt" not in attempt:
        raise StatusError(400, "The attempt has not ended; read the log of its Run")
    kept = await kept_logs.find(local, fleet, namespace, obj["spec"]["run"]["uid"], attempt)
    if not kept.logs:
        raise kept.absence
    return kept_logs.answer(request, kept.logs, attempt)


class _Request:
    def __init__(
        self, request: web.Request, local: LocalCluster, archive: Archive, allows: log_text.Allows
    ) -> None:
        self._allows = allows
        self._request, self._archive, self._now = request, archive, local.clock.now()
        self._retention = local.configuration.fleetqueue.history.retention
        self._namespace = namespace = request.match_info.get("namespace", "")
        self._given = dict(request.query)
        if namespace and self._given.setdefault("team", namespace) != namespace:
            cause = f'a team is a namespace, and this request is for "{namespace}"'
            raise StatusError(400, f"team: {cause}; ask for that one, or for all")
        # An earlier namespace of this name may have been another team's.
        created = dig(local.queue_config.namespaces.get(namespace), "metadata", "creationTimestamp")
        self._earliest = int(parse_time(created)) if created else 0

    async def attempt(self, name: str) -> Json:
        fits = name.isprintable() and self._namespace.isprintable()
        obj = await self._archive.read(lambda s: s.get(self._namespace, name)) if fits else None
        if obj is None or parse_time(obj["status"]["admittedAt"]) < self._earliest:
            raise not_found(HISTORY, name)
        return with_gpu_hours(obj, self._now)

    async def attempts(self) -> web.Response:
        search = queries.search(self._given, self._now)
        search = replace(search, since=max(search.since, self._earliest))
        found, more = await self._archive.read(lambda store: store.page(search))
        shown = await log_text.as_allowed(found, self._allows)
        items = [with_gpu_hours(obj, self._now) for obj in shown]
        metadata = {"continue": str(more)} if more else {}
        return self._list(HISTORY, items, history_columns.ATTEMPTS, metadata, {})

    async def gpu_hours(self) -> web.Response:
        usage = queries.usage(self._given, self._now)
        asked, until, step = usage.periods
        counted = usage.periods._replace(since=min(max(asked, self._earliest), until))
        usage = replace(usage, periods=counted)

        def items(totals: Sequence[queries.Total]) -> list[Json]:
            times = {time: format_time(time) for n in counted.numbers for time in counted.bounds(n)}
            return [
                GPU_HOURS.new(
                    join_key(self._namespace, str(number)),
                    group=dict(zip(usage.by, total.group, strict=True)),
                    start=times[total.start],
                    end=times[total.end],
                    gpuHours=total.gpu_hours,
                    preemptedGPUHours=total.preempted_gpu_hours,
                )
                for number, total in enumerate(totals, 1)
            ]

        listed = await self._archive.read(lambda store: items(store.totals(usage)))
        about: Json = {"since": format_time(asked), "until": format_time(until), "step": step}
        about["by"] = usage.by
        if self._retention and asked < self._now - self._retention:
            kept = format_time(self._now - self._retention)
            about["warnings"] = [f"Attempts that ended before {kept} are no longer kept"]
        columns = history_columns.gpu_hours(usage.by, stepped=bool(step))
        return self._list(GPU_HOURS, listed, columns, {}, about)

    def _list(
        self,
        resource: Resource,
        items: list[Json],
        columns: Sequence[Column],
        metadata: Json,
        about: Json,
    ) -> web.Response:
        if table := tables.asked_for(self._request, columns):
            return reply(table.of(items, metadata))
        if cause := self._archive.behind:
            late = f"The latest attempts are missing for now: {cause}"
            about = about | {"warnings": [*about.get("warnings", ()), late]}
        typed = {"apiVersion": resource.api_version, "kind": f"{resource.kind}List"}
        return reply({**typed, "metadata": metadata, **about, "items": items})
