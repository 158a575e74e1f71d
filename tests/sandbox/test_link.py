import asyncio
import socket
from contextlib import closing, suppress

import pytest

from fleetqueue.sandbox.link import Link


def port_of(server):
    return server.sockets[0].getsockname()[1]


@pytest.fixture
def arrived():
    return []


@pytest.fixture
async def link_and_dial(arrived):
    async def echo(reader, writer):
        with closing(writer), suppress(OSError):
            while data := await reader.read(100):
                arrived.append(data)
                writer.write(data)

    async def dial():
        reader, writer = await asyncio.open_connection("127.0.0.1", port_of(proxy))
        writers.append(writer)

        async def send(data):
            writer.write(data)
            with suppress(ConnectionError):
                return await reader.read(100)
            return b""

        return send

    writers = []
    with closing(await asyncio.start_server(echo, "127.0.0.1", 0)) as target:
        link = Link(port_of(target))
        with closing(await link.listen(socket.create_server(("127.0.0.1", 0)))) as proxy:
            yield link, dial
    for writer in writers:
        writer.close()
    link.set("cut")


async def test_a_cut_drops_old_and_new_connections_until_the_link_is_up(link_and_dial):
    link, dial = link_and_dial
    old = await dial()
    assert await old(b"before") == b"before"
    link.set("cut")
    assert await old(b"during") == b""
    assert await (await dial())(b"during") == b""
    link.set("up")
    assert await (await dial())(b"after") == b"after"


async def test_a_stall_holds_bytes_and_then_delivers_them(link_and_dial):
    link, dial = link_and_dial
    old = await dial()
    assert await old(b"before") == b"before"
    link.set("stall")
    replies = [asyncio.create_task(send(b"held")) for send in (old, await dial())]
    done, _ = await asyncio.wait(replies, timeout=0.2)
    assert not done
    link.set("up")
    assert await asyncio.gather(*replies) == [b"held", b"held"]


@pytest.mark.parametrize("mode, arrives", [("fail", False), ("lose", True)])
async def test_a_request_goes_unanswered_and_its_retry_gets_through(
    link_and_dial, arrived, mode, arrives
):
    link, dial = link_and_dial
    link.set(mode)
    for data, reply in ((b"request", b""), (b"retry", b"retry")):
        send = await dial()
        assert [await send(b"hello"), await send(b"finished")] == [b"hello", b"finished"]
        assert await send(data) == reply
    assert (b"request" in arrived) is arrives


async def test_an_idle_link_closes_quiet_connections_and_takes_new_ones(link_and_dial, monkeypatch):
    link, dial = link_and_dial
    old = await dial()
    assert await old(b"before") == b"before"
    with monkeypatch.context() as patch:
        patch.setattr("fleetqueue.sandbox.link.IDLE_SECONDS", 0.001)
        await asyncio.sleep(0.01)
        link.set("idle")
    assert await old(b"late") == b""
    assert await (await dial())(b"new") == b"new"
