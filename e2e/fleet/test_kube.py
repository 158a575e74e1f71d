"""The client and the informer against a real API server."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from e2e.providers import Capability
from fleetqueue.api.objects import Resource
from fleetqueue.api.resources import WORKLOAD
from fleetqueue.kube import informer as informer_module
from fleetqueue.kube import listing
from fleetqueue.kube.client import Client, Unreachable
from fleetqueue.kube.informer import Informer
from fleetqueue.kube.store import Store

CONFIG_MAP = Resource("v1", "ConfigMap", "configmaps")


@asynccontextmanager
async def connected(endpoint):
    client = Client.connect(endpoint)
    try:
        yield client
    finally:
        await client.close()


async def test_a_paged_list_is_followed_by_a_watch_and_expiry_by_a_diff(team, east, monkeypatch):
    monkeypatch.setattr(listing, "PAGE_SIZE", 2)
    for name in "abcde":
        east.create(CONFIG_MAP, CONFIG_MAP.new(team.key(name), data={"v": "1"}))
    store, changes = Store(CONFIG_MAP, lambda obj: obj["data"]["v"]), asyncio.Queue()
    informer = Informer(store, namespace=team.name)
    async with connected(east.endpoint) as client, asyncio.timeout(30):
        await informer.sync(client)
        assert sorted(store.summaries) == [team.key(name) for name in "abcde"]

        store.listeners.append(lambda *change: changes.put_nowait(change))
        east.delete(CONFIG_MAP, team.key("a"))
        east.patch(CONFIG_MAP, team.key("b"), {"data": {"v": "2"}})
        informer._version = "1"  # older than anything that the server remembers
        following = asyncio.create_task(informer.follow(client))
        missed = {await changes.get(), await changes.get()}
        assert missed == {(team.key("a"), "1", None), (team.key("b"), "1", "2")}

        east.patch(CONFIG_MAP, team.key("c"), {"data": {"v": "3"}})
        assert await changes.get() == (team.key("c"), "1", "3")
        following.cancel()


@pytest.mark.needs(Capability.CUT_LINK)
async def test_a_watch_that_falls_silent_is_given_up(provider, east, monkeypatch):
    monkeypatch.setattr(informer_module, "WATCH_SECONDS", 1)
    monkeypatch.setattr(informer_module, "SILENCE_MARGIN", 1)
    endpoint = provider.linked_endpoint(east.name)
    informer = Informer(Store(WORKLOAD, bool))
    async with connected(endpoint) as client, asyncio.timeout(30):
        await informer.sync(client)
        provider.set_link(east.name, "stall")
        with pytest.raises(Unreachable, match="did not answer in time"):
            await informer.follow(client)
