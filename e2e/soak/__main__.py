"""Runs jobs on a sandbox through random faults, audits each job, and prints a verdict."""

import random
import shutil
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import click

from e2e.fleet.viewing import await_view
from e2e.providers import SandboxProvider
from e2e.soak import load, usage
from e2e.soak.faults import WORKER_LOST_TIMEOUT, Faults
from e2e.soak.ledger import Ledger, findings, join_twins
from e2e.support import manifests
from e2e.support.cluster import Cluster
from e2e.support.manifests import GPU, JOB
from e2e.support.metrics import metric
from e2e.support.sharing import enlarge_nodes
from e2e.support.team import Team
from e2e.support.waiting import eventually
from fleetqueue.api import conditions
from fleetqueue.api.objects import finalizers_of, key_of
from fleetqueue.api.resources import CLUSTER_QUEUE, POD, WORKLOAD

CONFIG = {"multiKueue": {"workerLostTimeout": f"{WORKER_LOST_TIMEOUT}s"}}
JOBS_PER_SECOND = 8
STUCK_AFTER = 40
HISTORY_UP = "fleetqueue_history_database_up"
UNUSED = {"cpu": "0", GPU: "0"}


class Soak:
    def __init__(self, provider, count, seed):
        self.provider, self.began = provider, time.monotonic()
        self.clusters = {n: Cluster(provider, n) for n in (provider.manager, *provider.workers)}
        self.manager, *self.workers = self.clusters.values()
        self.team = Team(self.manager, self.workers)
        self.ledger = Ledger(self.team.name)
        self.jobs = load.jobs(self.team, count, random.Random(seed))
        self.faults = Faults(
            provider, self.clusters, random.Random(seed), self._long_jobs_moved, self._done
        )
        self._over = threading.Event()

    def run(self, only_kills):
        """Returns what broke each rule."""
        self._make_queues()
        self._show_usage("start")
        with ThreadPoolExecutor() as threads:
            readers = [threads.submit(self._keep_ledger, worker) for worker in self.workers]
            try:
                for job in self.jobs[: load.LONG_JOBS]:
                    load.submit(self.manager, job)
                eventually(lambda: len(self.ledger.runs), load.LONG_JOBS)
                submitter = threads.submit(self._submit, self.jobs[load.LONG_JOBS :])
                # A round of faults takes about as long as 1,000 jobs.
                for _ in range(max(1, len(self.jobs) // 1000)):
                    for fault, *arguments in self.faults.deck(only_kills):
                        self._say(f"{fault.__name__.replace('_', ' ')}: {' '.join(arguments)}")
                        self.faults.deal(fault, *arguments)
                self._say("no more faults")
                submitter.result()
                self._settle()
            finally:
                self._over.set()
            for reader in readers:
                reader.result()
        self._show_usage("end")
        return self._audit()

    def _make_queues(self):
        enlarge_nodes(self.provider)
        self.team.fleet(0, 0)
        for cluster, cores in ((self.manager, 96), *((worker, 48) for worker in self.workers)):
            groups = [manifests.resource_group({self.team.name: {"cpu": cores, GPU: 2 * cores}})]
            cluster.patch(
                CLUSTER_QUEUE, self.team.cluster_queue(), {"spec": {"resourceGroups": groups}}
            )
            eventually(lambda cluster=cluster: self.team.reserved(cluster), UNUSED)

    def _submit(self, jobs):
        began = time.monotonic()
        for number, job in enumerate(jobs):
            if self._over.wait(began + number / JOBS_PER_SECOND - time.monotonic()):
                return
            load.submit(self.manager, job)

    def _keep_ledger(self, worker):
        while not self._over.wait(0.5):
            with suppress(*load.OUTAGES):
                self.ledger.read(worker)

    def _long_jobs_moved(self):
        second = self.workers[1].name
        moved = {
            r.job for r in self.ledger.runs if r.worker == second and r.job.startswith("long-")
        }
        return len(moved) == load.LONG_JOBS

    def _settle(self):
        """Until all is done and cleared away, or nothing has changed for long."""
        last, since = None, time.monotonic()
        while time.monotonic() < since + STUCK_AFTER:
            load.end_long_jobs(self.team)
            left = len(self.jobs) - len(self._complete()), self._leftovers(), self._quota_in_use()
            if not any(left):
                return
            if left != last:
                last, since = left, time.monotonic()
            time.sleep(2)

    def _complete(self):
        jobs = self.manager.list(JOB, self.team.name, resourceVersion="0")
        return {job["metadata"]["name"] for job in jobs if conditions.is_true(job, "Complete")}

    def _leftovers(self):
        return [
            f"{worker.name}: {resource.kind} {key_of(obj)}"
            for worker in self.workers
            for resource in (WORKLOAD, JOB, POD)
            for obj in worker.list(resource, self.team.name)
        ]

    def _quota_in_use(self):
        reserved = {name: self.team.reserved(cluster) for name, cluster in self.clusters.items()}
        return [f"{name}: {used}" for name, used in reserved.items() if used != UNUSED]

    def _edited_on_workers(self):
        return {
            event["objectRef"]["name"]
            for worker in self.workers
            for event in self.provider.audit(worker.name)
            if event["verb"] in ("update", "patch") and event["objectRef"]["resource"] == "jobs"
        }

    def _audit(self):
        names, pods = [job["metadata"]["name"] for job in self.jobs], self.ledger.runs
        runs = join_twins(pods, self._edited_on_workers())
        doubled = len(pods) - len(runs)
        self._say(f"{len(names)} jobs ran as {len(pods)} pods, {doubled} doubled by Kubernetes")
        self._say(", ".join(f"{n} x {f.replace('_', ' ')}" for f, n in self.faults.dealt.items()))
        self._say(f"{self.faults.operator_exits()} operators exited and were restarted")
        broken = findings(names, self._complete(), runs) | self._audit_usage(pods)
        return broken | {
            "leftovers on workers": self._leftovers(),
            "queues with quota in use": self._quota_in_use(),
            "operators with a traceback": [
                name for name in self.clusters if "Traceback" in self.provider.operator_log(name)
            ],
        }

    def _audit_usage(self, pods):
        def is_written():
            held = any(map(finalizers_of, self.manager.list(WORKLOAD, self.team.name)))
            return not held and metric(self.provider, self.manager.name, HISTORY_UP)

        with suppress(AssertionError):  # the audit says what is missing
            eventually(is_written)
        await_view(self.manager)
        gpus = {job["metadata"]["name"]: load.gpus_of(job) for job in self.jobs}
        found = usage.read(self.manager, self.team.name)
        broken, summary = usage.compare(
            *found, pods, gpus, self.faults.outages, WORKER_LOST_TIMEOUT
        )
        self._say(summary)
        return broken

    def _show_usage(self, moment):
        for name in self.clusters:
            value = partial(metric, self.provider, name)
            self._say(
                f"{name}'s operator at the {moment}: "
                f"{value('process_resident_memory_bytes') / 2**20:.0f} MiB, "
                f"{value('fleetqueue_tasks'):.0f} tasks, "
                f"{value('process_open_fds'):.0f} open files, "
                f"{time.time() - value('process_start_time_seconds'):.0f} s old"
            )

    def _done(self):
        return len({run.job for run in self.ledger.runs if run.succeeded})

    def _say(self, text):
        click.echo(f"{time.monotonic() - self.began:4.0f} s {self._done():5} done  {text}")


@click.command(help=__doc__)
@click.option("--jobs", type=click.IntRange(load.LONG_JOBS), default=1000, show_default=True)
@click.option("--seed", type=int, default=lambda: random.randrange(10**6), help="Default: random.")
@click.option("--only-kills", is_flag=True, help="Leave out the other faults, which take minutes.")
def main(jobs, seed, only_kills):
    directory = Path(tempfile.mkdtemp(prefix="fleetqueue-soak-"))
    click.echo(f"Seed {seed}. Unless the soak passes, its logs stay in {directory / 'logs'}")
    with SandboxProvider(directory, 2, CONFIG, []) as provider:
        broken = Soak(provider, jobs, seed).run(only_kills)
    for rule, culprits in broken.items():
        click.echo(f"{len(culprits):6}  {rule}  {', '.join(culprits[:5])}".rstrip())
    if any(broken.values()):
        raise SystemExit(f"FAILED. For the same jobs and faults: make soak JOBS={jobs} SEED={seed}")
    shutil.rmtree(directory)
    click.echo("PASSED")


if __name__ == "__main__":
    main()
