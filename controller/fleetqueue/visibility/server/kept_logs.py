"""`runs/NAME/log` for an attempt whose pods have gone."""

import asyncio
from typing import NamedTuple

from aiohttp import web

from fleetqueue.api import view
from fleetqueue.api.objects import Json, dig
from fleetqueue.api.times import format_time, parse_time
from fleetqueue.clusters import kept_logs
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.workers import Workers
from fleetqueue.kube.client import ApiError, KubeError
from fleetqueue.lifecycle.attempts import bundles
from fleetqueue.visibility import pods
from fleetqueue.visibility.server import query
from fleetqueue.visibility.server.replies import StatusError, reply

WORKER_SECONDS = 5
_STAMP = len("2000-01-01T00:00:00")


class Kept(NamedTuple):
    logs: list[Json]
    absence: StatusError
    """What to say if there are none."""


async def find(
    local: LocalCluster, fleet: Workers, namespace: str, uid: str, attempt: Json
) -> Kept:
    """The logs of an attempt of the Workload with this UID, for one who may read `namespace`."""
    try:
        here = await kept_logs.find(local.client, namespace, uid, attempt["number"])
    except ApiError as error:
        if error.code not in (403, 404):
            raise
        here = []  # the operator says in its own log why it keeps none
    there, trouble = await _on_worker(fleet, namespace, attempt)
    failed = dig(attempt, "failure", "pod")
    logs = sorted(bundles.merged([*here, *there]), key=lambda log: log["pod"] != failed)
    if "startedAt" not in attempt:
        return Kept(logs, StatusError(410, f"No pod was started in attempt {attempt['number']}"))
    gone = f"The pods of attempt {attempt['number']} are gone, and no log of theirs is kept"
    return Kept(logs, StatusError(410, f"{gone}{_why_none(local, attempt, trouble)}"))


async def _on_worker(fleet: Workers, namespace: str, attempt: Json) -> tuple[list[Json], str]:
    """What it kept as it stopped pods, or why that is unknown."""
    if "copyUid" not in attempt:
        return [], ""
    if (worker := fleet.by_name.get(attempt["cluster"])) is None:
        return [], "it has left the fleet"
    try:
        async with asyncio.timeout(WORKER_SECONDS):
            return await kept_logs.find(worker.client, namespace, attempt["copyUid"]), ""
    except (KubeError, TimeoutError) as error:
        if isinstance(error, ApiError) and error.code == 403:
            return [], "the manager may not list LogBundles there; run `fleetqueue join` again"
        if isinstance(error, ApiError) and error.code == 404:
            return [], ""
        return [], "it cannot be reached; ask again when it is back"


def _why_none(local: LocalCluster, attempt: Json, trouble: str) -> str:
    now, keep_for = local.clock.now(), local.configuration.fleetqueue.logs.keep_for
    if "endedAt" in attempt and now >= parse_time(attempt["endedAt"]) + keep_for:
        return f": fleetqueue.logs.keepFor is {keep_for / 3600:g} hours"
    if trouble:
        return f' on the manager. Worker "{attempt["cluster"]}" may have one, but {trouble}'
    cause = "their node could not be reached or the operator was down"
    if "cluster" in attempt and "copyUid" not in attempt:
        cause = (
            f'worker "{attempt["cluster"]}" keeps no logs itself, and the manager was down or '
            "could not reach them"
        )
    return (
        f". Nobody could read it before they went, as {cause}; or it has made room for others "
        "under the size limits of fleetqueue.logs"
    )


def answer(request: web.Request, kept: list[Json], attempt: Json) -> web.Response:
    if query.flag(request, "list"):
        return reply({"items": [{"name": pod} for pod in dict.fromkeys(k["pod"] for k in kept)]})
    log = _choose(request, kept, attempt["number"])
    lines = bundles.unpacked(log)
    if since := request.query.get("sinceTime"):
        lines = [line for line in lines if line[:_STAMP] >= _second(since)]
    tail = query.tail_lines(request)
    is_whole = not log.get("truncated") or since or (tail is not None and tail <= len(lines))
    lines = lines[0 if tail is None else max(len(lines) - tail, 0) :]
    if not query.flag(request, "timestamps"):
        lines = [line.partition(b" ")[2] for line in lines]
    headers = {
        "Content-Type": "text/plain",
        view.CLUSTER_HEADER: attempt.get("cluster", ""),
        view.POD_HEADER: log["pod"],
        view.POD_COUNT_HEADER: str(len({each["pod"] for each in kept})),
        view.KEPT_HEADER: "true",
    }
    headers |= {} if is_whole else {view.TRUNCATED_HEADER: "true"}
    return web.Response(body=b"".join(lines), headers=headers)


def _second(text: str) -> bytes:
    try:
        return format_time(parse_time(text))[:_STAMP].encode()
    except (ValueError, OverflowError):
        raise StatusError(400, f"sinceTime: {text[:40]!r} is not an RFC 3339 time") from None


def _choose(request: web.Request, kept: list[Json], number: int) -> Json:
    wanted = {key: request.query.get(key) or None for key in ("pod", "container")}
    for field, value in ({"rank": query.number(request, "rank")} | wanted).items():
        if value is None:
            continue
        if not (matching := [log for log in kept if log.get(field) == value]):
            known = pods.some_of(dict.fromkeys(log[field] for log in kept if field in log))
            missing = f'Of attempt {number}, no log of {field} "{value}" is kept'
            raise StatusError(404, f"{missing}; those of {known} are" if known else missing)
        kept = matching
    return kept[0]
