"""Reads the pods and logs of one attempt that is ending, before they are deleted."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace

from fleetqueue.api.config import Logs
from fleetqueue.api.objects import Json, dig, join_key
from fleetqueue.api.resources import POD
from fleetqueue.api.times import format_time
from fleetqueue.clusters import job_pods, kept_logs
from fleetqueue.clusters.connection import Worker
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.controllers.attempts import pod_watch
from fleetqueue.integrations.job import Job
from fleetqueue.kube import backoff
from fleetqueue.kube.client import ApiError, KubeError
from fleetqueue.kube.clock import Clock
from fleetqueue.kube.log_fields import about
from fleetqueue.lifecycle.attempts import bundles, reading
from fleetqueue.lifecycle.attempts.bundles import Size, Tail
from fleetqueue.lifecycle.attempts.reading import Reading
from fleetqueue.lifecycle.attempts.tally import LogSource
from fleetqueue.multikueue import worker_lost
from fleetqueue.nodes.pod_runs import PodRun
from fleetqueue.workload.model import Workload

log = logging.getLogger(__name__)

# The end of an attempt does not wait for a request that has been lost.
LIST_TRIES = (3.0, 5.0, None)
LOG_SECONDS = 15.0
# A pod that is being stopped is followed to its end, for what it prints as it saves its work.
FOLLOW_SECONDS = 600.0
"""Or its grace period, if that is longer."""
# A read is repeated for as long as Kubernetes waits for a node, and far longer for a worker.
RETRY_SECONDS, RECONNECT_SECONDS = 300.0, 24 * 3600.0
LONGEST_PAUSE = 10.0


@dataclass
class Limits:
    """On what is read from one cluster at a time."""

    successes: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(4))
    others: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(16))
    """Their pods may be gone in a moment, so they do not wait behind a burst of successes."""
    followed: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(128))
    watched: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(128))


@dataclass
class Capture:
    uid: str
    number: int
    reading: Reading = field(default_factory=Reading)
    tried_at: float = 0.0
    """When its logs were last asked for."""
    unfinished: int = 0
    """The readers at work, and the batches of logs that have yet to be stored."""


def uid_for_logs(workload: Workload) -> str:
    """The copies of an elastic job's later slices have the same origin in every attempt."""
    return workload.uid if workload.is_copy else workload.origin_uid


@dataclass
class Reader:
    cluster: LocalCluster | Worker
    limits: Limits
    settings: Logs
    workload: Workload
    capture: Capture
    succeeded: bool
    settled: Callable[[], None]
    """Called again if last lines come late."""
    clock: Clock
    copy_uid: str | None = None
    """Set if the worker may have kept logs of pods that have gone."""
    only: Collection[str] | None = None
    """The UIDs of the pods to read, if the attempt goes on without them."""
    _listed: asyncio.Event = field(default_factory=asyncio.Event)
    _awaited: int = 0
    _unread: list[LogSource] = field(default_factory=list)
    _first: LogSource | None = None

    async def read(
        self, job: Job | None, sources: Sequence[LogSource] | None
    ) -> AsyncIterator[list[Json]]:
        """The logs to keep, and then any that come late. Without `sources`, pods are listed."""
        try:
            if sources is None:
                sources = await self._list(job) if job else ()
            self._listed.set()
            if self.succeeded:
                self._settle()
            self._awaited = bool(sources) + bool(self.copy_uid)
            own, there = await asyncio.gather(self._keep_all(sources), self._collect())
        finally:
            self._listed.set()
            self._settle()
        yield bundles.filled_up(own, there)
        tries, time_left = 0, RETRY_SECONDS
        deadline = self.clock.monotonic() + min(RECONNECT_SECONDS, self.settings.keep_for)
        while (self._unread or self.capture.reading.list_failed) and time_left > 0:
            if self.clock.monotonic() >= deadline:
                return
            asked = self.capture.tried_at = self.clock.now()
            await asyncio.sleep(backoff.delay(tries := tries + 1, 0.5, LONGEST_PAUSE))
            if isinstance(self.cluster, LocalCluster) or self.cluster.connected:
                self.capture.tried_at = self.clock.now()
                again, self._unread = self._unread, []
                yield await self._keep_all(await self._list(job) if job and not again else again)
                time_left -= self.clock.now() - asked

    async def _keep_all(self, sources: Sequence[LogSource]) -> list[Json]:
        keeps = self.settings.keep_for > 0
        wanted = sources[: reading.MAX_LOGS if keeps else 0 if self.succeeded else 1]
        self._first = self._first or next(iter(wanted), None)
        found = await asyncio.gather(*(self._keep(s, s is self._first) for s in wanted))
        return [each for each in found if each and keeps]

    async def _collect(self) -> list[Json]:
        """What the worker has kept. Whatever does not come now is served from there."""
        if not self.copy_uid:
            return []
        found = []
        try:
            async with self.limits.others, asyncio.timeout(LOG_SECONDS):
                client, namespace = self.cluster.client, self.workload.namespace
                found = await kept_logs.find(client, namespace, self.copy_uid)
        except (KubeError, TimeoutError) as error:
            self._report("the kept logs", error)
        for each in found:
            which, known = (each["pod"], each["container"]), self.capture.reading
            if "message" in each:
                messages = {**known.messages, which: each["message"]}
                self.capture.reading = replace(known, messages=messages)
            if which not in known.last_lines:
                self._note_last_lines(which, bundles.unpacked(each))
        self._one_less()
        ours = {"workload": self.capture.uid, "attempt": self.capture.number}
        return [each | ours for each in found if self.settings.keep_for]

    @property
    def _follow_seconds(self) -> float:
        return max(FOLLOW_SECONDS, worker_lost.time_to_stop(self.workload))

    async def watch_pods(self, job: Job) -> None:
        """Sees a worker's pods end, since it may run Kueue, or its operator may be down."""
        await self._listed.wait()
        if self._pods_run:
            async with self.limits.watched:
                await asyncio.gather(*map(self._watch, job.kind.pod_selectors(job.obj)))

    @property
    def _pods_run(self) -> bool:
        return any(pod.ended is None for pod in self.capture.reading.pods or ())

    async def _watch(self, labels: Mapping[str, str]) -> None:
        selector = {"labelSelector": ",".join(f"{k}={v}" for k, v in labels.items())}
        left = {pod.uid for pod in self.capture.reading.pods or () if pod.ended is None}
        try:
            client, namespace = self.cluster.client, self.workload.namespace
            async with aclosing(
                pod_watch.changes(client, namespace, selector, int(self._follow_seconds))
            ) as changes:
                async for pod, has_gone in changes:
                    self.capture.reading = self.capture.reading.with_pod(pod)
                    if has_gone or pod.ended:
                        left.discard(pod.uid)
                    if not left:
                        return
        except KubeError as error:
            self._report("the ends of the pods", error)

    def _one_less(self) -> None:
        self._awaited -= 1
        if self._awaited <= 0:
            self._settle()

    def _settle(self) -> None:
        if not self.capture.reading.is_settled:
            self.capture.reading = replace(self.capture.reading, is_settled=True)
            self.settled()

    @property
    def _turn(self) -> asyncio.Semaphore:
        return self.limits.successes if self.succeeded else self.limits.others

    async def _list(self, job: Job) -> list[LogSource]:
        is_late = self.capture.reading.list_failed
        listed = job.parts if job.is_plain_pods else await self._pods_of(job)
        if listed is None:
            return []
        if self.only:
            listed = [pod for pod in listed if pod["metadata"]["uid"] in self.only]
        if is_late:  # the job may be in its next attempt
            began = format_time(self.capture.reading.began or 0)
            listed = [pod for pod in listed if pod["metadata"]["creationTimestamp"] <= began]
        pods = reading.by_rank(self.workload, [*map(PodRun.of, listed)])
        self.capture.reading = replace(self.capture.reading, pods=pods, list_failed=False)
        if is_late:
            self.settled()
        speaking = {pod["metadata"]["uid"] for pod in job.speaking(listed)}
        in_order = sorted(pods, key=lambda pod: pod.uid not in speaking)
        return reading.sources(self.workload, in_order, succeeded=self.succeeded)

    async def _pods_of(self, job: Job) -> list[Json] | None:
        for seconds in LIST_TRIES:
            try:
                async with self.limits.others, asyncio.timeout(seconds):
                    return await job_pods.pods_of(self.cluster.client, job, self.cluster.jobs)
            except (KubeError, TimeoutError) as error:
                self._report("pods", error)
                if isinstance(error, ApiError) and error.code in (401, 403):
                    self.capture.reading = replace(self.capture.reading, list_failed=False)
                    return None
        self.capture.reading = replace(self.capture.reading, list_failed=True)
        return None

    async def _keep(self, source: LogSource, is_first: bool) -> Json | None:
        """A first look comes before following, which has a limit and may last."""
        most = bundles.FIRST_LOG if is_first else bundles.OTHER_LOGS
        earlier = await self._log(source, most, "previous") if source.previous else None
        latest = await self._log(source, most)
        if failed := earlier or latest:
            self._note_last_lines((source.pod, source.container), failed.lines)
        if is_first:
            self._one_less()
        if source.follow and latest:
            followed = await self._log(source, most, "follow") or latest
            latest = max(followed, latest, key=lambda tail: tail.lines[-1:])  # by their times
        if not (found := bundles.joined(earlier, latest, most)):
            return None
        kept: Json = {"namespace": self.workload.namespace, "workload": self.capture.uid}
        kept |= source.model_dump(include={"pod", "container", "rank"}, exclude_none=True)
        message = self.capture.reading.message_of(source.pod, source.container)
        kept |= {"message": message} if message and self.workload.is_copy else {}
        kept |= {"early": True} if self.only else {}
        return kept | {
            "attempt": self.capture.number,
            "truncated": found.truncated,
            "data": bundles.packed(found.lines),
        }

    def _note_last_lines(self, which: tuple[str, str], lines: Sequence[bytes]) -> None:
        if not self.succeeded:
            known, last = self.capture.reading, bundles.last_lines(lines, self.settings.last_lines)
            self.capture.reading = replace(known, last_lines={**known.last_lines, which: last})
            if known.is_settled:
                self.settled()

    async def _log(self, source: LogSource, most: Size, flag: str = "") -> Tail | None:
        """None if it cannot be read, or its pod is another by now. Following may break off."""
        key = join_key(self.workload.namespace, source.pod)
        options = {"container": source.container, "timestamps": "true"}
        options |= {"tailLines": str(most.lines)} | ({flag: "true"} if flag else {})
        follows, raw, size = flag == "follow", b"", 0
        try:
            async with (
                self.limits.followed if follows else self._turn,
                asyncio.timeout(self._follow_seconds if follows else LOG_SECONDS),
                self.cluster.client.open(POD.path(key) + "/log", options) as response,
            ):
                # A log is asked for by name, and the name may have passed to another job's pod.
                pod = await self.cluster.client.get(POD, key) if source.uid else None
                if dig(pod, "metadata", "uid") != source.uid:
                    return None
                async for chunk in response.content.iter_any():
                    raw, size = bundles.end_of(raw + chunk, most.bytes), size + len(chunk)
        except (KubeError, TimeoutError) as error:
            self._report(f'the log of pod "{source.pod}"', error)
            has_outlasted = follows and isinstance(error, TimeoutError)
            if _may_pass(error) and not has_outlasted and source not in self._unread:
                self._unread.append(source)
            if not (follows and raw):
                return None
        lines = bundles.lines_of(raw)
        truncated = size > most.bytes or len(lines) >= most.lines
        return Tail(lines, truncated) if lines or not raw else None

    def _report(self, what: str, error: Exception) -> None:
        """A pod that has gone, or never ran, is no trouble."""
        is_usual = isinstance(error, ApiError) and error.code in (400, 404)
        key = self.workload.key
        log.log(
            logging.DEBUG if is_usual else logging.INFO,
            'Cannot read %s of Workload "%s": %s',
            what,
            key,
            str(error) or "it took too long",
            extra=about("Workload", key, self.workload.winner),
        )


def _may_pass(error: Exception) -> bool:
    return not isinstance(error, ApiError) or error.code == 429 or error.code >= 500
