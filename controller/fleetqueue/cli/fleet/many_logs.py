"""`logs --all-pods` and `logs -l`: several logs, each line behind its pod's name."""

import asyncio
from collections.abc import Awaitable

import click

from fleetqueue.api.objects import Json
from fleetqueue.api.view import FINAL_STATES
from fleetqueue.cli.fleet import logs, printing
from fleetqueue.cli.fleet.session import Failure, Session, is_early, is_transient
from fleetqueue.kube.client import ApiError, KubeError
from fleetqueue.visibility import runs

MAX_FOLLOWED = 64
LOOK_SECONDS = 2


async def show(
    session: Session, found: list[Json], options: dict[str, str], *, all_pods: bool, follow: bool
) -> None:
    """A log that cannot be read is named, and makes the command fail after the others."""
    streams = sum(run["spec"]["pods"] if all_pods else 1 for run in found)
    if follow and streams > MAX_FOLLOWED:
        raise Failure(
            f"That would follow {streams} logs, and the limit is {MAX_FOLLOWED}; "
            "choose fewer, or leave out -f"
        )
    printer = _Printer(session, options)
    if follow:
        each = printer.follow_all if all_pods else printer.follow
        await asyncio.gather(*(printer.reporting(run, each(run)) for run in found))
    else:
        for run in found:
            await printer.reporting(run, printer.show(run, all_pods=all_pods))
    if printer.has_failed:
        raise click.exceptions.Exit(1)


class _Printer:
    def __init__(self, session: Session, options: dict[str, str]) -> None:
        self._session, self._options = session, options
        self.has_failed = False

    async def reporting(self, run: Json, work: Awaitable[None]) -> None:
        try:
            await work
        except (ApiError, Failure) as error:
            self.has_failed |= not (isinstance(error, ApiError) and is_early(error))
            printing.note(f"{runs.job_name(run)}: {error}")

    async def show(self, run: Json, *, all_pods: bool) -> None:
        chosen = [{"pod": pod["name"]} for pod in await self._pods(run)] if all_pods else [{}]
        for pod in chosen:
            reader = logs.Reader(self._session, run, self._options | pod, prefixed=True)
            await self.reporting(run, reader.read())

    async def follow(self, run: Json, **more: str) -> None:
        await logs.follow_run(self._session, run, self._options | more, prefixed=True)

    async def follow_all(self, run: Json) -> None:
        """Pods come later than one another, are replaced, and come anew with each attempt."""
        followed: set[tuple[int, str]] = set()
        async with asyncio.TaskGroup() as group:
            while await self._look(run, followed, group):  # noqa: ASYNC110  pods have no watch here
                await asyncio.sleep(LOOK_SECONDS)

    async def _look(
        self, run: Json, followed: set[tuple[int, str]], group: asyncio.TaskGroup
    ) -> bool:
        """False once no more pods will come."""
        try:
            if (now := await self._session.refreshed(run)) is None:
                return False
            pods = await self._pods(now, follow="true")
        except KubeError as error:
            if not (is_transient(error) or is_early(error)):
                self.has_failed |= not followed
                printing.note(f"{runs.job_name(run)}: {error}")
            return is_transient(error) or is_early(error)
        for number, name in ((pod["attempt"], pod["name"]) for pod in pods):
            if (number, name) not in followed:
                followed.add((number, name))
                chosen = {"pod": name} | ({"attempt": str(number)} if number else {})
                group.create_task(self.reporting(run, self.follow(now, **chosen)))
        return now["status"]["state"] not in FINAL_STATES and "attempt" not in self._options

    async def _pods(self, run: Json, **more: str) -> list[Json]:
        params = {"list": "true", **more}
        params |= {key: value for key, value in self._options.items() if key == "attempt"}
        listed = await self._session.client.request("GET", logs.path_of(run), params)
        pods: list[Json] = listed["items"]
        return pods
