"""1,000 watchers of the fleet view, a tenth of them stalled.

The view's own HTTP handler and watch cache run in one process and the clients in another, on
loopback, without TLS or an API server. The same load runs without the stalled watchers and then
with them, so the results are ratios within one run.
"""

import argparse
import asyncio
import multiprocessing
import re
import resource
import socket
import statistics
import time
from contextlib import closing
from multiprocessing.connection import Connection
from typing import NamedTuple

import psutil
import uvloop
from aiohttp import web

from fleetqueue.api.objects import Json
from fleetqueue.api.view import RUN
from fleetqueue.visibility import columns, runs
from fleetqueue.visibility.server import reads
from fleetqueue.visibility.watch_cache.cache import HISTORY, WatchCache

READERS, STALLED = 900, 100
NAMESPACES, RUNS = 10, 1000
BURSTS_A_SECOND, BURST = 10, 50
SENT_AT = re.compile(rb'"sentAt":([0-9.]+)')


class Served(NamedTuple):
    bytes_an_event: int
    watchers_left: int
    megabytes_when_history_filled: float
    megabytes_at_end: float


def a_run(number: int) -> Json:
    status = {"state": "Pending", "reason": "x" * 500, "sentAt": time.monotonic()}
    key = f"team-{number % NAMESPACES}/run-{number % RUNS}"
    return RUN.new(key, metadata={"uid": key}, spec={"queue": "training"}, status=status)


async def serve(listener: socket.socket, watchers: int, events: int, results: Connection) -> None:
    cache = WatchCache(RUN, runs.FIELDS)

    async def handle(request: web.Request) -> web.StreamResponse:
        return await reads.answer(request, cache, columns.RUNS)

    app = web.Application()
    app.add_routes([web.get("/", handle), web.get("/{namespace}", handle)])
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
    await runner.setup()
    await web.SockSite(runner, listener, backlog=watchers).start()
    while len(cache.watchers) < watchers:  # noqa: ASYNC110
        await asyncio.sleep(0.1)
    process, start, filled = psutil.Process(), time.monotonic(), 0
    for number in range(events):
        if number % BURST == 0:
            await asyncio.sleep(max(start + number / BURST / BURSTS_A_SECOND - time.monotonic(), 0))
        cache.put(a_run(number))
        if number == HISTORY:
            filled = process.memory_info().rss
    await asyncio.sleep(2)
    size = len(next(iter(cache.items.values())).raw)
    results.send(Served(size, len(cache.watchers), filled / 1e6, process.memory_info().rss / 1e6))
    cache.stop()
    await runner.cleanup()


async def read(port: int, namespace: str, delays: list[float]) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with closing(writer):
        writer.write(f"GET /{namespace}?watch=true HTTP/1.0\r\n\r\n".encode())
        partial = b""
        while chunk := await reader.read(1 << 20):
            now = time.monotonic()
            whole, _, partial = (partial + chunk).rpartition(b"\n")
            delays += [now - float(sent) for sent in SENT_AT.findall(whole)]


def stall(port: int) -> socket.socket:
    """Asks for every namespace, and never reads."""
    connection = socket.create_connection(("127.0.0.1", port))
    connection.sendall(b"GET /?watch=true HTTP/1.0\r\n\r\n")
    return connection


async def read_all(port: int) -> list[float]:
    delays: list[float] = []
    await asyncio.gather(*(read(port, f"team-{n % NAMESPACES}", delays) for n in range(READERS)))
    return delays


def measure(stalled: int, events: int) -> dict[str, float]:
    results, sink = multiprocessing.Pipe(duplex=False)
    with socket.create_server(("127.0.0.1", 0), backlog=READERS + STALLED) as listener:
        port = listener.getsockname()[1]
        server = multiprocessing.get_context("spawn").Process(
            target=run_server, args=(listener, READERS + stalled, events, sink), daemon=True
        )
        server.start()
    connections = [stall(port) for _ in range(stalled)]
    delays = uvloop.run(read_all(port))
    served = results.recv()
    server.join()
    for connection in connections:
        connection.close()
    if len(delays) != READERS * events // NAMESPACES or served.watchers_left != READERS:
        raise SystemExit(
            f"{len(delays)} events arrived, and {served.watchers_left} watchers stayed"
        )
    percentiles = statistics.quantiles(delays, n=100)
    return {
        "Events delivered": len(delays),
        "Bytes in an event": served.bytes_an_event,
        "Median delay, ms": percentiles[49] * 1000,
        "99th percentile, ms": percentiles[98] * 1000,
        "Server's MB, history just full": served.megabytes_when_history_filled,
        "Server's MB at the end": served.megabytes_at_end,
    }


def run_server(*arguments) -> None:
    uvloop.run(serve(*arguments))


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 8192), most_files))
    calm, troubled = (measure(stalled, 2 * HISTORY) for stalled in (0, STALLED))
    print(f"{'':32}{f'{READERS} readers':>14}{f'+ {STALLED} stalled':>16}{'ratio':>8}")
    for name, base in calm.items():
        print(f"{name:32}{base:14,.0f}{troubled[name]:16,.0f}{troubled[name] / base:8.2f}")
    print("Every reader got every event, and every stalled watcher was ended.")


if __name__ == "__main__":
    main()
