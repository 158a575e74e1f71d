"""Answers the nodes' pulls in place of every registry, so that any `imagePullPolicy` works."""

import subprocess
from collections.abc import Mapping
from contextlib import AsyncExitStack
from pathlib import Path

import orjson
from aiohttp import web

from fleetqueue.api.objects import Json
from fleetqueue.sandbox.real import GATEWAY, images
from fleetqueue.sandbox.real.images import Blobs, Reference

PORT = 5000
BUSYBOX = Reference.parse("busybox")
PAUSE = Reference.parse("sandbox.fleetqueue.io/pause")


class Registry:
    def __init__(self, blobs: Blobs, hosts: Path, busybox: Path) -> None:
        """`hosts` is where containerd looks up how to reach a registry."""
        self.blobs = blobs
        self.images: dict[Reference, Json] = {}
        self._hosts = hosts
        applets = subprocess.check_output([busybox, "--list"], text=True).split()
        # As a pod's first process, a shell reaps the orphans of a shared process namespace.
        pause = "sh", "-c", "trap exit TERM; while :; do sleep 86400 & wait; done"
        self.add(
            {
                BUSYBOX: images.of_busybox(busybox, applets, blobs, "sh"),
                PAUSE: images.of_busybox(busybox, applets, blobs, *pause),
            }
        )

    def add(self, manifests: Mapping[Reference, Json]) -> None:
        self.images |= manifests
        for registry in {name.registry for name in manifests}:
            directory = self._hosts / registry
            directory.mkdir(exist_ok=True)
            server = f"http://{GATEWAY}:{PORT}/{registry}"
            (directory / "hosts.toml").write_text(f'server = "{server}"\n[host]\n')
            directory.chmod(0o755)
            (directory / "hosts.toml").chmod(0o644)

    async def start(self, cleanup: AsyncExitStack) -> None:
        app = web.Application()
        app.router.add_get("/{registry}/v2/{repository:.+}/{_:manifests|blobs}/{id}", self._get)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        cleanup.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, GATEWAY, PORT).start()

    async def _get(self, request: web.Request) -> web.StreamResponse:
        asked = request.match_info
        name = Reference(asked["registry"], asked["repository"], asked["id"])
        if name not in self.images and name._replace(tag=BUSYBOX.tag) == BUSYBOX:
            name = name if name.tag.startswith("sha256:") else BUSYBOX
        digest = self.images[name]["digest"] if name in self.images else asked["id"]
        path = self.blobs.directory / digest
        if not (digest.removeprefix("sha256:").isalnum() and path.is_file()):
            raise web.HTTPNotFound
        headers = {"Docker-Content-Digest": digest}
        if asked["_"] == "manifests":
            headers["Content-Type"] = orjson.loads(path.read_bytes())["mediaType"]
        return web.FileResponse(path, headers=headers)
