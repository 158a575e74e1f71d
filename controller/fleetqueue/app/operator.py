"""The life of the process. Every replica keeps caches and answers webhooks; one leads."""

import asyncio
import gc
import logging
import signal
import socket
import uuid
from contextlib import suppress
from functools import partial
from typing import Any, cast

import kopf
import uvloop
from prometheus_client import Gauge

from fleetqueue.api.config import Address
from fleetqueue.app import collector, frame, history, logs, probes, readiness, startup
from fleetqueue.app.startup import Fatal, Options
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.controllers.leader import lead, when_elected
from fleetqueue.kube import transport
from fleetqueue.kube.client import KubeError
from fleetqueue.kube.lease import LeadershipLost
from fleetqueue.kube.log_fields import about
from fleetqueue.visibility.server import registration as view
from fleetqueue.visibility.server.routes import FleetView
from fleetqueue.webhooks import certificates, conversion, registration, takeover_hold, trust
from fleetqueue.webhooks.handlers import Admission
from fleetqueue.webhooks.server import WebhookServer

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
    client.is_near = True
    try:
        kinds = startup.enabled_kinds(options.configuration)
        local = LocalCluster(client, options.configuration, options.own_namespace(), kinds)
        await _Operator(options, local, webhooks).run(http)
    finally:
        await client.close()


class _Operator:
    def __init__(
        self, options: Options, local: LocalCluster, webhooks: socket.socket | None
    ) -> None:
        self._options = options
        self._local = local
        self._database = history.chosen_url(options)
        self._registry = kopf.OperatorRegistry()
        self._feeds = [frame.Feed(self._registry, informer) for informer in local.fed_by_kopf]
        self._synced = asyncio.Event()
        self._trusted = asyncio.Event()
        self._stop = asyncio.Event()
        self._server = WebhookServer(webhooks, self._synced) if webhooks else None
        self._view: FleetView | None = None
        if webhooks and self._server and local.configuration.fleetqueue.view.enabled:
            address = Address(*webhooks.getsockname()[:2])
            self._view = FleetView(local, self._server.context, address)
            self._server.routes += self._view.routes
        self._work: asyncio.Task[None] | None = None

    async def run(self, http: socket.socket | None) -> None:
        serving = asyncio.create_task(probes.serve(http, self._not_ready)) if http else None
        try:
            await startup.check_cluster(self._local.client, self._local.namespace)
            async with frame.sure_to_stop(self._stop, self._finish):
                await self._run_kopf()
        finally:
            if serving:
                serving.cancel()
                await asyncio.wait([serving])

    async def _run_kopf(self) -> None:
        settings = frame.settings()
        frame.share_login(self._registry, self._local.client)
        kopf.on.startup(id="start", registry=self._registry)(self._start)
        kopf.on.cleanup(id="stop", registry=self._registry)(self._finish)
        if self._server:
            settings.admission.server = self._server
            Admission(self._local).register(self._registry)
        else:
            log.warning("No --webhook-address: create jobs suspended, and with their managedBy")
        await kopf.operator(
            registry=self._registry,
            settings=settings,
            namespaces=[self._local.namespace],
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
        if cause := readiness.unsynced(self._local):
            return cause
        if self._server and not (self._server.answering.is_set() and self._trusted.is_set()):
            return "the webhooks are not answering"
        return None

    async def _serve(self) -> None:
        local = self._local
        # In place of Kopf's handlers, which would not tell us that the stop has begun.
        for signum in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(signum, self._stop.set)
        async with asyncio.TaskGroup() as group:
            group.create_task(collector.run())
            await local.start_informers(group)
            for feed in self._feeds:
                group.create_task(feed.run(local.client))
            if self._server:
                group.create_task(self._keep_trusted(self._server))
            if self._view:
                group.create_task(self._view.run())
            await local.until_synced()
            self._synced.set()
            group.create_task(self._let_jobs_in())
            group.create_task(startup.warn_of_local_kinds(local))
            if missing := [e.informer.missing for e in local.jobs.entries if e.informer.missing]:
                log.info("Skipping job kinds for now: %s", "; ".join(missing))
            await when_elected(local, f"{socket.gethostname()}_{uuid.uuid4()}", self._lead)

    async def _let_jobs_in(self) -> None:
        """After a take-over. The webhooks are registered by now, and fail closed."""
        if self._server:
            await self._trusted.wait()
        while True:
            try:
                return await takeover_hold.lift(self._local.client)
            except KubeError as error:
                log.warning(
                    'Cannot delete %s "%s": %s',
                    takeover_hold.POLICY.kind,
                    takeover_hold.NAME,
                    error,
                    extra=about(takeover_hold.POLICY.kind, takeover_hold.NAME),
                )
                await asyncio.sleep(2)

    async def _lead(self) -> None:
        archive = history.archive(self._database, self._local.identity.uid)
        view = [partial(self._view.lead, archive=archive)] if self._view else []
        with _LEADER.track_inprogress():
            await lead(self._local, view, archive=archive)

    async def _keep_trusted(self, server: WebhookServer) -> None:
        local, address = self._local, self._options.webhook_address
        hosts = [f"{registration.NAME}.{local.namespace}.svc"]
        own_certificate = local.configuration.internal_cert_management.enable
        if address and not self._options.in_cluster:
            hosts.append(address.host)
            await self._register(address)
        if own_certificate:
            callers = [*registration.CALLERS, *conversion.CALLERS]
            callers += self._view.callers if self._view else ()
            keeper = trust.Keeper(local, callers, server.context, hosts)
            await keeper.run(self._trusted)
        else:
            directory = local.configuration.webhook.cert_dir
            await certificates.follow_files(directory, server.context, self._trusted)

    async def _register(self, address: Address) -> None:
        local, url = self._local, f"https://{address}"
        while True:
            try:
                await conversion.register(local.client, local.namespace, address)
                if self._view:
                    await view.register(local.client, local.namespace, address)
                else:
                    await view.withdraw(local.client)
                return await registration.register(local, url)
            except KubeError as error:
                log.warning("Cannot register the webhooks: %s", error)
                await asyncio.sleep(2)
