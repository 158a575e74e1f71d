"""The limits that docs/limits.md states: input at each is accepted, and past it refused."""

import asyncio
import io
import socket
from contextlib import aclosing

import aiohttp
import pytest

from fleetqueue.api import selectors
from fleetqueue.api.documents import BadDocument
from fleetqueue.clusters import kubeconfig
from fleetqueue.webhooks import registration, submission
from fleetqueue.webhooks.certificates import Authority
from fleetqueue.webhooks.server import WebhookServer
from tests.builders import a_jobset, a_template
from tests.clusters.test_kubeconfig import a_kubeconfig

MIB = 2**20


def test_a_kubeconfig_may_be_1_mib():
    largest = a_kubeconfig().ljust(MIB, b"#")
    assert kubeconfig.parse(largest) == kubeconfig.parse(a_kubeconfig())
    with pytest.raises(BadDocument, match="larger than 1 MiB; remove"):
        kubeconfig.parse(largest + b"#")


def test_a_selector_may_have_4096_characters():
    longest = f"name in ({','.join(['east'] * 800)})".ljust(4096)
    assert selectors.parse_labels(longest).matches({"name": "east"})
    with pytest.raises(ValueError, match="longer than 4096 characters; shorten it"):
        selectors.parse_labels(longest + " ")


def test_a_job_may_have_18_pod_sets():
    def fault(count):
        template = {"spec": {"template": a_template(1)}}
        parts = [{"name": f"part-{n}", "template": template} for n in range(count)]
        return submission.job_fault(a_jobset(replicatedJobs=parts))

    assert fault(18) is None
    assert fault(19) == "spec: has 19 pod sets; a queued job needs 1 to 18"


async def test_an_admission_review_may_be_8_mib():
    async def review(body, webhook):
        return {"response": {"allowed": True}}

    async def post(size):
        body = io.BytesIO(b'{"request": {"object": {"metadata": {}}}}'.ljust(size))
        async with session.post(url, data=body, ssl=False) as response:
            return response.status, await response.text()

    synced, listener = asyncio.Event(), socket.create_server(("127.0.0.1", 0))
    synced.set()
    url = f"https://127.0.0.1:{listener.getsockname()[1]}/{next(iter(registration.WEBHOOKS))}"
    server = WebhookServer(listener, synced)
    Authority.generate().issue_into(server.context, ["127.0.0.1"])
    async with aclosing(server(review)) as serving, aiohttp.ClientSession() as session:
        await anext(serving)
        assert await post(8 * MIB) == (200, '{"response":{"allowed":true}}')
        code, text = await post(8 * MIB + 1)
    assert code == 413 and f"Maximum request body size {8 * MIB} exceeded" in text
