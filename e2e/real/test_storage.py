"""The chart with each of its databases, and a job with volumes, as their users meet them."""

import json
import os
from urllib.parse import quote

import pytest

from e2e.fleet.viewing import await_view
from e2e.providers import image
from e2e.real.test_exec import User
from e2e.support.waiting import eventually
from fleetqueue.api.objects import Resource, dig
from fleetqueue.api.resources import CONFIG_MAP, POD, SECRET, SERVICE
from fleetqueue.sandbox.manifests import examples
from fleetqueue.sandbox.plan import NAMESPACE
from tests.history import postgresql

VOLUME = Resource("v1", "PersistentVolume", "persistentvolumes")
CLAIM = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
DISK = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "10Gi"}}
PASSWORD = "p@ss/100%"
POSTGRES = f"""
initdb -D /tmp/data -E UTF8 --no-sync -A scram-sha-256 -U fleet --pwfile=<(echo {PASSWORD})
echo host all all all scram-sha-256 >>/tmp/data/pg_hba.conf
exec postgres -D /tmp/data -h '*' -k /tmp
"""


def run_pod(team, name, container, host_path, **spec):
    """On the manager's node, with one of that node's directories at the same path."""
    container |= {"name": "main", "volumeMounts": [{"name": "host", "mountPath": host_path}]}
    volume = {"name": "host", "hostPath": {"path": host_path, "type": "DirectoryOrCreate"}}
    spec |= {"containers": [container], "volumes": [volume], "terminationGracePeriodSeconds": 1}
    team.make(
        team.manager, POD, POD.new(team.key(name), metadata={"labels": {name: ""}}, spec=spec)
    )
    eventually(lambda: dig(team.manager.get(POD, team.key(name)), "status", "phase"), "Running")


def with_postgresql(team):
    """Nodes see this machine's /usr, so its PostgreSQL can run in a pod."""
    if not postgresql.programs():
        (pytest.fail if os.environ.get("REQUIRE_POSTGRESQL") else pytest.skip)(postgresql.MISSING)
    path = [{"name": "PATH", "value": f"{postgresql.programs()}:/usr/bin"}]
    server = {"image": image.NAME, "command": ["/bin/bash", "-ec", POSTGRES], "env": path}
    run_pod(team, "db", server, "/usr", securityContext={"runAsUser": 65534})
    spec = {"clusterIP": "None", "selector": {"db": ""}, "ports": [{"port": 5432}]}
    team.make(team.manager, SERVICE, SERVICE.new(team.key("db"), spec=spec))
    uri = f"postgresql://fleet:{quote(PASSWORD, safe='')}@db.{team.name}.svc/postgres"
    team.make(team.manager, SECRET, SECRET.new(f"{NAMESPACE}/history", stringData={"uri": uri}))
    return f"--values={examples() / 'history-values.yaml'}", "--set=replicas=2"


def with_sqlite(team):
    """A local volume belongs to root until it is mounted, as a new disk does."""
    run_pod(team, "mkdir", {"image": "busybox", "command": ["sleep", "600"]}, "/var/disk")
    anywhere = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
    spec = {"local": {"path": "/var/disk"}, "nodeAffinity": {"required": {}}}
    spec["nodeAffinity"]["required"]["nodeSelectorTerms"] = [anywhere]
    team.manager.create(VOLUME, VOLUME.new(team.name, spec=DISK | spec))
    return ("--set=history.volume.enabled=true",)


@pytest.fixture(params=[with_postgresql, with_sqlite])
def history(request, fleet, team):
    fleet.install(fleet.manager, "--force-conflicts", *request.param(team))
    fleet.await_operator(fleet.manager)
    yield
    log = fleet.operator_log(fleet.manager)
    assert PASSWORD not in log and quote(PASSWORD, safe="") not in log
    fleet.stop_operator(fleet.manager)  # or an old pod would outlive its right to the outbox
    fleet.start_operator(fleet.manager)


@pytest.mark.usefixtures("history")
def test_a_failure_outlives_its_job_and_the_managers_pods(fleet, team, tmp_path):
    team.fleet(8, 8)
    await_view(team.manager)
    ada = User(fleet, team, tmp_path, "edit")
    (script := tmp_path / "train.sh").write_text(
        "sleep 2; echo lost $FLEETQUEUE_ARRAY_INDEX; exit 3"
    )
    flags = "--image=busybox", "--gpus=1", "--array=2", "--script", script, "--wait"
    assert ada("submit", "--name=sweep", *flags).returncode == 1
    array = "--selector=fleetqueue.io/array=sweep"
    eventually(lambda: ada("history", array).stdout.count("Failed"), 2)
    team.manager.kubectl("delete", "jobs", array, "-n", team.name)
    eventually(lambda: ada("jobs", "-o", "json").stdout.count('"Run"'), 0)

    fleet.kube(fleet.manager, "delete", "pods", *fleet.operator_pods(fleet.manager, True))
    fleet.await_operator(fleet.manager)
    eventually(lambda: "code 3" in ada("why", "sweep-1").stdout)
    eventually(lambda: ada("logs", array).stdout.count("] lost "), 2)
    used = json.loads(ada("usage", "--by=user,cluster", "-o", "json").stdout)["items"]
    assert sorted(tuple(each["group"].values()) for each in used) == [
        (f"{team.name}-edit-none", worker) for worker in fleet.workers
    ]
    outsider = User(fleet, team, tmp_path, "edit", "default")
    for words in (("history",), ("why", "sweep-1"), ("logs", array)):
        assert ((refused := outsider(*words)).returncode, refused.stdout) == (1, "")


def test_a_job_writes_to_a_claim_that_the_next_can_only_read(fleet, team, tmp_path):
    team.fleet(8, 0)
    await_view(team.manager)
    ada, east = User(fleet, team, tmp_path, "edit"), team.workers[0]
    shared = {"hostPath": {"path": f"/mnt/shared/{team.name}", "type": "DirectoryOrCreate"}}
    east.create(VOLUME, VOLUME.new(team.name, spec=DISK | shared))
    claim = {"accessModes": DISK["accessModes"], "resources": {"requests": DISK["capacity"]}}
    team.make(east, CLAIM, CLAIM.new(team.key("data"), spec=claim | {"volumeName": team.name}))
    team.make(east, CONFIG_MAP, CONFIG_MAP.new(team.key("settings"), data={"rate": "0.1\n"}))
    team.make(east, SECRET, SECRET.new(team.key("keys"), stringData={"token": "abc\n"}))

    def run(name, command, *volumes):
        flags = "--image=busybox", "--gpus=1", "--wait", *(f"--volume={v}" for v in volumes)
        return ada("submit", f"--name={name}", *flags, "--", "sh", "-c", command).returncode

    volumes = "data:/data", "configmap/settings:/etc/run", "secret/keys:/keys"
    assert run("write", "cat /etc/run/rate /keys/token >/data/out", *volumes) == 0
    assert run("read", "cat /data/out; touch /data/more 2>&1", "data:/data:ro") == 1
    want = "0.1\nabc\ntouch: /data/more: Read-only file system\n"
    eventually(lambda: ada("logs", "read").stdout, want)
