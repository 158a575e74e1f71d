"""`logs`: one pod's log or, when following, that of each pod that takes its place."""

import asyncio
import re
import sys
import time
from collections.abc import AsyncIterator

import aiohttp
import click

from fleetqueue.api import view
from fleetqueue.api.objects import Json, key_of
from fleetqueue.api.view import FINAL_STATES, HISTORY, RUN, RunState
from fleetqueue.cli.fleet import printing, why
from fleetqueue.cli.fleet.session import (
    RETRY_SECONDS,
    Failure,
    NoRun,
    Session,
    is_early,
    is_transient,
)
from fleetqueue.kube import backoff
from fleetqueue.kube.client import ApiError, KubeError
from fleetqueue.visibility import runs
from fleetqueue.visibility.columns import printable

QUIET_FAILURES = 4  # any pod takes a moment to start
STEADY_SECONDS = 1.0
_WITHOUT_PODS = (RunState.PENDING, RunState.HELD, RunState.PLACING)
_STAMP = re.compile(rb"\d{4}-\d\d-\d\dT\S+")
# Colours, tabs and a progress bar's return to the margin are harmless.
_HARMLESS = re.compile(r"(\x1b\[[0-9;]*m|[\t\r\n])")


class Reader:
    """Remembers how far it has printed each pod's log, so that it can be opened again."""

    def __init__(
        self, session: Session, run: Json, options: dict[str, str], *, prefixed: bool = False
    ) -> None:
        self._prefixed = prefixed
        self._client = session.client
        self.run = run
        self._options = options | {"timestamps": "true"}
        self._source = ("", "")
        self._printed_until: dict[tuple[str, str], bytes] = {}
        self.openings = 0
        self.is_kept = False
        """True if its attempt has ended, so that no more will come."""

    @property
    def has_opened(self) -> bool:
        return any(self._source)

    async def read(self) -> None:
        options = dict(self._options)
        if until := self._printed_until.get(self._source):
            options.pop("tailLines", None)
            options["sinceTime"] = f"{until[:19].decode()}Z"
        async with self._client.open(path_of(self.run), options) as response:
            self.openings += 1
            headers = response.headers
            self.is_kept = view.KEPT_HEADER in headers
            source = headers.get(view.CLUSTER_HEADER, ""), headers.get(view.POD_HEADER, "")
            if moved := source != self._source:
                self._announce(source, int(headers.get(view.POD_COUNT_HEADER, 1)))
            if moved and view.TRUNCATED_HEADER in headers:
                printing.note(f"Pod {source[1]} has gone, and only the end of its log is kept")
            if not (moved and until):
                return await self._print(response)
        return await self.read()  # the time that we asked from was another pod's

    def _announce(self, source: tuple[str, str], pods: int) -> None:
        cluster, pod = source
        where = f"pod {pod} on {cluster}" if cluster else f"pod {pod}"
        if self.has_opened:
            self._options.pop("tailLines", None)
            printing.note(f"Continuing with {where}")
        elif pods > 1 and not (self._prefixed or self._options.keys() & {"pod", "rank"}):
            printing.note(f"Showing {where}, one of {pods}; see --rank, --pod and --all-pods")
        self._source = source

    async def _print(self, response: aiohttp.ClientResponse) -> None:
        known = self._printed_until.get(self._source, b"")
        async for line in _lines(response):
            stamp, _, text = line.partition(b" ")
            if not _STAMP.fullmatch(stamp):
                # The kubelet's own words, such as that the container has been removed.
                printing.note(line.decode(errors="replace").strip())
            elif stamp > known:
                known = b""  # stdout and stderr are not in order of time with each other
                self._printed_until[self._source] = stamp
                if self._prefixed:
                    text = b"[%s] %s\n" % (self._source[1].encode(), text.removesuffix(b"\n"))
                click.echo(for_terminal(text) if sys.stdout.isatty() else text, nl=False)


def path_of(run: Json) -> str:
    return f"{(HISTORY if HISTORY.describes(run) else RUN).path(key_of(run))}/log"


def for_terminal(line: bytes) -> str:
    parts = _HARMLESS.split(line.decode(errors="replace"))
    return "".join(part if index % 2 else printable(part) for index, part in enumerate(parts))


async def selected(session: Session, job: str | None, selector: str) -> list[Json]:
    """The runs of one job, or of all jobs with these labels."""
    if job:
        found = await session.find_all(job)
    else:
        found = await session.items(RUN, session.namespace, labelSelector=selector)
    if not found:
        unmatched = f'No job in namespace "{session.namespace}" has the labels {selector}'
        raise session.no_such(job) if job else NoRun(unmatched)
    return sorted(found, key=key_of)


async def show(session: Session, job: str, options: dict[str, str]) -> None:
    run = await session.require(job, options.get("pod"))
    try:
        await Reader(session, run, options).read()
    except ApiError as error:
        if not is_early(error):
            raise
        raise Failure(f"{why.progress(run)}. {error}; use -f to wait for it") from None


async def follow(session: Session, job: str, options: dict[str, str]) -> None:
    await follow_run(session, await session.require(job, options.get("pod")), options)


async def follow_run(
    session: Session, run: Json, options: dict[str, str], *, prefixed: bool = False
) -> None:
    reader = Reader(session, run, options | {"follow": "true"}, prefixed=prefixed)
    said, failures = "", 0
    while True:
        reader.run = run = run if "attempt" in options else await _when_placed(session, run)
        over = run["status"]["state"] in FINAL_STATES
        openings, began = reader.openings, time.monotonic()
        try:
            await reader.read()
        except KubeError as error:
            if reader.has_opened and isinstance(error, ApiError) and error.code in (404, 410):
                return  # the job has gone from its worker, or altogether
            if over or not (is_transient(error) or is_early(error)):
                raise
            if reader.openings > openings and time.monotonic() > began + STEADY_SECONDS:
                said, failures = "", 0  # as when a load balancer closes a quiet log
            failures += 1
            if failures > QUIET_FAILURES and said != str(error):
                printing.note(f"{(said := str(error))}; still trying")
            await asyncio.sleep(backoff.delay(failures, 0.1, RETRY_SECONDS))
        else:
            if over or "pod" in options or reader.is_kept:
                return
            said, failures = "", 0
            await asyncio.sleep(RETRY_SECONDS / 2)  # another pod may take its place


async def _when_placed(session: Session, known: Json) -> Json:
    said = ""
    found: Json | None = known
    while found:
        async for run in session.states(RUN, key_of(found)):
            if run["status"]["state"] not in _WITHOUT_PODS:
                return run
            if said != why.progress(run):
                printing.note(said := why.progress(run))
        await asyncio.sleep(RETRY_SECONDS)  # a job's Run is replaced when it gets its Workload
        found = await session.refreshed(found)
    raise Failure(f'"{runs.job_name(known)}" was deleted')


async def _lines(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    partial = b""
    async for chunk in response.content.iter_any():
        *lines, partial = (partial + chunk).split(b"\n")
        for line in lines:
            yield line + b"\n"
    if partial:
        yield partial
