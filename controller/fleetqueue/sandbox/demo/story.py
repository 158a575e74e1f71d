"""What the demo does, and what must follow from each act."""

import asyncio
import signal
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial

from fleetqueue.api import conditions, names
from fleetqueue.api.objects import Json, Resource
from fleetqueue.api.resources import MULTIKUEUE_CLUSTER, WORKLOAD
from fleetqueue.kube.client import Client, KubeError
from fleetqueue.kube.informer import Informer
from fleetqueue.kube.store import Store
from fleetqueue.sandbox import SandboxError, manifests
from fleetqueue.sandbox.demo.scene import Fate, Run, Scene
from fleetqueue.sandbox.demo.view import View
from fleetqueue.sandbox.handle import Sandbox
from fleetqueue.sandbox.layout import MANAGER

JOB = Resource("batch/v1", "Job", "jobs")
WORKERS = 2
LOST_SECONDS = 5
CHECK_SECONDS = 45
CONFIG = {"multiKueue": {"workerLostTimeout": f"{LOST_SECONDS}s"}}
RACING = {"multiKueue": CONFIG["multiKueue"] | {"dispatcherName": names.ALL_AT_ONCE}}


def demo_jobs() -> list[Run]:
    """List four jobs to show best-fit, then more than fit at once, led by a long one."""
    return [
        Run("finetune-eu", pods=3, gpus_per_pod=2, seconds=8, urgent=True, pinned_to="worker-2"),
        Run("backfill", pods=3, gpus_per_pod=2, seconds=6),
        Run("embed", pods=2, gpus_per_pod=2, seconds=2),
        Run("hotfix", pods=2, gpus_per_pod=2, seconds=2, urgent=True),
        Run("pretrain", pods=2, gpus_per_pod=2, seconds=12, urgent=True),
        *(Run(f"sweep-{n}", pods=2, gpus_per_pod=2, seconds=2 + n % 2) for n in range(1, 6)),
        Run("eval-math", pods=1, gpus_per_pod=2, seconds=3),
        Run("eval-code", pods=1, gpus_per_pod=2, seconds=3),
    ]


def manifest(run: Run) -> Json:
    """examples/job.yaml, with this run's name, size and length."""
    [job] = manifests.load("job.yaml")
    labels = job["metadata"]["labels"]
    if run.urgent:
        labels[names.PRIORITY_CLASS_LABEL] = "urgent"
    job["metadata"] = {"name": run.name, "namespace": "default", "labels": labels}
    if run.pinned_to:
        pinned = {names.CLUSTERS_ANNOTATION: f"{names.NAME_LABEL}={run.pinned_to}"}
        job["metadata"]["annotations"] = pinned
    job["spec"].update(parallelism=run.pods, completions=run.pods)
    [container] = job["spec"]["template"]["spec"]["containers"]
    container["command"] = ["sleep", str(run.seconds)]
    container["resources"]["limits"]["nvidia.com/gpu"] = str(run.gpus_per_pod)
    return job


class Story:
    def __init__(self, sandbox: Sandbox, view: View) -> None:
        self._sandbox = sandbox
        self._view = view
        self.scene = Scene(sandbox.plan.workers, demo_jobs())
        self._clients: dict[str, Client] = {}

    async def play(self) -> None:
        """Raises SandboxError, naming the first check that did not come true."""
        async with AsyncExitStack() as cleanup:
            for cluster in (MANAGER, *self.scene.workers):
                self._clients[cluster] = client = Client.connect(self._sandbox.endpoint(cluster))
                cleanup.push_async_callback(client.close)
            try:
                for informer, client in self._informers():
                    await informer.sync(client)
                    cleanup.callback(asyncio.create_task(informer.run(client)).cancel)
                await self._best_fit(*self.scene.runs[:4])
                await self._race_and_cut(self.scene.runs[4:])
            except KubeError as error:
                raise SandboxError(f"the demo failed: a request was refused: {error}") from None

    async def _best_fit(self, pinned: Run, filler: Run, waiter: Run, urgent: Run) -> None:
        scene, expect = self.scene, self._expect
        await self._submit(pinned)
        await expect(
            f"{pinned.name} is pinned to {pinned.pinned_to}, and no other worker hears of it",
            lambda: pinned.is_running() and pinned.offered_to() == [pinned.pinned_to],
        )
        await self._submit(filler, waiter)
        await expect(
            f"{waiter.name} waits on the manager and says why",
            lambda: filler.is_running() and "workers fit" in waiter.reason,
        )
        self._view.note(waiter.reason)
        await self._submit(urgent)
        await expect(
            f"{urgent.name} is urgent: one job on one worker makes way, and is queued again",
            lambda: urgent.is_running() and [r for r in scene.runs if r.preempted] == [filler],
        )
        await expect(
            "Results reach the manager, and waiting jobs take the freed GPUs",
            lambda: all(run.complete for run in (pinned, filler, waiter, urgent)),
        )

    async def _race_and_cut(self, runs: list[Run]) -> None:
        scene, expect, star = self.scene, self._expect, runs[0]
        await asyncio.to_thread(self._sandbox.stop, MANAGER, "operator", signal.SIGTERM)
        await asyncio.to_thread(self._sandbox.start, MANAGER, "operator", RACING)
        await self._submit(*runs)
        await expect(
            "With Kueue's dispatcher all workers get a copy; one wins, the others go",
            lambda: star.is_running() and sum(run.has_one_copy() for run in runs) >= 2,
        )

        lost = scene.cut = star.winner or ""
        self._sandbox.set_link(lost, "cut")
        await expect(
            f"We cut {lost} off, and the manager notices", lambda: not scene.connected[lost]
        )
        await expect(
            f"After {LOST_SECONDS} s without it, {star.name} moves to another worker",
            lambda: star.is_running() and star.fate(lost) is Fate.STALE,
        )
        await self._watch_for(1.5)  # long enough to see the job in two places

        scene.cut = None
        self._sandbox.set_link(lost, "up")
        await expect(
            f"{lost} returns, and its stale copy of {star.name} is removed",
            lambda: scene.connected[lost] and star.fate(lost) is Fate.STALE_REMOVED,
        )
        await expect(
            f"All {len(scene.runs)} jobs complete, and no copy is left on any worker",
            lambda: not scene.unfinished() and not scene.leftovers(),
        )

    async def _submit(self, *runs: Run) -> None:
        for run in runs:
            await self._clients[MANAGER].create(JOB, manifest(run))
            await self._watch_for(0)

    async def _expect(self, check: str, holds: Callable[[], bool]) -> None:
        self._view.check(check)
        deadline = time.monotonic() + CHECK_SECONDS
        while not holds() and time.monotonic() < deadline:
            await self._watch_for(0)
        held = holds()
        self._view.show(self.scene)
        self._view.verdict(held)
        if not held:
            raise SandboxError(
                f'the demo failed: "{check}" did not happen within {CHECK_SECONDS} s '
                f"(unfinished: {', '.join(self.scene.unfinished()) or 'none'}; "
                f"copies: {', '.join(self.scene.leftovers()) or 'none'})"
            )

    async def _watch_for(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while True:
            self._view.show(self.scene)
            await asyncio.sleep(0.1)
            if time.monotonic() >= end:
                return

    def _informers(self) -> list[tuple[Informer, Client]]:
        # The administrator's connections, so the demo still sees a worker that the manager cannot.
        informers = [(_informer(MULTIKUEUE_CLUSTER, self._see_cluster), self._clients[MANAGER])]
        for cluster, client in self._clients.items():
            selector = "" if cluster == MANAGER else names.ORIGIN_LABEL
            for resource in (WORKLOAD, JOB):
                see = partial(self._see, cluster, resource)
                informers.append((_informer(resource, see, selector), client))
        return informers

    def _see_cluster(self, key: str, cluster: Json | None) -> None:
        self.scene.connected[key] = conditions.is_true(cluster or {}, conditions.ACTIVE)

    def _see(self, cluster: str, resource: Resource, key: str, obj: Json | None) -> None:
        name = key.removeprefix("default/")
        if resource is WORKLOAD:  # named job-NAME-HASH, on every cluster
            name = name.removeprefix("job-").rpartition("-")[0]
        for run in self.scene.runs:
            if run.name == name:
                seer = run if cluster == MANAGER else run.copies[cluster]
                (seer.see_workload if resource is WORKLOAD else seer.see_job)(obj)


def _informer(
    resource: Resource, see: Callable[[str, Json | None], None], selector: str = ""
) -> Informer:
    store: Store[Json] = Store(resource, lambda obj: obj)
    store.listeners.append(lambda key, _, obj: see(key, obj))
    return Informer(store, selector=selector)
