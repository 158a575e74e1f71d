"""Durations and timestamps."""

import pytest

from fleetqueue.api import times

SECONDS = {
    "0": 0,
    0: 0,
    "30s": 30,
    "15m": 900,
    "1h30m5s": 5405,
    "1.5h": 5400,
    "7d": 604800,
    "1d12h": 129600,
    ".5s": 0.5,
    "250ms": 0.25,
    "1m1ms": 60.001,
    "2us": 2e-6,
    "2\N{MICRO SIGN}s": 2e-6,
    "2\N{GREEK SMALL LETTER MU}s": 2e-6,
}


@pytest.mark.parametrize("text, want", SECONDS.items())
def test_a_go_duration_is_read(text, want):
    assert times.parse_duration(text) == pytest.approx(want)


@pytest.mark.parametrize("text", ["", "30", 30, False, None, "1w", "5M", "1h 30m", "-1s", "s", [1]])
def test_anything_else_is_refused_with_an_example(text):
    with pytest.raises(ValueError, match="is not a duration; write it like"):
        times.parse_duration(text)


def test_a_time_is_read_in_any_zone_and_written_in_utc():
    moment = times.parse_time("2030-01-01T02:00:00.75+02:00")
    assert times.format_time(moment) == "2030-01-01T00:00:00Z"
    assert times.format_time(moment, micro=True) == "2030-01-01T00:00:00.750000Z"
