"""Waiting for clusters. The limit is there to end a failing test, not to measure anything."""

import time

TIMEOUT = 45


def eventually(probe, want=..., timeout=TIMEOUT):
    """Until `probe()` equals `want` or, without one, is true. Returns its value."""
    deadline, pause = time.monotonic() + timeout, 0.1
    while True:
        got = probe()
        if bool(got) if want is ... else got == want:
            return got
        assert time.monotonic() < deadline, f"still {got!r}" + f", not {want!r}" * (want is not ...)
        time.sleep(pause)
        pause = min(pause * 1.25, 0.4)  # each look takes CPU from what is being waited for


def consistently(probe, want, seconds=1.5):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert probe() == want
        time.sleep(0.1)
