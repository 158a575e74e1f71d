"""The soak's faults. Each method returns when its fault is over."""

import signal
import sqlite3
import subprocess
import time
from collections import Counter
from contextlib import closing

from e2e.support.cluster import Refused
from e2e.support.metrics import metric
from e2e.support.rights import forbidden
from e2e.support.team import settled
from e2e.support.waiting import eventually
from fleetqueue.api.resources import MULTIKUEUE_CLUSTER, NAMESPACE
from fleetqueue.sandbox import SandboxError
from fleetqueue.sandbox.plan import url

WORKER_LOST_TIMEOUT = 30
IDLE_CUTS = 20  # more than would end by their own time-out meanwhile


class Faults:
    def __init__(self, provider, clusters, random, has_moved, progress):
        """`has_moved` says whether the fenced jobs have left the first worker.

        `progress` counts the jobs that have succeeded, so it cannot grow for ever.
        """
        self.dealt = Counter()
        self.outages = []
        """Each API server that was killed: its cluster, when, and when all was well again."""
        self._provider, self._sandbox, self._clusters = provider, provider.sandbox, clusters
        self._manager, self._workers = provider.manager, provider.workers
        self._random, self._has_moved, self._progress = random, has_moved, progress

    def deck(self, only_kills):
        """Every kind of fault, shuffled. Kills come first, so that the processes then age."""
        worker = lambda: self._random.choice(self._workers)  # noqa: E731
        kills = [
            (self.kill, cluster, component)
            for component in ("operator", "apiserver")
            for cluster in (self._manager, worker())
        ]
        kills.append((self.kill_without_database, self._manager))
        others = [
            *((self.break_link, worker(), mode) for mode in ("cut", "stall", "fail", "lose")),
            (self.close_idle_connections, worker()),
            *((self.fail_watches, worker(), plural) for plural in ("jobs", "workloads")),
            (self.compact_history, worker()),
            (self.partition, self._workers[0]),
        ]
        parts = [kills] if only_kills else [kills, others]
        return [f for part in parts for f in self._random.sample(part, len(part))]

    def deal(self, fault, *arguments):
        began = time.time()
        fault(*arguments)
        self.dealt[fault.__name__] += 1
        time.sleep(self._random.uniform(0.5, 2))
        # Fencing relies on the worker's operator, so the next fault waits for it.
        eventually(self.all_lead)
        for worker in self._workers:
            eventually(lambda worker=worker: self._state_of(worker).message, "Connected")
        if "apiserver" in arguments:
            self.outages.append((arguments[0], began, time.time()))

    def all_lead(self):
        """An operator that has lost its Lease exits, and the sandbox restarts it."""
        try:
            return all(metric(self._provider, name, "fleetqueue_leader") for name in self._clusters)
        except OSError:
            return False

    def operator_exits(self):
        return sum(self._sandbox.status().restarts.values())

    def kill(self, cluster, component):
        self._sandbox.stop(cluster, component, signal.SIGKILL)
        time.sleep(self._random.uniform(0, 1))
        self._sandbox.start(cluster, component)

    def kill_without_database(self, cluster):
        """The history's file is locked from before the kill until after the restart."""
        path = self._sandbox.files.state / cluster / "history.db"
        with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as database:
            database.execute("BEGIN IMMEDIATE")
            time.sleep(self._random.uniform(6, 9))
            self.kill(cluster, "operator")
            eventually(self.all_lead)
            eventually(lambda: "database is locked" in self._provider.operator_log(cluster))

    def break_link(self, worker, mode):
        self._sandbox.set_link(worker, mode)
        time.sleep(self._random.uniform(2, 6))
        self._sandbox.set_link(worker, "up")

    def close_idle_connections(self, worker):
        before, watches = len(self._provider.operator_log(self._manager)), self._watches(worker)
        self._sandbox.set_link(worker, "idle")
        time.sleep(self._random.uniform(8, 12))
        self._sandbox.set_link(worker, "up")
        if self._watches(worker) < watches + IDLE_CUTS:
            raise SandboxError(f"the link to {worker} closed too few idle watches")
        if f'MultiKueueCluster "{worker}"' in self._provider.operator_log(self._manager)[before:]:
            raise SandboxError(f"the state of {worker} changed over closed idle connections")

    def fail_watches(self, worker, plural):
        """Past the timeout, which must not run: the worker can be reached."""
        with forbidden(self._provider, self._clusters[worker], plural):
            eventually(lambda: f"cannot watch {plural}" in self._state_of(worker).message)
            time.sleep(WORKER_LOST_TIMEOUT + 2)

    def _watches(self, worker):
        """How many of the manager's have ended."""
        events = (e for e in self._provider.audit(worker) if e["verb"] == "watch")
        return sum(e["user"]["username"] == "fleetqueue-manager" for e in events)

    def _state_of(self, worker):
        return settled(self._clusters[self._manager], MULTIKUEUE_CLUSTER, worker)

    def partition(self, worker):
        """Silent, and past the timeout."""
        self._sandbox.set_link(worker, "stall")
        time.sleep(WORKER_LOST_TIMEOUT)
        while not self._has_moved():  # they may have to wait behind the backlog
            before = self._progress()
            eventually(lambda before=before: self._has_moved() or self._progress() != before)
        self._sandbox.set_link(worker, "up")

    def compact_history(self, worker):
        """While its operator is frozen, so that no watch of it can resume."""
        cluster = self._clusters[worker]

        def version():
            return cluster.request("GET", NAMESPACE.collection())["metadata"]["resourceVersion"]

        old = version()
        self._sandbox.send_signal(worker, "operator", signal.SIGSTOP)
        self.kill(worker, "apiserver")  # for the history in its memory
        etcdctl(self._sandbox, "compact", version())
        self._sandbox.send_signal(worker, "operator", signal.SIGCONT)
        try:
            cluster.list(NAMESPACE, resourceVersion=old, resourceVersionMatch="Exact")
        except Refused as refusal:
            if refusal.code == 410:
                return
        raise SandboxError(f"{worker} still has the history from version {old}")


def etcdctl(sandbox, *arguments):
    plan, state = sandbox.plan, sandbox.files.state
    access = f"--cacert={state}/etcd-ca.crt", f"--cert={state}/etcd.crt", f"--key={state}/etcd.key"
    command = plan.tools / "etcdctl", f"--endpoints={url(plan.etcd_port)}", *access, *arguments
    subprocess.run(command, check=True, capture_output=True)
