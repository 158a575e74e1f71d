"""What the tests of the view, the commands and the dashboard share."""

import http.client
import os
import re
import ssl
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

from e2e.providers import Capability
from e2e.support import commands, manifests
from e2e.support.cluster import Refused
from e2e.support.waiting import eventually
from fleetqueue.api.objects import Resource
from fleetqueue.api.view import RUN

PROGRAMS = Path(sys.executable).parent
RBAC = "rbac.authorization.k8s.io"
ROLE = Resource(f"{RBAC}/v1", "Role", "roles")
ROLE_BINDING = Resource(f"{RBAC}/v1", "RoleBinding", "rolebindings")


def await_view(cluster):
    """The API server takes a moment to notice that a restarted operator answers again."""

    def answers():
        try:
            return cluster.request("GET", RUN.collection("default"))
        except (Refused, ValueError):
            return None

    eventually(answers)


def run_of(job):
    return job.submitted_to.get(RUN, job.workload_key)


def printing(script, **options):
    """The spec of a Job that runs a shell script."""
    spec = manifests.job_spec(**options)
    spec["template"]["spec"]["containers"][0]["command"] = ["sh", "-c", script]
    return spec


def banner(provider, worker):
    """A pattern for what comes first in each log there."""
    return rf"\[{worker.name}.*\n" if Capability.SIMULATED_NODES in provider.capabilities else ""


def grant(team, namespace, resources):
    """A new user who may read these resources of the view in one namespace."""
    key, user = f"{namespace}/{team.name}", f"{team.name}-user"
    rule = {"apiGroups": [RUN.group], "resources": resources, "verbs": ["get", "list", "watch"]}
    team.make(team.manager, ROLE, ROLE.new(key, rules=[rule]))
    binding = ROLE_BINDING.new(
        key,
        roleRef={"apiGroup": RBAC, "kind": "Role", "name": team.name},
        subjects=[{"apiGroup": RBAC, "kind": "User", "name": user}],
    )
    team.make(team.manager, ROLE_BINDING, binding)
    asks = ("auth", "can-i", "list", "runs", "--as", user, "-n", namespace)
    eventually(lambda: team.manager.kubectl(*asks).returncode, 0)
    return user


def editor(team, name):
    """A new user with the role `edit` in the team's namespace."""
    user = f"{name}@{team.name}.example.com"
    binding = ROLE_BINDING.new(
        team.key(name),
        roleRef={"apiGroup": RBAC, "kind": "ClusterRole", "name": "edit"},
        subjects=[{"apiGroup": RBAC, "kind": "User", "name": user}],
    )
    team.make(team.manager, ROLE_BINDING, binding)
    asks = ("auth", "can-i", "create", "jobs", "--as", user, "-n", team.name)
    eventually(lambda: team.manager.kubectl(*asks).returncode, 0)
    return user


def ask_directly(port, path, headers, identity=b""):
    tls = ssl.create_default_context()
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    if identity:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(identity)
            tls.load_cert_chain(file.name)
    connection = http.client.HTTPSConnection("127.0.0.1", port, context=tls, timeout=30)
    try:
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


def front_proxy(sandbox):
    """The certificate and key with which a sandbox's API servers call the view."""
    return b"".join(
        (sandbox / "state" / f"front-proxy.{part}").read_bytes() for part in ("crt", "key")
    )


class Running:
    def __init__(self, process):
        self.process, self.output = process, ""
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def prints(self, pattern):
        eventually(lambda: re.search(pattern, self.output) or self.process.poll() is not None)
        if self.process.poll() is not None:
            self._reader.join()
        match = re.search(pattern, self.output)
        assert match, self.output
        return match

    def exit_code(self):
        eventually(lambda: self.process.poll() is not None)
        self._reader.join()
        return self.process.returncode

    def _read(self):
        for line in self.process.stdout:
            self.output += line


def started(provider, command, **options):
    environment = os.environ | {"KUBECONFIG": str(provider.kubeconfig)}
    return followed(
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment, **options)
    )


@contextmanager
def followed(process):
    with process:
        running = Running(process)
        try:
            yield running
        finally:
            process.terminate()
            running.exit_code()
            print(running.output)


class Fleetqueue:
    def __init__(self, provider, team):
        self.provider = provider
        kubeconfig = f"--kubeconfig={provider.kubeconfig}"
        self._where = kubeconfig, "--context", provider.manager, "-n", team.name

    def __call__(self, *arguments, stdin=None):
        return commands.fleetqueue(*self._where, *arguments, stdin=stdin)

    def start(self, *arguments):
        return followed(commands.Background(*self._where, *arguments))
