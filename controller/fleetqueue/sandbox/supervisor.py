"""The process that owns a sandbox. `handle.py` starts it and talks to it.

It reports its start-up on stdout, a JSON object a line. It stops when stdin closes, so it goes
with whoever started it, unless that process first wrote a line to let it go on alone.
"""

import asyncio
import logging
import os
import signal
import socket
import sys
from contextlib import AsyncExitStack, closing, suppress
from pathlib import Path
from typing import get_args

import orjson

from fleetqueue.api.objects import Json
from fleetqueue.sandbox import SandboxError, programs
from fleetqueue.sandbox.clusters import Clusters
from fleetqueue.sandbox.link import Link
from fleetqueue.sandbox.plan import HOST, Files, LinkMode, Plan
from fleetqueue.sandbox.real import namespaces


class Control:
    """Answers one JSON request on each connection to the control socket."""

    def __init__(self, clusters: Clusters, stop: asyncio.Event) -> None:
        self.ready = False
        self._clusters = clusters
        self._stop = stop

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            try:
                reply = await self._answer(orjson.loads(await reader.read()))
            except SandboxError as error:
                reply = {"error": str(error)}
            writer.write(orjson.dumps(reply))

    async def _answer(self, request: Json) -> Json:
        clusters = self._clusters
        match request:
            case {"do": "status"}:
                return {
                    "ready": self.ready,
                    "supervisor": os.getpid(),
                    "processes": {name: child.pid for name, child in clusters.children.items()},
                    "restarts": {name: child.restarts for name, child in clusters.children.items()},
                    "links": {name: link.mode for name, link in clusters.links.items()},
                    "stopped_nodes": sorted(clusters.stopped_nodes),
                }
            case {"do": "down"}:
                self._stop.set()
            case _ if not self.ready:
                raise SandboxError("the sandbox is still starting; try again shortly")
            case {"do": "stop node", "node": name}:
                await clusters.stop_node(name)
            case {"do": "start node", "node": name}:
                await clusters.start_node(name)
            case {"do": "load", "archive": archive} if clusters.real:
                return {"images": await clusters.real.load(Path(archive))}
            case {"do": "load"}:
                raise SandboxError("simulated nodes need no images; see `sandbox up --nodes real`")
            case _:
                await self._steer_cluster(request)
        return {}

    async def _steer_cluster(self, request: Json) -> None:
        clusters = self._clusters
        match request:
            case {"cluster": name} if name not in clusters.plan.clusters:
                known = ", ".join(clusters.plan.clusters)
                raise SandboxError(f'the sandbox has no cluster "{name}"; it has {known}')
            case {"do": "link", "cluster": name, "mode": mode} if (
                name in clusters.links and mode in get_args(LinkMode)
            ):
                clusters.links[name].set(mode)
            case {"do": "signal", "cluster": name, "component": component, "signal": signum}:
                clusters.child(name, component).signal(signum)
            case {"do": "stop", "cluster": name, "component": component, "signal": signum}:
                await clusters.child(name, component).stop(signum)
            case {"do": "start", "cluster": name, "component": component, "config": config}:
                if component == "operator":
                    chosen = clusters.plan.config if config is None else config
                    programs.write_config(clusters.files, name, chosen)
                await clusters.start_component(name, component)
            case _:
                raise SandboxError(f"the sandbox cannot do this: {request}")


def main(files: Files) -> None:
    plan, listeners = Plan.model_validate_json(files.plan.read_bytes()), []
    if plan.nodes == "real":
        # A socket stays in the network where it was made, so these are the only ways in.
        for cluster in plan.clusters.values():
            ports = filter(None, (cluster.api_port, cluster.http_port, cluster.link_port))
            listeners += [socket.create_server((HOST, port)) for port in ports]
        namespaces.enter()
    asyncio.run(supervise(files, plan, listeners))


async def supervise(files: Files, plan: Plan, listeners: list[socket.socket]) -> None:
    stop = asyncio.Event()
    loop = asyncio.get_running_loop()
    for signum in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        loop.add_signal_handler(signum, stop.set)

    def read_stdin() -> None:
        loop.remove_reader(sys.stdin)
        if not os.read(sys.stdin.fileno(), 64):
            stop.set()

    loop.add_reader(sys.stdin, read_stdin)
    async with AsyncExitStack() as cleanup:
        cleanup.callback(files.remove_state)
        for listener in listeners:
            cleanup.callback((await Link(listener.getsockname()[1]).listen(listener)).close)
        clusters = Clusters(files, plan, cleanup)
        control = Control(clusters, stop)
        # Relative to the working directory, because a socket's path is limited to 100 bytes.
        server = await asyncio.start_unix_server(
            control.serve, files.control.relative_to(files.root)
        )
        cleanup.callback(server.close)
        running = asyncio.create_task(_run(clusters, control))
        running.add_done_callback(lambda _: stop.set())
        await stop.wait()
        running.cancel()
        with suppress(asyncio.CancelledError):
            await running


async def _run(clusters: Clusters, control: Control) -> None:
    async with asyncio.TaskGroup() as tasks:
        await clusters.start(tasks, lambda step: _report(step=step))
        control.ready = True
        _report(ready=True)
        await asyncio.Event().wait()


def _report(**message: object) -> None:
    with suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), orjson.dumps(message) + b"\n")


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    try:
        main(Files(Path(sys.argv[1])))
    except* SandboxError as failures:
        _report(error=str(failures.exceptions[0]))
        raise
