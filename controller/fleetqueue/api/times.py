"""Timestamps and durations, as seconds. A duration is as in Go, and may also have days."""

import re
from datetime import UTC, datetime

_MICRO = dict.fromkeys(("us", "\N{MICRO SIGN}s", "\N{GREEK SMALL LETTER MU}s"), 1e-6)
_UNITS = {"ns": 1e-9, **_MICRO, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400}
# More digits than Go allows could add up to infinity.
_TERM = re.compile(rf"([0-9]{{1,19}}(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_UNITS)})")


def parse_duration(text: object) -> float:
    if text in ("0", 0) and text is not False:
        return 0.0
    if not isinstance(text, str) or not text or _TERM.sub("", text):
        raise ValueError(f"{text!r} is not a duration; write it like 30s, 15m, 1h30m or 7d")
    return sum(float(number) * _UNITS[unit] for number, unit in _TERM.findall(text))


def parse_time(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def format_time(seconds: float, *, micro: bool = False) -> str:
    text = datetime.fromtimestamp(seconds, UTC).isoformat(
        "T", "microseconds" if micro else "seconds"
    )
    return text.replace("+00:00", "Z")
