"""Evaluates the CEL expressions with which DRA selects devices."""

import operator
import re
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from typing import Any

from fleetqueue.api import quantity
from fleetqueue.api.objects import Json

MAX_STEPS = 50_000
# Each of these can multiply the size of a value, or the work. A comment may precede the bracket.
_MULTIPLIER = re.compile(
    r"\b(?:bind|all|exists|exists_one|map|filter|optMap|optFlatMap|replace|join|format)\s*[(/]"
)


def subject(device: Json, driver: str) -> Json:
    """A device of a ResourceSlice, as an expression sees it."""
    seen: Json = {"driver": driver, "attributes": {}, "capacity": {}}
    seen["allowMultipleAllocations"] = bool(device.get("allowMultipleAllocations"))
    for part, read in (("attributes", _attribute), ("capacity", lambda c: _amount(c["value"]))):
        for name, value in (device.get(part) or {}).items():
            domain, _, short = name.rpartition("/")
            seen[part].setdefault(domain or driver, {})[short] = read(value)
    return seen


def may_select(expression: str, device: Json) -> bool:
    """True also if the expression cannot be evaluated, so that no job is charged too little."""
    program = _compile(expression)
    try:
        return (
            isinstance(program, str) or program.eval(data={"device": device}).value() is not False
        )
    except RuntimeError:  # such as too many iterations
        return True


def are_cheap(expressions: Iterable[str]) -> bool:
    """Judged by their text, since an evaluation cannot be stopped and its memory has no limit."""
    steps = 0
    for text in expressions:
        factors = len(_MULTIPLIER.findall(text)) + 1
        # At worst the factors share the text evenly, at two characters for each operand.
        steps += (len(text) // (2 * factors)) ** factors + 10 * len(text)
    return steps <= MAX_STEPS


def validated(expression: str) -> str:
    if isinstance(fault := _compile(expression), str):
        raise ValueError(f"is not a CEL expression about `device` ({fault}); correct it")
    return expression


@lru_cache(maxsize=1024)
def _compile(expression: str) -> Any:
    """The program, or why there is none."""
    try:
        return _environment().compile(expression)
    except RuntimeError as error:
        return str(error).splitlines()[0]


@cache
def _environment() -> Any:
    # Most operators never evaluate a selector, and are spared the memory.
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings

    def function(name: str, arity: int, body: Callable[..., Any], *, method: bool) -> Any:
        anything = cel.Type.DYN
        overload = cel.Overload(name, anything, [anything] * arity, is_member=method, impl=body)
        return cel.FunctionDecl(name, [overload])

    functions = [
        function("quantity", 1, _amount, method=False),
        function("semver", 1, _version, method=False),
        function("compareTo", 2, lambda a, b: (a > b) - (a < b), method=True),
        function("isGreaterThan", 2, operator.gt, method=True),
        function("isLessThan", 2, operator.lt, method=True),
    ]
    standard = ext_bindings.ExtBindings(), ext_optional.ExtOptional(), ext_strings.ExtStrings()
    extensions = [*standard, cel.CelExtension("kubernetes", functions=functions)]
    return cel.NewEnv(variables={"device": cel.Type.DYN}, extensions=extensions)


def _attribute(value: Json) -> Any:
    return _version(value["version"]) if "version" in value else next(iter(value.values()), None)


def _amount(text: str) -> str:
    """Spelled so that quantities sort as text. A float would round them."""
    return f"{int(quantity.parse(text) * 10**9) + 10**30:032d}"


def _version(text: str) -> str:
    """Spelled so that semantic versions sort as text. A release follows its pre-releases."""
    release, dash, pre_release = text.partition("+")[0].partition("-")
    return re.sub(r"\d+", lambda number: number[0].zfill(20), release + (dash or "~") + pre_release)
