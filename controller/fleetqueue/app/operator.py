"""The life of the process. Every replica keeps caches and answers webhooks; one leads."""

import asyncio
import logging
import socket
import uuid
from contextlib import suppress
from typing import Any

import kopf
import uvloop

from fleetqueue.api.objects import join_key
from fleetqueue.app import frame, startup
from fleetqueue.app.startup import Fatal, Options
from fleetqueue.fleet.home import Home
from fleetqueue.kube.client import KubeError
from fleetqueue.kube.lease import Election, LeadershipLost
from fleetqueue.loops.leader import lead
from fleetqueue.serving import certificates, probes, registration
from fleetqueue.serving.admission import Admission
from fleetqueue.serving.webhooks import WebhookServer

log = logging.getLogger(__name__)

SERVICE = "fleetqueue"
RENEW_CERTIFICATE_SECONDS = 24 * 3600


def run(options: Options) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    # Kopf reports every handler call, and every refusal by a webhook as an error of its own.
    logging.getLogger("kopf").setLevel(logging.WARNING)
    logging.getLogger("kopf.objects").setLevel(logging.CRITICAL)
    with suppress(KeyboardInterrupt):
        uvloop.run(_run(options))


async def _run(options: Options) -> None:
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
        self._registered = asyncio.Event()
        self._stop = asyncio.Event()
        self._server = WebhookServer(webhooks, self._synced) if webhooks else None
        self._work: asyncio.Task[None] | None = None

    async def run(self, http: socket.socket | None) -> None:
        serving = asyncio.create_task(probes.serve(http, self._not_ready)) if http else None
        try:
            await startup.check_cluster(self._home.client, self._home.namespace)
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
        )
        if self._work and not self._work.cancelled() and (error := self._work.exception()):
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            if isinstance(error, LeadershipLost | certificates.BadAuthority):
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
        if not self._synced.is_set():
            return "the caches are not synced"
        if self._server and not (self._server.answering.is_set() and self._registered.is_set()):
            return "the webhooks are not answering"
        return None

    async def _serve(self) -> None:
        home = self._home
        async with asyncio.TaskGroup() as group:
            for informer in home.informers:
                group.create_task(informer.run(home.client))
            for feed in self._feeds:
                group.create_task(feed.run(home.client))
            if self._server:
                group.create_task(self._keep_trusted(self._server))
            await home.until_synced()
            self._synced.set()
            for entry in home.jobs.entries:
                if entry.informer.missing:
                    log.info("Skipping a job kind for now: %s", entry.informer.missing)
            await self._lead_when_elected()

    async def _lead_when_elected(self) -> None:
        home, settings = self._home, self._home.configuration.leader_election
        if not settings.leader_elect:
            return await lead(home)
        election = Election(
            home.client,
            join_key(home.namespace, settings.resource_name),
            f"{socket.gethostname()}_{uuid.uuid4()}",
            settings.lease_duration,
            settings.renew_deadline,
            settings.retry_period,
        )
        log.info('Waiting for Lease "%s"', election.key)
        try:
            await election.acquire()
            log.info("Leading")
            async with asyncio.TaskGroup() as group:
                group.create_task(election.keep())
                group.create_task(lead(home))
        finally:
            await election.release()

    async def _keep_trusted(self, server: WebhookServer) -> None:
        while True:
            try:
                trusted = await self._renew_certificate(server)
            except KubeError as error:
                log.warning("Cannot set up the webhooks: %s", error)
                trusted = False
            if trusted:
                self._registered.set()
            await asyncio.sleep(RENEW_CERTIFICATE_SECONDS if trusted else 2)

    async def _renew_certificate(self, server: WebhookServer) -> bool:
        home, address = self._home, self._options.webhook_address
        authority = await certificates.shared_authority(home.client, home.namespace)
        if self._options.in_cluster or address is None:
            authority.issue_into(server.context, [f"{SERVICE}.{home.namespace}.svc"])
            return await registration.fill_in_authority(home.client, authority.bundle)
        authority.issue_into(server.context, [address.host])
        url = f"https://{address}"
        await registration.register(home.client, home.kinds, home.scope, url, authority.bundle)
        return True
