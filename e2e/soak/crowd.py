"""Runs mixed jobs on the example lab, with the real kube-scheduler and simulated nodes.

It fails if a pod waits a minute for a node, or runs on another GPU type than was charged.
"""

import math
import random
import shutil
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import click

from e2e.providers import SandboxProvider
from e2e.support import manifests
from e2e.support.cluster import Cluster
from e2e.support.manifests import GPU, JOB, QUEUE_LABEL
from fleetqueue.api import conditions, names
from fleetqueue.api.objects import annotations_of, dig, join_key, key_of, labels_of, namespace_of
from fleetqueue.api.resources import NODE, POD, WORKLOAD, WORKLOAD_PRIORITY_CLASS
from fleetqueue.sandbox import layout
from fleetqueue.sandbox.manifests import examples

TEAMS = {"vision": ("a100", "h100"), "nlp": ("a100", "h100"), "speech": ("a100",)}
LONGEST_WAIT = 60
STUCK_AFTER = 120
BACKLOG = 40


def job(number, draw):
    team, gpus = draw.choice(list(TEAMS)), draw.choice([1, 1, 1, 2, 2, 3, 4, 4, 8])
    kind = draw.choice([None, *TEAMS[team]])
    spec = manifests.job_spec(
        gpus,
        draw.randint(1, 4),
        draw.choice([1, 1, 1, 2]),
        pod=kind and {"nodeSelector": {"gpu": kind}},
    )
    labels = {QUEUE_LABEL: "gpus"}
    labels |= {names.PRIORITY_CLASS_LABEL: "crowd-urgent"} if draw.random() < 0.1 else {}
    return JOB.new(f"{team}/job-{number}", metadata={"labels": labels}, spec=spec)


class Observer:
    def __init__(self, workers):
        self.types = {key_of(n): labels_of(n)["gpu"] for w in workers for n in w.list(NODE)}
        self.created, self.waited, self.unschedulable = {}, {}, set()
        self.charged, self.astray, self.finished, self.evictions = {}, [], set(), {}

    def workload(self, _, workload):
        key, status = key_of(workload), workload.get("status", {})
        for assignment in dig(status, "admission", "podSetAssignments") or ():
            self.charged[key] = assignment["flavors"][GPU]
        self.evictions[key] = dig(status, "schedulingStats", "evictions") or ()
        if dig(conditions.find_true(workload, "Finished"), "reason") == "Succeeded":
            self.finished.add(key)

    def pod(self, event, pod):
        uid, node = pod["metadata"]["uid"], pod["spec"].get("nodeName")
        since = self.created.setdefault(uid, time.monotonic())
        if dig(conditions.find(pod, "PodScheduled"), "reason") == "Unschedulable":
            self.unschedulable.add(uid)
        if (node or event == "DELETED") and uid not in self.waited:
            self.waited[uid] = time.monotonic() - since
            workload = join_key(namespace_of(pod), annotations_of(pod)[names.WORKLOAD_ANNOTATION])
            if node and self.types[node] != self.charged[workload]:
                self.astray.append(key_of(pod))

    @property
    def longest_wait(self):
        still = math.inf if len(self.waited) < len(self.created) else 0
        return max([still, *self.waited.values()])


def run(provider, count, draw):
    manager, *workers = (Cluster(provider, n) for n in (provider.manager, *provider.workers))
    for cluster in (manager, *workers):
        cluster.create(
            WORKLOAD_PRIORITY_CLASS, WORKLOAD_PRIORITY_CLASS.new("crowd-urgent", value=9)
        )
    seen, sent, done, progress = Observer(workers), 0, 0, time.monotonic()
    with ExitStack() as watches:
        watches.enter_context(manager.history(WORKLOAD, "", seen.workload))
        for worker in workers:
            watches.enter_context(worker.history(POD, "", seen.pod))
        while done < count and time.monotonic() < progress + STUCK_AFTER:
            while sent < min(count, done + BACKLOG):
                manager.create(JOB, job(sent := sent + 1, draw))
            time.sleep(0.2)
            if len(seen.finished) > done:
                done, progress = len(seen.finished), time.monotonic()
    return seen


@click.command(help=__doc__)
@click.option("--jobs", type=click.IntRange(1), default=300, show_default=True)
@click.option("--seed", type=int, default=lambda: random.randrange(10**6), help="Default: random.")
def main(jobs, seed):
    directory = Path(tempfile.mkdtemp(prefix="fleetqueue-crowd-"))
    click.echo(f"Seed {seed}. Unless it passes, the logs stay in {directory / 'logs'}")
    lab = layout.read(examples() / "lab/layout.yaml", "simulated")
    with SandboxProvider(directory, lab, {}, []) as provider:
        seen = run(provider, jobs, random.Random(seed))
    evictions = Counter()
    for each in (each for listed in seen.evictions.values() for each in listed):
        evictions[each["reason"]] += each["count"]
    click.echo(f"{len(seen.finished)} of {jobs} jobs succeeded. Evictions: {dict(evictions)}")
    click.echo(f"{len(seen.unschedulable)} of {len(seen.created)} pods were ever unschedulable")
    click.echo(f"The longest wait for a node was {seen.longest_wait:.1f} s")
    click.echo(f"{len(seen.astray)} pods ran on another type than was charged")
    if len(seen.finished) < jobs or seen.longest_wait >= LONGEST_WAIT or seen.astray:
        raise SystemExit(f"FAILED. For the same jobs: make soak-nodes JOBS={jobs} SEED={seed}")
    shutil.rmtree(directory)
    click.echo("PASSED")


if __name__ == "__main__":
    main()
