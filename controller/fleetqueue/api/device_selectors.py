"""Evaluates the CEL expressions with which DRA selects devices."""

import operator
import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from fleetqueue.api import quantity
from fleetqueue.api.objects import Json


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
    return isinstance(program, str) or program.eval(data={"device": device}).value() is not False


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


def _amount(text: str) -> float:
    return quantity.ratio(quantity.parse(text), 1)


def _version(text: str) -> str:
    """Spelled so that semantic versions sort as text. A release follows its pre-releases."""
    release, dash, pre_release = text.partition("+")[0].partition("-")
    return re.sub(r"\d+", lambda number: number[0].zfill(20), release + (dash or "~") + pre_release)
