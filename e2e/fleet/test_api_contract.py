"""The contract of the simulation's API server, on a real one."""

import uuid
from contextlib import aclosing

import pytest

from fleetqueue.api.resources import NAMESPACE
from fleetqueue.kube.client import Client
from tests.apiserver.contract import Contract


class TestOnARealServer(Contract):
    @pytest.fixture
    def namespace(self, east):
        name = f"contract-{uuid.uuid4().hex[:8]}"
        east.create(NAMESPACE, NAMESPACE.new(name))
        return name

    @pytest.fixture
    async def client(self, east):
        async with aclosing(Client.connect(east.endpoint)) as client:
            yield client
