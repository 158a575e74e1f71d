"""Label and field selectors, in the syntax of kubectl's -l and --field-selector."""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache

from fleetqueue.api.models.common import LabelSelector, Requirement

_KEY = r"[A-Za-z0-9](?:[-\w./]*[A-Za-z0-9])?"
_VALUE = r"(?:[A-Za-z0-9](?:[-\w.]*[A-Za-z0-9])?)?"
_PRESENCE = re.compile(rf"(!?)\s*({_KEY})", re.ASCII)
_EQUALITY = re.compile(rf"({_KEY})\s*(==?|!=)\s*({_VALUE})", re.ASCII)
_MEMBERSHIP = re.compile(rf"({_KEY})\s+(in|notin)\s*\(([^()]*)\)", re.ASCII)
_FIELD = re.compile(r"([\w.]+)\s*(==?|!=)([^=]*)", re.ASCII)
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^()]*\))")
MAX_LENGTH = 4096


def parse_labels(text: str) -> LabelSelector:
    """Raises ValueError. An empty selector selects everything."""
    return _all_of([_label_test(*term) for term in _terms(text)])


def selects(selector: str, labels: Mapping[str, str]) -> bool:
    """For a selector that is used again and again. One that cannot be parsed selects nothing."""
    try:
        return _parsed(selector).matches(labels)
    except ValueError:
        return False


_parsed = lru_cache(maxsize=1024)(parse_labels)


def parse_fields(text: str, known: Collection[str]) -> LabelSelector:
    """A selector to match against a mapping of the `known` fields. Raises ValueError."""
    tests = []
    for term, _ in _terms(text):
        match = _FIELD.fullmatch(term)
        if not match:
            raise ValueError(f"{term!r} is not a field test; write field=value or field!=value")
        if match[1] not in known:
            raise ValueError(f"{match[1]!r} cannot be selected on; use {', '.join(known)}")
        tests.append(_among(match[1], match[2] != "!=", [match[3].strip()]))
    return _all_of(tests)


def _terms(text: str) -> Iterator[tuple[str, int]]:
    """Yield each term with its position in the text, counted from 1."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"the selector is longer than {MAX_LENGTH} characters; shorten it")
    position = 1
    for term in _COMMA_OUTSIDE_BRACKETS.split(text) if text.strip() else ():
        yield term.strip(), position + len(term) - len(term.lstrip())
        position += len(term) + 1


def _label_test(term: str, position: int) -> Requirement:
    if match := _PRESENCE.fullmatch(term):
        return Requirement(key=match[2], operator="DoesNotExist" if match[1] else "Exists")
    if match := _EQUALITY.fullmatch(term):
        return _among(match[1], match[2] != "!=", [match[3]])
    if match := _MEMBERSHIP.fullmatch(term):
        values = [value.strip() for value in match[3].split(",")]
        if all(re.fullmatch(_VALUE, value, re.ASCII) for value in values):
            return _among(match[1], match[2] == "in", values)
    raise ValueError(
        f"at character {position}: {term!r} is not a label test; "
        "write key=value, key!=value, key in (a,b), key or !key"
    )


def _among(key: str, wanted: bool, values: list[str]) -> Requirement:
    return Requirement(key=key, operator="In" if wanted else "NotIn", values=values)


def _all_of(tests: list[Requirement]) -> LabelSelector:
    return LabelSelector.model_validate({"matchExpressions": tests})
