"""One operator process: the product's caches, election, controllers and job webhook.

Kopf is not run. Informers feed the stores that it would, and the webhook is called directly.
"""

import asyncio
import contextvars
from functools import cached_property

import kopf
from prometheus_client import CollectorRegistry

from fleetqueue.app import startup
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.controllers import leader
from fleetqueue.kube.client import Client, KubeError, Settings
from fleetqueue.kube.lease import LeadershipLost
from fleetqueue.visibility.server.feed import Feed
from fleetqueue.webhooks.handlers import Admission
from tests.apiserver.errors import Refused
from tests.simulation.manifests import OWN_NAMESPACE
from tests.simulation.network import Connection

SETTINGS = Settings()
USER = {"username": "ada"}
SENDER = contextvars.ContextVar("sender", default="")
"""The cluster whose operator is running, for its log lines."""


class Operator:
    def __init__(self, cluster, identity):
        self.metrics = CollectorRegistry()
        self._cluster, self._identity = cluster, identity
        self._connections = []
        self.is_ready, self.feed, self.explainer = False, None, None
        kinds = startup.enabled_kinds(cluster.configuration)
        client = self._client(cluster.name, "")
        self._local = LocalCluster(
            client, cluster.configuration, OWN_NAMESPACE, kinds, cluster.clock
        )

    @cached_property
    def _webhooks(self):
        Admission(self._local).register(registry := kopf.OperatorRegistry())
        return {each.id: each.fn for each in registry._webhooks.get_all_handlers()}

    async def run(self):
        """Returns if it loses the Lease, as the process would exit."""
        SENDER.set(self._cluster.name)
        local = self._local
        try:
            async with asyncio.TaskGroup() as group:
                await local.start_informers(group)
                for informer in local.fed_by_kopf:
                    group.create_task(informer.run(local.client))
                await local.until_synced()
                self.is_ready = True
                await leader.when_elected(local, self._identity, self._lead)
        except* LeadershipLost:
            pass

    def disconnect(self):
        """A process that is killed sends nothing more, and so releases no Lease."""
        for connection in self._connections:
            connection.is_closed = True

    async def review(self, path, obj, old=None):
        """Returns the object as that webhook would have it stored."""
        if not self.is_ready:
            raise Refused(500, "failed calling the webhook: the operator is not ready")
        patch = kopf.Patch()
        try:
            await self._webhooks[path](body=obj, old=old, patch=patch, warnings=[], userinfo=USER)
        except kopf.AdmissionError as error:
            raise Refused(error.code, str(error)) from None
        except KubeError as error:
            raise Refused(500, f"the webhook failed: {error}") from None
        for change in patch.fns:
            change(obj)
        return obj

    async def _lead(self):
        archive = self._cluster.new_archive()
        await leader.lead(
            self._local, [self._view], archive=archive, connect=self._connect, registry=self.metrics
        )

    async def _view(self, workers, forecaster, explainer):
        self.explainer = explainer
        self.feed = Feed(self._local, workers, forecaster, explainer)

    def _connect(self, endpoint, name):
        return self._client(endpoint.server.removeprefix("https://"), name)

    def _client(self, host, name):
        self._connections.append(connection := Connection(self._cluster.link_to(host)))
        return Client(SETTINGS, name, transport=connection)
