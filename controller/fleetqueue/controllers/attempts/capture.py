"""Reads the pods and logs of one attempt that is ending, before they are deleted."""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace

from fleetqueue.api.config import Logs
from fleetqueue.api.objects import Json, dig, join_key
from fleetqueue.api.resources import POD
from fleetqueue.clusters import job_pods
from fleetqueue.clusters.connection import Worker
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.controllers.attempts import pod_watch
from fleetqueue.integrations.job import Job
from fleetqueue.kube.client import ApiError, KubeError
from fleetqueue.kube.log_fields import about
from fleetqueue.lifecycle.attempts import bundles, reading
from fleetqueue.lifecycle.attempts.bundles import Size, Tail
from fleetqueue.lifecycle.attempts.reading import Reading
from fleetqueue.lifecycle.attempts.tally import LogSource
from fleetqueue.nodes.pod_runs import PodRun
from fleetqueue.workload.model import Workload

log = logging.getLogger(__name__)

# The end of an attempt does not wait for a request that has been lost.
LIST_TRIES = (3.0, 5.0, None)
LOG_SECONDS = 15.0
# A pod that is being stopped is followed to its end, for what it prints as it saves its work.
FOLLOW_SECONDS = 600.0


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
    is_done: bool = False
    """True once its logs are stored, or cannot be."""


@dataclass
class Reader:
    cluster: LocalCluster | Worker
    limits: Limits
    settings: Logs
    workload: Workload
    capture: Capture
    succeeded: bool
    settled: Callable[[], None]
    _listed: asyncio.Event = field(default_factory=asyncio.Event)

    async def read(self, job: Job | None, sources: Sequence[LogSource] | None) -> list[Json]:
        """The logs to keep. Without `sources`, the job's pods are listed."""
        try:
            if sources is None:
                sources = await self._list(job) if job else ()
            self._listed.set()
            if self.succeeded:
                self._settle()
            keeps = self.settings.keep_for > 0
            wanted = sources[: reading.MAX_LOGS if keeps else 0 if self.succeeded else 1]
            found = await asyncio.gather(*(self._keep(s, s is wanted[0]) for s in wanted))
        finally:
            self._listed.set()
            self._settle()
        return [each for each in found if each and keeps]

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
        client, namespace = self.cluster.client, self.workload.namespace
        left = {pod.uid for pod in self.capture.reading.pods or () if pod.ended is None}
        try:
            async with aclosing(
                pod_watch.changes(client, namespace, selector, int(FOLLOW_SECONDS))
            ) as changes:
                async for pod, has_gone in changes:
                    self.capture.reading = self.capture.reading.with_pod(pod)
                    if has_gone or pod.ended:
                        left.discard(pod.uid)
                    if not left:
                        return
        except KubeError as error:
            self._report("the ends of the pods", error)

    def _settle(self) -> None:
        if not self.capture.reading.is_settled:
            self.capture.reading = replace(self.capture.reading, is_settled=True)
            self.settled()

    @property
    def _turn(self) -> asyncio.Semaphore:
        return self.limits.successes if self.succeeded else self.limits.others

    async def _list(self, job: Job) -> list[LogSource]:
        listed = job.parts if job.is_plain_pods else await self._pods_of(job)
        if listed is None:
            return []
        pods = reading.by_rank(self.workload, [*map(PodRun.of, listed)])
        self.capture.reading = replace(self.capture.reading, pods=pods)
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
                    break
        return None

    async def _keep(self, source: LogSource, is_first: bool) -> Json | None:
        """A first look comes before following, which has a limit and may last."""
        most = bundles.FIRST_LOG if is_first else bundles.OTHER_LOGS
        earlier = await self._log(source, most, "previous") if source.previous else None
        latest = await self._log(source, most)
        if failed := earlier or latest:
            self._note_last_lines(source, failed.lines)
        if is_first:
            self._settle()
        if source.follow and latest:
            followed = await self._log(source, most, "follow") or latest
            latest = max(followed, latest, key=lambda tail: tail.lines[-1:])  # by their times
        if not (found := bundles.joined(earlier, latest, most)):
            return None
        kept: Json = {"namespace": self.workload.namespace, "workload": self.workload.origin_uid}
        kept |= source.model_dump(include={"pod", "container", "rank"}, exclude_none=True)
        return kept | {
            "attempt": self.capture.number,
            "truncated": found.truncated,
            "data": bundles.packed(found.lines),
        }

    def _note_last_lines(self, source: LogSource, lines: Sequence[bytes]) -> None:
        known = self.capture.reading.last_lines
        if not self.succeeded:
            last = bundles.last_lines(lines, self.settings.last_lines)
            self.capture.reading = replace(
                self.capture.reading, last_lines={**known, (source.pod, source.container): last}
            )

    async def _log(self, source: LogSource, most: Size, flag: str = "") -> Tail | None:
        """None if it cannot be read, or its pod is another by now. Following may break off."""
        key = join_key(self.workload.namespace, source.pod)
        options = {"container": source.container, "timestamps": "true"}
        options |= {"tailLines": str(most.lines)} | ({flag: "true"} if flag else {})
        follows, raw, size = flag == "follow", b"", 0
        try:
            async with (
                self.limits.followed if follows else self._turn,
                asyncio.timeout(FOLLOW_SECONDS if follows else LOG_SECONDS),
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
