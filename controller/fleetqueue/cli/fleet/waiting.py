"""`--wait`: follows submitted jobs to their end."""

import asyncio
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress

from fleetqueue.api import names
from fleetqueue.api.conditions import EVICTED, FINISHED
from fleetqueue.api.objects import dig, key_of, labels_of, namespace_of
from fleetqueue.api.resources import WORKLOAD
from fleetqueue.api.view import FINAL_STATES, RUN
from fleetqueue.cli.fleet import attempts, kinds, printing, why
from fleetqueue.cli.fleet.session import RETRY_SECONDS, Failure, Session
from fleetqueue.integrations.job import Job, Outcome
from fleetqueue.kube.client import ApiError, KubeError
from fleetqueue.workload.model import Workload

FOLLOWED_AT_ONCE = 20  # of an array, because each job takes three watches
MAX_NAMED = 5
LAST_LOOK_SECONDS = 5


class TimedOut(Failure):
    exit_code = 124  # as timeout(1)


def title(job: Job) -> str:
    return f"{job.kind.resource.kind.lower()}/{job.obj['metadata']['name']}"


def check_can_wait(jobs: Sequence[Job]) -> None:
    for job in (job for job in jobs if kinds.is_serving(job.obj)):
        raise Failure(f"--wait: a {job.obj['kind']} never finishes; use `kubectl rollout status`")


async def wait(session: Session, jobs: Sequence[Job], seconds: float | None = None) -> None:
    turns = asyncio.Semaphore(FOLLOWED_AT_ONCE)
    ended: dict[str, str | None] = {}

    async def follow(job: Job) -> None:
        # Any other job may have a time to live, and be gone before its turn.
        in_array = names.ARRAY_LABEL in labels_of(job.obj)
        turn: AbstractAsyncContextManager[None] = turns if in_array else nullcontext()
        async with turn:
            narrator = asyncio.create_task(_narrate(session, job))
            try:
                ended[title(job)] = await _end_of(session, job)
            finally:
                narrator.cancel()
            if ended[title(job)] and sum(map(bool, ended.values())) <= MAX_NAMED:
                await attempts.tell_failure(session, await _present_workload(session, job))

    with suppress(TimeoutError):
        await asyncio.wait_for(asyncio.gather(*map(follow, jobs)), seconds)
    with suppress(TimeoutError, KubeError):
        await asyncio.wait_for(_add_unfollowed(session, jobs, ended), LAST_LOOK_SECONDS)
    failures = [cause for job in jobs if (cause := ended.get(title(job)))]
    if left := [title(job) for job in jobs if title(job) not in ended]:
        late = f"--timeout: gave up waiting for {_some(left, ', ')}; nothing was stopped"
        raise Failure(f"{_some(failures, '; ')}; {late}") if failures else TimedOut(late)
    if failures:
        raise Failure(_some(failures, "; "))


async def _add_unfollowed(
    session: Session, jobs: Sequence[Job], ended: dict[str, str | None]
) -> None:
    """Some of an array's jobs may have ended before their turn to be followed."""
    left = {job.uid: job for job in jobs if title(job) not in ended}
    if left and (array := labels_of(jobs[0].obj).get(names.ARRAY_LABEL)):
        resource, namespace = jobs[0].kind.resource, namespace_of(jobs[0].obj)
        selector = f"{names.ARRAY_LABEL}={array}"
        for obj in await session.items(resource, namespace, labelSelector=selector):
            if (job := left.get(obj["metadata"]["uid"])) and (end := Job.of(job.kind, obj).outcome):
                ended[title(job)] = _failure(job, end)


def _some(texts: Sequence[str], separator: str) -> str:
    more = [f"and {len(texts) - MAX_NAMED} more"] if len(texts) > MAX_NAMED else []
    return separator.join([*texts[:MAX_NAMED], *more])


async def _end_of(session: Session, job: Job) -> str | None:
    ends = [asyncio.create_task(end(session, job)) for end in (_failure_of, _end_of_workload)]
    try:
        return await next(asyncio.as_completed(ends))
    finally:
        for end in ends:
            end.cancel()


async def _end_of_workload(session: Session, job: Job) -> str | None:
    """Wait for a limit or a check to stop the job for good, or for a result that it cannot show."""
    key = job.workload_key
    while True:
        with suppress(ApiError):  # not everyone may read Workloads
            async for obj in session.states(WORKLOAD, key):
                workload = Workload(obj)
                end = workload.true_state(FINISHED)
                if end and job.kind.is_external and end.reason in ("Succeeded", "Failed"):
                    return _failure(job, Outcome(end.reason == "Succeeded", end.message))
                cause = workload.true_state(EVICTED)
                if cause and cause.reason.startswith("DeactivatedDueTo") and not workload.is_active:
                    return f"{title(job)} was stopped: {cause.message}"
                if end:
                    break
        await asyncio.sleep(RETRY_SECONDS)
        key = await _present_workload(session, job)


async def _failure_of(session: Session, job: Job) -> str | None:
    """Wait for the job to end. Its run is no use here, as that may go at once."""
    async for obj in session.states(job.kind.resource, key_of(job.obj)):
        if dig(obj, "metadata", "uid") != job.obj["metadata"]["uid"]:
            break
        if outcome := Job.of(job.kind, obj).outcome:
            return _failure(job, outcome)
    return f"{title(job)} was deleted before it finished"


def _failure(job: Job, outcome: Outcome) -> str | None:
    if not outcome.succeeded:
        return f"{title(job)} failed: {outcome.message}"
    printing.note(f"{job.obj['metadata']['name']}: Succeeded")
    return None


async def _narrate(session: Session, job: Job) -> None:
    said, key = "", job.workload_key
    with suppress(KubeError, Failure):  # the result does not depend on the view
        while True:
            async for run in session.states(RUN, key):
                if run["status"]["state"] not in FINAL_STATES and said != why.progress(run):
                    printing.note(said := why.progress(run))
                if run["status"]["state"] in FINAL_STATES:
                    break
            await asyncio.sleep(0.25)  # it has no Workload yet, or has got another
            key = await _present_workload(session, job)


async def _present_workload(session: Session, job: Job) -> str:
    """An elastic job gets a new one each time that it grows."""
    name = f"spec.job.name={job.obj['metadata']['name']}"
    with suppress(KubeError, Failure):
        for run in await session.items(RUN, namespace_of(job.obj), fieldSelector=name):
            if run["spec"]["job"]["uid"] == job.uid and run["status"]["state"] not in FINAL_STATES:
                return key_of(run)
    return job.workload_key
