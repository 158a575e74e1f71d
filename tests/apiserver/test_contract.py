"""The contract, on the API server in memory."""

import asyncio

import orjson
import pytest

from fleetqueue.api.resources import NAMESPACE
from fleetqueue.kube.client import Client, Settings
from fleetqueue.kube.transport import Reply
from tests.apiserver.contract import Contract
from tests.apiserver.garbage_collector import GarbageCollector
from tests.apiserver.routes import Routes
from tests.apiserver.server import ApiServer


class Direct:
    """A transport on which nothing is late or lost."""

    def __init__(self, server):
        self._routes = Routes(server)

    async def send(self, request, timeout):
        status, answer = await self._routes.serve(request)
        return Reply(status, orjson.dumps(answer))

    async def watch(self, request, silence, on_open):
        watch = self._routes.watch(request)
        try:
            while event := await watch.next():
                yield 200, orjson.dumps(event)
        finally:
            watch.end()


@pytest.mark.looptime
class TestInMemory(Contract):
    @pytest.fixture
    def namespace(self):
        return "ml"

    @pytest.fixture
    async def client(self, namespace):
        loop = asyncio.get_running_loop()
        server = ApiServer("east", lambda: 1_800_000_000 + loop.time())
        GarbageCollector(server, loop.call_soon)
        server.create(NAMESPACE, NAMESPACE.new(namespace))
        server.storage.compact()
        return Client(Settings(), transport=Direct(server))
