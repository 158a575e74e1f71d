"""An API server hangs up as soon as it has written a command's last output."""

import asyncio
import base64
import hashlib
import re
import socket
import ssl
import threading

import aiohttp
import trustme
import uvloop
from aiohttp.http import WS_KEY
from yarl import URL

from fleetqueue.kube import websocket

MESSAGES = 200
FRAME = b"\x82\x7e\x80\x00" + bytes(2**15)


def write_and_hang_up(listener, context):
    """asyncio's servers would wait for the client's end of the TLS shutdown."""
    with listener, context.wrap_socket(listener.accept()[0], server_side=True) as connection:
        key = re.search(rb"Key: (\S+)", connection.recv(4096))[1]
        connection.sendall(
            b"HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            b"Sec-WebSocket-Accept: %s\r\n\r\n"
            % base64.b64encode(hashlib.sha1(key + WS_KEY).digest())
        )
        connection.sendall(FRAME * MESSAGES)


async def count_slowly(url, trust):
    def sessions(check):
        return aiohttp.ClientSession(middlewares=[check])

    count = 0
    async with websocket.dial(sessions, url, [], ssl=trust) as dialed:
        while await dialed.receive():
            count += 1
            await asyncio.sleep(0.001)
    return count


def test_a_slow_reader_gets_all_of_it_on_the_operators_event_loop():
    authority, trust = trustme.CA(), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").configure_cert(own := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    authority.configure_trust(trust)
    listener = socket.create_server(("127.0.0.1", 0))
    url = URL(f"https://127.0.0.1:{listener.getsockname()[1]}")
    threading.Thread(target=write_and_hang_up, args=(listener, own), daemon=True).start()
    assert uvloop.run(count_slowly(url, trust)) == MESSAGES
