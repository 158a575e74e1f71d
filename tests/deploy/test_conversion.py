"""The conversion webhook, as a server."""

import asyncio
import base64
import socket
from contextlib import aclosing

import aiohttp

from fleetqueue.api import crds
from fleetqueue.api.resources import CLUSTER_QUEUE
from fleetqueue.webhooks.certificates import Authority
from fleetqueue.webhooks.server import WebhookServer
from fleetqueue.webhooks.trust import trusting


async def test_it_answers_before_the_caches_sync_and_refuses_what_is_no_review():
    queue = CLUSTER_QUEUE.new("q", spec={"cohort": "ml"}) | {"apiVersion": "kueue.x-k8s.io/v1beta1"}
    asked = {"uid": "1", "desiredAPIVersion": CLUSTER_QUEUE.api_version, "objects": [queue]}
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"https://127.0.0.1:{listener.getsockname()[1]}/convert"
    server = WebhookServer(listener, asyncio.Event())
    Authority.generate().issue_into(server.context, ["127.0.0.1"])
    async with aclosing(server(None)) as serving, aiohttp.ClientSession() as session:
        await anext(serving)
        answered = await session.post(url, json={"request": asked}, ssl=False)
        assert (await answered.json())["response"] == {
            "uid": "1",
            "result": {"status": "Success"},
            "convertedObjects": [CLUSTER_QUEUE.new("q", spec={"cohortName": "ml"})],
        }
        for body in ([], {}, {"request": asked | {"objects": [7]}}):
            assert (await session.post(url, json=body, ssl=False)).status == 400


def test_our_authority_goes_into_our_crd_and_not_into_kueues():
    [crd] = [c for c in crds.definitions() if c["spec"]["names"]["kind"] == CLUSTER_QUEUE.kind]
    target = trusting(crd, b"OURS", alone=True)["spec"]["conversion"]["webhook"]["clientConfig"]
    assert base64.b64decode(target["caBundle"]) == b"OURS"
    crd["spec"]["conversion"]["webhook"]["clientConfig"]["service"]["name"] = "kueue-webhook"
    assert trusting(crd, b"OURS", alone=True) == crd
