"""Kubernetes quantities, in exact arithmetic. Python's integers cannot overflow."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache

_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
_NANO = 10**9
_MAX_LENGTH = 128

# Three exponent digits keep a typing error such as 1e999999999 from exhausting memory.
_UNSIGNED = r"([0-9]+\.?[0-9]*|\.[0-9]+)(?:([KMGTPE]i|[numkMGTPE])|[eE]([+-]?[0-9]{1,3}))?"
NON_NEGATIVE_PATTERN = rf"^\+?{_UNSIGNED}$"
_QUANTITY = re.compile(rf"([+-]?){_UNSIGNED}")


def parse(value: object) -> Fraction:
    """The value of a quantity. Like Kubernetes, round finer than nano away from zero."""
    return Fraction(_nanos(str(value).strip()), _NANO)


@lru_cache(maxsize=4096)
def _nanos(text: str) -> int:
    """In integers, which are many times faster than fractions."""
    match = _QUANTITY.fullmatch(text) if len(text) <= _MAX_LENGTH else None
    if not match:
        raise ValueError(f"{text[:40]!r} is not a quantity; write it like 2, 500m or 16Gi")
    sign, digits, suffix, exponent = match.groups("")
    whole, _, decimals = digits.partition(".")
    scaled = int(whole + decimals) * _NANO << _BINARY.get(suffix, 0)
    power = (int(exponent) if exponent else _DECIMAL.get(suffix, 0)) - len(decimals)
    size: int = scaled * 10**power if power >= 0 else -(-scaled // 10**-power)
    return -size if sign == "-" else size


def to_units(resource: str, amount: Fraction) -> int:
    """Quota counts CPU in thousandths and all else in whole units, rounding up."""
    return _units(resource, *amount.as_integer_ratio())


def parse_units(resource: str, value: object) -> int:
    return _units(resource, _nanos(str(value).strip()), _NANO)


def _units(resource: str, numerator: int, denominator: int) -> int:
    return -(-numerator * (1000 if resource == "cpu" else 1) // denominator)


def ratio(part: int | Fraction, whole: int | Fraction) -> float:
    """Exact amounts can be too large for a float."""
    try:
        return float(part / whole)
    except OverflowError:
        return math.inf if (part > 0) == (whole > 0) else -math.inf


def format_units(resource: str, units: int) -> str:
    """The canonical spelling, which stock Kueue would write too."""
    if units == 0:
        return "0"
    if resource == "cpu":
        if units % 1000:
            return f"{units}m"
        units //= 1000
    elif _is_bytes(resource, units):
        for suffix, bits in reversed(_BINARY.items()):
            if units % 2**bits == 0:
                return f"{units >> bits}{suffix}"
    if units % 1000:
        return str(units)
    suffix = next(s for s in ("E", "P", "T", "G", "M", "k") if units % 10 ** _DECIMAL[s] == 0)
    return f"{units // 10 ** _DECIMAL[suffix]}{suffix}"


def format_amounts(amounts: Mapping[str, int]) -> dict[str, str]:
    return {resource: format_units(resource, units) for resource, units in amounts.items()}


def _is_bytes(resource: str, units: int) -> bool:
    """Devices' memory can have any name, but nothing else comes in whole mebibytes by chance."""
    is_standard = resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")
    return is_standard or (units % 2**20 == 0 and units % 10**6 != 0)
