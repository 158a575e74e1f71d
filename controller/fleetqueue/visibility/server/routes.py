"""Authorises each request, and answers it from the leader's caches."""

import asyncio
import ssl
from collections.abc import Callable
from functools import partial

from aiohttp import web

from fleetqueue.api.config import Address
from fleetqueue.api.objects import Json
from fleetqueue.api.view import CONNECTIONS, GPU_USAGE, QUEUE_USAGE, RUN, START_ESTIMATE, WORKER
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.workers import Workers
from fleetqueue.history.archive import Archive
from fleetqueue.kube.client import KubeError
from fleetqueue.visibility import columns
from fleetqueue.visibility.server import (
    endpoints,
    history,
    log_text,
    logs,
    openapi,
    pending,
    quotas,
    reads,
    registration,
    relay,
    start_estimates,
)
from fleetqueue.visibility.server.auth import Authorizer
from fleetqueue.visibility.server.connect import Connections
from fleetqueue.visibility.server.endpoints import Endpoint
from fleetqueue.visibility.server.feed import Feed
from fleetqueue.visibility.server.forecasts import Forecaster
from fleetqueue.visibility.server.reasons import Explainer
from fleetqueue.visibility.server.replies import JSON, StatusError, reply


class FleetView:
    callers = tuple((registration.API_SERVICE, name) for name in registration.API_SERVICES)
    """The objects whose `caBundle` must trust the server."""

    def __init__(self, local: LocalCluster, context: ssl.SSLContext, address: Address) -> None:
        """`address` is where the server listens."""
        self._local = local
        self._address = address
        self._authorizer = Authorizer(local.client, context)
        self._as_leader = relay.Leader(local, context)
        self._as_standby = relay.Standby(local)
        self._connections = Connections(local)
        self._feed: Feed | None = None
        self._archive: Archive | None = None

    @property
    def routes(self) -> list[web.RouteDef]:
        documents = {f"/apis/{v}": (endpoints.discovery(v), JSON) for v in endpoints.API_VERSIONS}
        documents["/apis"] = endpoints.aggregated_discovery(), endpoints.AGGREGATED
        served = [web.get(path, partial(self._discover, *each)) for path, each in documents.items()]
        served.append(web.get(openapi.INDEX, partial(self._describe, openapi.index)))
        served.append(web.get(openapi.DOCUMENT, partial(self._describe, openapi.document)))
        for endpoint in endpoints.ENDPOINTS:
            route = web.post if endpoint.resource == START_ESTIMATE else web.get
            served += [route(path, partial(self._handle, endpoint)) for path in endpoint.paths]
        return served

    async def run(self) -> None:
        """Keep the front proxy's settings current. Every replica runs this."""
        await self._authorizer.follow()

    async def lead(
        self,
        fleet: Workers,
        forecaster: Forecaster,
        explainer: Explainer,
        archive: Archive | None = None,
    ) -> None:
        self._archive = archive
        self._feed = Feed(self._local, fleet, forecaster, explainer)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._as_leader.announce(self._address))
                await self._feed.run()
        finally:
            self._feed = None

    async def _discover(self, document: Json, media: str, request: web.Request) -> web.Response:
        """Any replica answers, so the APIService stays available while the lead changes hands."""
        try:
            await self._authorizer.authorize(request, None)
        except (StatusError, KubeError) as error:
            return _failure(error)
        return reply(document, media=media)

    async def _describe(self, document: Callable[[], Json], request: web.Request) -> web.Response:
        """The API server polls this, and has authorised any user itself. So there is no review."""
        try:
            self._authorizer.authenticate(request)
        except StatusError as error:
            return error.response()
        return reply(await asyncio.to_thread(document))  # making the schemas takes a while

    async def _handle(self, endpoint: Endpoint, request: web.Request) -> web.StreamResponse:
        try:
            relayed = self._as_leader.knows(request)
            if not relayed:
                await self._authorizer.authorize(request, endpoint.attributes(request))
            if self._feed:
                return await self._answer(endpoint, request, self._feed)
            if relayed:
                raise relay.no_leader()
            return await self._as_standby.forward(request, self._authorizer.identity(request))
        except (StatusError, KubeError) as error:
            return _failure(error)

    async def _answer(
        self, endpoint: Endpoint, request: web.Request, feed: Feed
    ) -> web.StreamResponse:
        if endpoint.subresource in CONNECTIONS:
            return await self._connections.answer(request, endpoint.subresource, feed.fleet)
        allows = partial(self._authorizer.allows, request)
        if endpoint.resource in history.RESOURCES:
            return await history.answer(
                request, endpoint, self._local, self._archive, feed.fleet, allows
            )
        if endpoint.resource == GPU_USAGE:
            return await feed.gpu_usages.answer(request)
        if endpoint.resource == QUEUE_USAGE:
            return quotas.answer_queues(request, self._local)
        if endpoint.resource == START_ESTIMATE:
            return await start_estimates.answer(request, self._local, feed.forecasts, allows)
        if endpoint.subresource == "quota":
            return await quotas.answer_run(request, self._local, feed.fleet, allows)
        if endpoint.resource not in (RUN, WORKER):
            return pending.answer(request, endpoint.resource, self._local)
        if endpoint.subresource:
            return await logs.answer(request, self._local, feed.fleet)
        if endpoint.resource == RUN:
            await feed.look(wanted=reads.wanted(request, feed.runs))
            run = await log_text.run_with_it(request, self._local, feed.runs, allows)
            return reply(run) if run else await reads.answer(request, feed.runs, columns.RUNS)
        await feed.look(forecast=False)
        return await reads.answer(request, feed.workers, columns.WORKERS)


def _failure(error: StatusError | KubeError) -> web.Response:
    if isinstance(error, KubeError):
        error = StatusError(503, f"The operator cannot reach its API server: {error}")
    return error.response()
