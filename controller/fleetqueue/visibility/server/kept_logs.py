"""`runs/NAME/log` for an attempt whose pods have gone."""

from aiohttp import web

from fleetqueue.api import view
from fleetqueue.api.objects import Json
from fleetqueue.api.times import format_time, parse_time
from fleetqueue.clusters import kept_logs
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.kube.client import ApiError
from fleetqueue.lifecycle.attempts import bundles
from fleetqueue.visibility import pods
from fleetqueue.visibility.server import query
from fleetqueue.visibility.server.replies import StatusError, reply

_STAMP = len("2000-01-01T00:00:00")


async def find(local: LocalCluster, namespace: str, uid: str, attempt: Json) -> list[Json]:
    """The logs of an attempt of the Workload with this UID, for one who may read `namespace`."""
    try:
        return await kept_logs.find(local.client, namespace, uid, attempt["number"])
    except ApiError as error:
        if error.code not in (403, 404):
            raise
        return []  # the operator says in its own log why it keeps none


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


def absent(attempt: Json) -> StatusError:
    if "startedAt" not in attempt:
        return StatusError(410, f"No pod was started in attempt {attempt['number']}")
    return StatusError(
        410,
        f"The pods of attempt {attempt['number']} are gone, and no log of theirs is kept: it could "
        "not be read in time, or is past the limits of fleetqueue.logs. See `fleetqueue why`",
    )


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
