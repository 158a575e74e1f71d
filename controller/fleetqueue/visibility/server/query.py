"""Reading a request's parameters."""

from aiohttp import web

from fleetqueue.api import selectors
from fleetqueue.visibility.server.replies import StatusError
from fleetqueue.visibility.watch_cache.cache import WatchCache
from fleetqueue.visibility.watch_cache.events import Filter, Item


def flag(request: web.Request, name: str) -> bool:
    # As the API server reads it, which has authorised the request by its own reading.
    return request.query.get(name, "0").lower() not in ("0", "false")


def number(request: web.Request, name: str) -> int | None:
    text = request.query.get(name, "")
    if text and not (text.isascii() and text.isdecimal() and len(text) < 19):
        raise StatusError(400, f"{name}: {text[:40]!r} is not a whole number from 0 up")
    return int(text) if text else None


def tail_lines(request: web.Request) -> int | None:
    lines = number(request, "tailLines")
    return number(request, "tail") if lines is None else lines


def sole_name(request: web.Request) -> str:
    """Return the one name that a list selects, if any. The right to read that name is enough."""
    field, _, value = request.query.get("fieldSelector", "").partition("=")
    return value.removeprefix("=") if field == "metadata.name" and "," not in value else ""


def selection(request: web.Request, cache: WatchCache) -> Filter:
    try:
        labels = selectors.parse_labels(request.query.get("labelSelector", ""))
        fields = selectors.parse_fields(request.query.get("fieldSelector", ""), cache.fields)
    except ValueError as error:
        raise StatusError(400, str(error)) from None
    namespace = request.match_info.get("namespace")
    by_label, by_field = bool(labels.match_expressions), bool(fields.match_expressions)

    def selects(item: Item) -> bool:
        return (
            (not namespace or item.fields["metadata.namespace"] == namespace)
            and (not by_field or fields.matches(item.fields))
            and (not by_label or labels.matches(item.labels))
        )

    return selects
