"""The life of the process. Every replica keeps caches and answers webhooks; one leads."""

import asyncio
import gc
import logging
import signal
import socket
import uuid
from contextlib import suppress
from typing import Any, cast

import kopf
import uvloop
from prometheus_client import Gauge

from fleetqueue.api.config import Address
from fleetqueue.api.objects import join_key
from fleetqueue.app import frame, logs, readiness, startup
from fleetqueue.app.startup import Fatal, Options
from fleetqueue.fleet.home import Home
from fleetqueue.fleet.takeover import hold
from fleetqueue.kube import transport
from fleetqueue.kube.client import KubeError
from fleetqueue.kube.informer import CONNECTION_GAP
from fleetqueue.kube.lease import Election, LeadershipLost
from fleetqueue.loops.leader import lead
from fleetqueue.serving import certificates, conversion, probes, registration, trust, view
from fleetqueue.serving.admission import Admission
from fleetqueue.serving.webhooks import WebhookServer

log = logging.getLogger(__name__)

_LEADER = Gauge("fleetqueue_leader", "1 on the replica that leads")


def run(options: Options) -> None:
    logs.set_up(options.configuration.fleetqueue.log_format)
    transport.allow_more_open_files()
    gc.freeze()  # what the imports made lasts for ever, and would lengthen every full collection
    with suppress(KeyboardInterrupt):
        uvloop.run(_run(options))


async def _run(options: Options) -> None:
    asyncio.get_running_loop().set_exception_handler(logs.report_unhandled)
    webhooks, http = options.webhook_listener(), options.http_listener()
    client = await startup.connect(options)
    try:
        kinds = startup.enabled_kinds(options.configuration)
        home = Home(client, options.configuration, options.own_namespace(), kinds)
        await _Operator(options, home, webhooks).run(http)
    finally:
        await client.close()


class _Operator:
    def __init__(self, options: Options, home: Home, webhooks: socket.socket | None) -> None:
        self._options = options
        self._home = home
        self._registry = kopf.OperatorRegistry()
        self._feeds = [frame.Feed(self._registry, informer) for informer in home.fed_by_kopf]
        self._synced = asyncio.Event()
        self._trusted = asyncio.Event()
        self._stop = asyncio.Event()
        self._server = WebhookServer(webhooks, self._synced) if webhooks else None
        self._view: view.FleetView | None = None
        if webhooks and self._server and home.configuration.fleetqueue.view.enabled:
            address = Address(*webhooks.getsockname()[:2])
            self._view = view.FleetView(home, self._server.context, address)
            self._server.routes += self._view.routes
        self._work: asyncio.Task[None] | None = None

    async def run(self, http: socket.socket | None) -> None:
        serving = asyncio.create_task(probes.serve(http, self._not_ready)) if http else None
        try:
            await startup.check_cluster(self._home.client, self._home.namespace)
            async with frame.sure_to_stop(self._stop, self._finish):
                await self._run_kopf()
        finally:
            if serving:
                serving.cancel()
                await asyncio.wait([serving])

    async def _run_kopf(self) -> None:
        settings = frame.settings()
        frame.share_login(self._registry, self._home.client)
        kopf.on.startup(id="start", registry=self._registry)(self._start)
        kopf.on.cleanup(id="stop", registry=self._registry)(self._finish)
        if self._server:
            settings.admission.server = self._server
            Admission(self._home).register(self._registry)
        else:
            log.warning("No --webhook-address: create jobs suspended, and with their managedBy")
        await kopf.operator(
            registry=self._registry,
            settings=settings,
            namespaces=[self._home.namespace],
            stop_flag=self._stop,
            # Kopf would look up the user's name, and a container's user may have none.
            identity=cast(Any, "fleetqueue"),
        )
        if self._work and not self._work.cancelled() and (error := self._work.exception()):
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            if isinstance(error, LeadershipLost | certificates.BadCertificate):
                raise Fatal(str(error))
            raise error

    async def _start(self, **_: Any) -> None:
        self._work = asyncio.create_task(self._serve())
        self._work.add_done_callback(lambda _: self._stop.set())

    async def _finish(self, **_: Any) -> None:
        if self._work:
            self._work.cancel()
            await asyncio.wait([self._work])

    def _not_ready(self) -> str | None:
        if cause := readiness.unsynced(self._home):
            return cause
        if self._server and not (self._server.answering.is_set() and self._trusted.is_set()):
            return "the webhooks are not answering"
        return None

    async def _serve(self) -> None:
        home = self._home
        # In place of Kopf's handlers, which would not tell us that the stop has begun.
        for signum in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(signum, self._stop.set)
        async with asyncio.TaskGroup() as group:
            for informer in home.informers:
                group.create_task(informer.run(home.client))
                await asyncio.sleep(CONNECTION_GAP)
            for feed in self._feeds:
                group.create_task(feed.run(home.client))
            if self._server:
                group.create_task(self._keep_trusted(self._server))
            if self._view:
                group.create_task(self._view.run())
            await home.until_synced()
            self._synced.set()
            group.create_task(self._let_jobs_in())
            group.create_task(startup.warn_of_local_kinds(home))
            if missing := [e.informer.missing for e in home.jobs.entries if e.informer.missing]:
                log.info("Skipping job kinds for now: %s", "; ".join(missing))
            await self._lead_when_elected()

    async def _let_jobs_in(self) -> None:
        """After a take-over. The webhooks are registered by now, and fail closed."""
        if self._server:
            await self._trusted.wait()
        while True:
            try:
                return await hold.lift(self._home.client)
            except KubeError as error:
                log.warning('Cannot delete %s "%s": %s', hold.POLICY.kind, hold.NAME, error)
                await asyncio.sleep(2)

    async def _lead_when_elected(self) -> None:
        home, settings = self._home, self._home.configuration.leader_election
        if not settings.leader_elect:
            await self._lead()
            return
        await Election(
            # In time for a second try, should the first meet a dead connection.
            home.client.urgent(settings.renew_deadline * 0.4),
            join_key(home.namespace, settings.resource_name),
            f"{socket.gethostname()}_{uuid.uuid4()}",
            settings.lease_duration,
            settings.renew_deadline,
            settings.retry_period,
        ).lead(self._lead)

    async def _lead(self) -> None:
        with _LEADER.track_inprogress():
            await lead(self._home, [self._view.lead] if self._view else [])

    async def _keep_trusted(self, server: WebhookServer) -> None:
        home, address = self._home, self._options.webhook_address
        hosts = [f"{registration.NAME}.{home.namespace}.svc"]
        own_certificate = home.configuration.internal_cert_management.enable
        if address and not self._options.in_cluster:
            hosts.append(address.host)
            await self._register(address)
        if own_certificate:
            callers = [*registration.CALLERS, *conversion.CALLERS]
            callers += self._view.callers if self._view else ()
            keeper = trust.Keeper(home, callers, server.context, hosts)
            await keeper.run(self._trusted)
        else:
            directory = home.configuration.webhook.cert_dir
            await certificates.follow_files(directory, server.context, self._trusted)

    async def _register(self, address: Address) -> None:
        home, url = self._home, f"https://{address}"
        while True:
            try:
                await conversion.register(home.client, home.namespace, address)
                if self._view:
                    await view.register(home.client, home.namespace, address)
                else:
                    await view.withdraw(home.client)
                return await registration.register(home.client, home.kinds, home.scope, url)
            except KubeError as error:
                log.warning("Cannot register the webhooks: %s", error)
                await asyncio.sleep(2)
