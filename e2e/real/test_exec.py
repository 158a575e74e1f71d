"""`exec`, `port-forward` and `cp`, by users who have rights on the manager alone."""

import fcntl
import http.client
import os
import pty
import signal
import struct
import subprocess
import termios
from contextlib import contextmanager, suppress

import yaml

from e2e.fleet.viewing import PROGRAMS, RBAC, ROLE, ROLE_BINDING, await_view, followed
from e2e.support import commands, manifests
from e2e.support.waiting import eventually
from fleetqueue.admin.access import CLUSTER_ROLE
from fleetqueue.api import names
from fleetqueue.api.resources import POD, SERVICE
from fleetqueue.api.view import RUN

SERVER = """#!/bin/sh
mkdir /work && cd /work
echo "rank $RANK of $WORLD_SIZE has $1 and $GREETING" >index.html
httpd -p 8000 -h /work
until timeout 2 wget -qO first "http://$MASTER_ADDR:8000"; do sleep 0.2; done
trap exit TERM
sleep 600 &
wait
"""


class User:
    """Has one role in one namespace, and runs commands in the team's."""

    def __init__(self, fleet, team, directory, role, namespace=None, kind="ClusterRole"):
        name = f"{team.name}-{role}-{namespace}".lower()
        namespace = namespace or team.name
        binding = ROLE_BINDING.new(
            f"{namespace}/{name}",
            roleRef={"apiGroup": RBAC, "kind": kind, "name": role},
            subjects=[{"apiGroup": RBAC, "kind": "User", "name": name}],
        )
        team.make(team.manager, ROLE_BINDING, binding)
        asks = ("auth", "can-i", "list", "runs", "--as", name, "-n", namespace)
        eventually(lambda: team.manager.kubectl(*asks).returncode, 0)
        config = yaml.safe_load(fleet.kubeconfig.read_text())
        for user in config["users"]:
            user["user"]["as"] = name
        (path := directory / name).write_text(yaml.dump(config))
        self._where = f"--kubeconfig={path}", f"--context={fleet.manager}", "-n", team.name

    def __call__(self, *words, stdin=None):
        return commands.fleetqueue(*self._where, *words, stdin=stdin)

    def command(self, *words):
        return [PROGRAMS / "fleetqueue", *self._where, *words]

    def start(self, *words):
        return followed(commands.Background(*self._where, *words))


@contextmanager
def on_a_terminal(command):
    keyboard, terminal = pty.openpty()
    screen, before = bytearray(), termios.tcgetattr(terminal)
    os.set_blocking(keyboard, False)

    def resize(rows, columns):
        fcntl.ioctl(keyboard, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def shows(text, typed=b""):
        os.write(keyboard, typed)
        with suppress(BlockingIOError):
            screen.extend(os.read(keyboard, 2**16))
        return text in screen

    resize(30, 100)
    with subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=terminal) as process:
        try:
            yield process, shows, resize
            assert termios.tcgetattr(terminal) == before
        finally:
            process.kill()
            print(screen.decode(errors="replace"))
            os.close(keyboard)
            os.close(terminal)


def fetch(port, path="/"):
    connection = http.client.HTTPConnection("127.0.0.1", int(port), timeout=60)
    try:
        connection.request("GET", path)
        return connection.getresponse().read()
    except ConnectionError:
        return None
    finally:
        connection.close()


def test_an_editor_reaches_into_a_job_on_a_worker_and_no_one_else_does(fleet, team, tmp_path):
    team.fleet(16, 0)
    await_view(team.manager)
    ada, east = User(fleet, team, tmp_path, "edit"), team.workers[0]
    (script := tmp_path / "serve.sh").write_text(SERVER)
    flags = "--image=busybox", "--pods=2", f"--gpus={team.name}:1", "--env=GREETING=$(HOME)"
    assert ada("submit", "--name=web", *flags, "--script", script, "--", "$$").stderr == ""
    page = "rank {} of 2 has $$ and $(HOME)\n"
    eventually(
        lambda: ada("exec", "web", "--rank=1", "--", "cat", "/work/first").stdout, page.format(0)
    )

    done = ada("exec", "web", "-i", "--", "sh", "-c", "cat; echo 'a+b &c' >&2; exit 7", stdin="in")
    assert (done.returncode, done.stdout) == (7, "in")
    assert "a+b &c\n" in done.stderr

    with on_a_terminal(ada.command("exec", "web", "--rank=0")) as (shell, shows, resize):
        eventually(lambda: shows(b"30 100", b"stty size\r"))
        resize(50, 132)
        shell.send_signal(signal.SIGWINCH)
        eventually(lambda: shows(b"50 132", b"stty size\r"))
        shows(b"", b"sh -c 'echo asleep$RANK; exec sleep 600'\r")
        eventually(lambda: shows(b"asleep0"))
        eventually(lambda: shows(b"awake0", b"\x03") or shows(b"awake0", b"echo awake$RANK\r"))
        eventually(lambda: shows(b"", b"exit 3\r") and shell.poll(), 3)

    weights = os.urandom(3 * 2**20)
    (sent := tmp_path / "data").mkdir()
    (sent / "modèle 1").write_bytes(weights)
    (sent / "latest").symlink_to("modèle 1")
    assert ada("cp", "--rank=1", sent, "web:/work").stderr == ""
    assert ada("cp", "--rank=1", "web:/work/data", tmp_path / "back").stderr == ""
    back = {path.name: path.read_bytes() == weights for path in (tmp_path / "back").iterdir()}
    assert back == {"modèle 1": True, "latest": True}
    assert "No such file" in ada("cp", "web:/absent", tmp_path).stderr
    (tmp_path / "large").write_bytes(8 * weights)  # more than the buffers on the way hold
    assert "No such file" in ada("cp", tmp_path / "large", "web:/absent/").stderr

    with ada.start("port-forward", "web", "--rank=1", ":8000", ":9") as forwarding:
        served, closed = (forwarding.prints(rf":(\d+) -> {port}\n")[1] for port in (8000, 9))
        assert fetch(closed) is None
        forwarding.prints("Port 9: nothing listens")
        assert fetch(served).decode() == page.format(1)
        assert fetch(served, "/data/latest") == weights

    everything = {"apiGroups": [RUN.group], "resources": ["*"], "verbs": ["get", "list", "watch"]}
    team.make(team.manager, ROLE, ROLE.new(team.key("reader"), rules=[everything]))
    others = {
        'cannot get resource "runs/': User(fleet, team, tmp_path, "view"),
        "cannot create /apis/": User(fleet, team, tmp_path, "reader", kind="Role"),
        'cannot list resource "runs"': User(fleet, team, tmp_path, "edit", "default"),
    }
    for refusal, other in others.items():
        assert refusal in other("exec", "web", "--", "touch", "/work/intruder").stderr
        assert refusal in other("port-forward", "web", ":8000").stderr
    [run] = team.manager.list(RUN, team.name)
    for subresource in ("exec?command=true", "portforward?ports=8000"):
        path = f"{RUN.path(team.key(run['metadata']['name']))}/{subresource}"
        outsider = f"--as={team.name}-edit-default"
        assert "Forbidden" in team.manager.kubectl("get", "--raw", path, outsider).stderr
    assert ada("exec", "web", "--", "ls", "/work").stdout == "first\nindex.html\n"

    [pod] = team.submit("neighbour", gpus=1).runs(east).pods(east)
    named = ada("exec", "web", "--pod", pod["metadata"]["name"], "--", "true")
    assert "The run has no pod" in named.stderr

    role = f"fleetqueue-multikueue-{east.name}"
    rules = east.get(CLUSTER_ROLE, role)["rules"]
    east.patch(
        CLUSTER_ROLE, role, {"rules": [r for r in rules if "pods/exec" not in r["resources"]]}
    )
    try:
        remedy = f"run `fleetqueue join {east.name}` again"
        eventually(lambda: remedy in ada("exec", "web", "--", "true").stderr)
        assert remedy in ada("port-forward", "web", ":8000").stderr
    finally:
        east.patch(CLUSTER_ROLE, role, {"rules": rules})

    assert len(east.list(SERVICE, team.name)) == 1
    assert ada("cancel", "web").returncode == 0
    for cluster in (team.manager, east):
        eventually(lambda cluster=cluster: cluster.list(SERVICE, team.name), [])


def test_a_job_on_a_single_cluster_is_reached_too(fleet, team, tmp_path):
    team.queue(team.manager, quotas={team.flavor(team.manager): {"cpu": 1, manifests.GPU: 0}})
    await_view(team.manager)
    ada = User(fleet, team, tmp_path, "edit")
    serve = "sh", "-c", "echo here >/tmp/index.html; exec httpd -f -p 8000 -h /tmp"
    assert ada("submit", "--name=web", "--image=busybox", "--cpu=10m", "--", *serve).stderr == ""
    eventually(lambda: ada("exec", "web", "--", "wget", "-qO-", "127.0.0.1:8000").stdout, "here\n")
    with ada.start("port-forward", "web", ":8000") as forwarding:
        assert fetch(forwarding.prints(r":(\d+) -> 8000")[1]) == b"here\n"
    with ada.start("exec", "web", "--", "sh", "-c", "echo begun; sleep 600") as session:
        session.prints("begun")
        team.manager.kubectl("delete", "pods", "--all", "-n", team.name, "--grace-period=1")
        assert session.exit_code() != 0
    team.manager.delete(manifests.JOB, team.key("web"))


def test_a_plain_pod_and_each_pod_of_a_group_are_reached_too(fleet, team, tmp_path):
    team.fleet(8)
    await_view(team.manager)
    ada, group = User(fleet, team, tmp_path, "edit"), {names.POD_GROUP: "pair"}
    container = {"name": "main", "image": "busybox", "command": ["sleep", "600"]}
    container["resources"] = {"limits": {manifests.GPU: 1}}
    spec = {"containers": [container], "restartPolicy": "Never", "terminationGracePeriodSeconds": 1}
    for name, labels in {"alone": {}, "left": group, "right": group}.items():
        metadata = {"labels": labels | {names.QUEUE_LABEL: "q"}}
        metadata["annotations"] = {names.POD_GROUP_SIZE_ANNOTATION: "2"} if labels else {}
        team.make(team.manager, POD, POD.new(team.key(name), metadata=metadata, spec=spec))
    for *words, want in (
        ("alone", "alone"),
        ("pair", "--pod=left", "left"),
        ("pair", "--pod=right", "right"),
    ):
        eventually(lambda words=words: ada("exec", *words, "--", "hostname").stdout, f"{want}\n")
    assert "The run has no pod" in ada("exec", "pair", "--pod=alone", "--", "true").stderr
