"""Stands in for the kubelet and kube-proxy, so that the chart is tested with no containerd too.

It runs the operator as the installed Deployment says: with its arguments, its ConfigMap and a token
of its ServiceAccount. Only the addresses differ, because all replicas share one network.
"""

import json
import os
import selectors
import signal
import socket
import socketserver
import subprocess
import sys
import threading
from contextlib import suppress
from urllib.parse import urlsplit
from urllib.request import urlopen

from e2e.support.processes import spawn
from e2e.support.waiting import eventually
from fleetqueue.kube.login import SERVICE_ACCOUNT
from fleetqueue.sandbox.plan import HOST, NAMESPACE, free_ports

_MAIN = """
import ctypes, pathlib, sys
ctypes.CDLL(None).prctl(1, 9)  # PR_SET_PDEATHSIG: end with the tests, even if they are killed
from fleetqueue import cli
from fleetqueue.kube import login
login.SERVICE_ACCOUNT = pathlib.Path(sys.argv.pop(1))
cli.main()
"""
_PORTS = free_ports()


class Pod:
    def __init__(self, fleet, cluster):
        self._fleet, self._cluster = fleet, cluster
        self.webhook_port, self._http_port = next(_PORTS), next(_PORTS)
        self._directory = fleet.directory / f"{cluster}-{self._http_port}"
        self._log = fleet.directory / "logs" / f"{self._directory.name}.log"
        template = self._get("deployment/fleetqueue")["spec"]["template"]
        self._spec, self.annotations = template["spec"], template["metadata"]["annotations"]
        [container] = self._spec["containers"]
        self.mounts = self._mount(container)
        arguments = [
            *container["args"],
            f"--webhook-address={HOST}:{self.webhook_port}",
            f"--http-address={HOST}:{self._http_port}",
        ]
        server = urlsplit(fleet.endpoint(cluster).server)
        env = {"KUBERNETES_SERVICE_HOST": HOST, "KUBERNETES_SERVICE_PORT": str(server.port)}
        env |= fleet.environments.get(cluster, {})
        self._log.parent.mkdir(exist_ok=True)
        with self._log.open("wb") as log:
            self.process = spawn(
                self._on_host(arguments),
                env={k: v for k, v in os.environ.items() if k != "KUBECONFIG"} | env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
        fleet.cleanup.callback(self.stop, signal.SIGKILL)

    def stop(self, signum=signal.SIGTERM):
        """The exit status."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, signum)
        return self.process.wait(30)

    def log(self):
        return self._log.read_text()

    def records(self):
        return [json.loads(line) for line in self.log().splitlines() if line.startswith("{")]

    def answer(self, path):
        """The page, or "" unless it is served with 200 and promptly."""
        with (
            suppress(OSError),
            urlopen(f"http://{HOST}:{self._http_port}{path}", timeout=3) as page,
        ):
            return page.read().decode()
        return ""

    def leads(self):
        return "\nfleetqueue_leader 1.0" in self.answer("/metrics")

    def ready(self):
        eventually(lambda: self.answer("/readyz") or self.process.poll() is not None)
        assert self.process.poll() is None, self.log()
        return self

    def new_token(self):
        account = self._spec["serviceAccountName"]
        return self._fleet.kube(self._cluster, "create", "token", account).strip()

    def _get(self, name):
        return json.loads(self._fleet.kube(self._cluster, "get", name, "--output=json"))

    def _mount(self, container):
        """Directories, by where the container expects them."""
        authority = self._fleet.endpoint(self._cluster).authority.decode()
        account = {"token": self.new_token(), "ca.crt": authority, "namespace": NAMESPACE}
        contents = {str(SERVICE_ACCOUNT): account}
        volumes = {volume["name"]: volume for volume in self._spec["volumes"]}
        for mount in container["volumeMounts"]:
            source = volumes[mount["name"]]["configMap"]["name"]
            contents[mount["mountPath"]] = self._get(f"configmap/{source}")["data"]
        mounts = {path: self._directory / path.lstrip("/") for path in contents}
        for path, files in contents.items():
            mounts[path].mkdir(parents=True)
            for name, text in files.items():
                (mounts[path] / name).write_text(text)
        return mounts

    def _on_host(self, arguments):
        for path, directory in self.mounts.items():
            arguments = [word.replace(f"={path}/", f"={directory}/") for word in arguments]
        return [sys.executable, "-c", _MAIN, self.mounts[str(SERVICE_ACCOUNT)], *arguments]


class Service(socketserver.ThreadingTCPServer):
    """Listens at a Service's own address, and hands each connection to the next ready pod."""

    daemon_threads = allow_reuse_address = True

    def __init__(self, address, pods):
        super().__init__(address, None)
        self._pods, self._turn = pods, 0
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def finish_request(self, near, _):
        self._turn += 1
        ready = [pod for pod in self._pods if pod.answer("/readyz")]
        if not ready:
            return
        target = HOST, ready[self._turn % len(ready)].webhook_port
        with (
            suppress(OSError),
            socket.create_connection(target) as far,
            selectors.DefaultSelector() as selector,
        ):
            selector.register(near, selectors.EVENT_READ, far)
            selector.register(far, selectors.EVENT_READ, near)
            while True:
                for end, _ in selector.select():
                    if not (data := end.fileobj.recv(1 << 16)):
                        return
                    end.data.sendall(data)
