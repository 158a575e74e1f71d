"""Restores a manager from a real etcd snapshot, while one of its workers is cut off.

A sandbox's clusters share one etcd. So the snapshot is restored into a second one, and only the
manager's API server is pointed at that.
"""

import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import click

from e2e.providers import SandboxProvider
from e2e.soak.faults import etcdctl
from e2e.soak.load import OUTAGES
from e2e.support.cluster import Cluster
from e2e.support.manifests import JOB
from e2e.support.placement import preferring
from e2e.support.team import Team
from e2e.support.waiting import consistently, eventually
from fleetqueue.api import names
from fleetqueue.api.objects import annotations_of, labels_of
from fleetqueue.api.resources import MULTIKUEUE_CLUSTER, NAMESPACE
from fleetqueue.multikueue.restore import mark_of
from fleetqueue.sandbox import programs
from fleetqueue.sandbox.plan import free_ports, url

COMPONENTS = ("apiserver", "controller-manager", "scheduler", "operator")


def check(provider, cleanup):
    manager, east, west = (Cluster(provider, n) for n in (provider.manager, *provider.workers))
    team, snapshot = Team(manager, [east, west]), provider.sandbox.files.state / "snapshot.db"
    team.fleet(4, 4, quota=1)
    eventually(lambda: all(map(team.is_active, (manager, east, west))))
    ran = team.submit("ran", annotations=preferring(east)).runs(east)
    ends, runs = (team.submit(name, annotations=preferring(east)) for name in ("ends", "runs"))
    eventually(lambda: ends.why() and runs.why())
    backed_up = ends.job()
    etcdctl(provider.sandbox, "snapshot", "save", snapshot)
    taken_at = time.monotonic()

    click.echo("Snapshot taken. Two jobs finish, and the third starts")
    team.set_gpus(manager, 4)
    for job in (ran, ends):
        job.runs(east).succeed(east)
        job.completes()
        eventually(job.places, [])
    [pod] = runs.runs(east).pods(east)

    click.echo(f"Restoring, with {east} cut off")
    provider.set_link(east.name, "cut")
    restore(provider, manager, snapshot, cleanup)
    assert not (ran.holds("Finished") or runs.winner()), "the manager has not been rewound"
    team.set_gpus(manager, 4)
    # Creation times are whole seconds, so a job from the mark's own second waits too.
    until = eventually(lambda: mark_of(manager.get(MULTIKUEUE_CLUSTER, east.name))).until
    click.echo(f"The restore was noticed {time.monotonic() - taken_at:.0f} s after the snapshot")
    eventually(lambda: time.time() > until + 1)
    team.submit("new").runs(west)
    for job in (ends, runs):
        eventually(lambda job=job: f"`fleetqueue evacuate {east}`" in job.why())
    click.echo(manager.kubectl("get", "runs", "-n", team.name, "-o", "wide").stdout)
    provider.stop_operator(manager.name, signal.SIGKILL)
    provider.start_operator(manager.name)
    team.submit("newer").runs(west)
    consistently(lambda: [job.job(west) for job in (ran, ends, runs)], [None] * 3, seconds=10)

    click.echo(f"{east} returns")
    provider.set_link(east.name, "up")
    ran.completes()
    ends.completes()
    assert [p["metadata"]["uid"] for p in runs.runs(east).pods(east)] == [pod["metadata"]["uid"]]
    eventually(lambda: mark_of(manager.get(MULTIKUEUE_CLUSTER, east.name)), None)

    click.echo("A finished job is created again as by Velero, and then as by a user")
    create_again(team, backed_up, {names.VELERO_RESTORE_LABEL: "monday"}).completes()
    create_again(team, backed_up, {}).runs(east)
    starts = [
        event["objectRef"]["name"]
        for worker in (east, west)
        for event in provider.audit(worker.name)
        if (event["verb"], event.get("objectRef", {}).get("resource")) == ("create", "jobs")
        if event["responseStatus"]["code"] == 201 and "dryRun" not in event["requestURI"]
    ]
    assert sorted(starts) == ["ends", "ends", "new", "newer", "ran", "runs"], starts
    assert "Traceback" not in provider.operator_log(manager.name)


def restore(provider, manager, snapshot, cleanup):
    sandbox, ports = provider.sandbox, free_ports()
    for component in reversed(COMPONENTS):
        sandbox.stop(manager.name, component, signal.SIGKILL)
    plan = sandbox.plan.model_copy(update={"etcd_port": next(ports), "etcd_peer_port": next(ports)})
    data, peer = snapshot.with_name("restored"), url(plan.etcd_peer_port)
    cluster = f"--initial-cluster=default={peer}", f"--initial-advertise-peer-urls={peer}"
    etcdctl(sandbox, "snapshot", "restore", snapshot, f"--data-dir={data}", *cluster)
    log = cleanup.enter_context(sandbox.files.log("restored").open("w"))
    for command in (
        [*programs.etcd(sandbox.files, plan), f"--data-dir={data}"],
        programs.command(sandbox.files, plan, plan.clusters[manager.name], "apiserver"),
    ):
        process = cleanup.enter_context(
            subprocess.Popen(command, cwd=sandbox.files.root, stdout=log, stderr=log)
        )
        cleanup.callback(process.kill)

    def answers():
        with suppress(*OUTAGES):
            return manager.list(NAMESPACE)

    eventually(answers, timeout=120)
    for component in COMPONENTS[1:]:
        sandbox.start(manager.name, component)


def create_again(team, job, labels):
    """With the labels and annotations of the original, under a new UID."""
    name, spec = job["metadata"]["name"], dict(job["spec"])
    team.manager.delete(JOB, team.key(name))
    del spec["selector"]
    spec["template"] = {"spec": spec["template"]["spec"]}
    labels = labels_of(job) | labels
    return team.submit(name, labels=labels, annotations=annotations_of(job), spec=spec)


@click.command(help=__doc__)
def main():
    directory = Path(tempfile.mkdtemp(prefix="fleetqueue-restore-"))
    click.echo(f"Unless it passes, its logs stay in {directory / 'logs'}")
    with SandboxProvider(directory, 2, {}, []) as provider, ExitStack() as cleanup:
        check(provider, cleanup)
    shutil.rmtree(directory)
    click.echo("PASSED")


if __name__ == "__main__":
    main()
