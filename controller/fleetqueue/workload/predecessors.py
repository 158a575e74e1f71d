"""The jobs that must succeed before a job is queued, as its annotation names them."""

import re
from collections.abc import Iterable, Mapping

from fleetqueue.api import names

MAX_PREDECESSORS = 1000
MAX_NAMED = 3
_PLACE = f"metadata.annotations[{names.AFTER_ANNOTATION}]"
_REFERENCE = re.compile(r"([a-z0-9]+/)?[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")


def listed(annotations: Mapping[str, str], key: str = names.AFTER_ANNOTATION) -> list[str]:
    """Each is NAME, or KIND/NAME with the kind in lower case."""
    return list(dict.fromkeys(annotations.get(key, "").replace(",", " ").split()))


def awaited(annotations: Mapping[str, str]) -> list[str]:
    """Those that a Workload has not yet seen succeed."""
    done = set(listed(annotations, names.SUCCEEDED_ANNOTATION))
    return [reference for reference in listed(annotations) if reference not in done]


def recorded(annotations: Mapping[str, str], succeeded: Iterable[str]) -> dict[str, str]:
    done = {*listed(annotations, names.SUCCEEDED_ANNOTATION), *succeeded}
    return {names.SUCCEEDED_ANNOTATION: ",".join(r for r in listed(annotations) if r in done)}


def with_more(annotations: Mapping[str, str], more: list[str]) -> dict[str, str]:
    both = dict.fromkeys([*listed(annotations), *more]) if more else {}
    return {names.AFTER_ANNOTATION: ",".join(both)} if both else {}


def split(reference: str) -> tuple[str, str]:
    """The kind, or "" for any, and the name."""
    kind, _, name = reference.rpartition("/")
    return kind, name


def in_words(references: list[str]) -> str:
    named = ", ".join(f'"{reference}"' for reference in references[:MAX_NAMED])
    more = len(references) - MAX_NAMED
    return f"{named} and {more} more" if more > 0 else named


def fault(annotations: Mapping[str, str]) -> str | None:
    if len(references := listed(annotations)) > MAX_PREDECESSORS:
        return (
            f"{_PLACE}: names over {MAX_PREDECESSORS} jobs; let other jobs wait for parts of them"
        )
    for reference in references:
        if not _REFERENCE.fullmatch(reference):
            return (
                f"{_PLACE}: {reference[:80]!r} cannot name a job; write NAME or jobset/NAME in "
                "lower case, with commas between them"
            )
    return None
