"""GPU-seconds in each period of a time, from the moments at which the GPUs in use changed.

An attempt is two changes: its GPUs come at its start, and go at its end, or at NEVER while it runs.
Changes add up to zero, so the GPUs in use at any moment are minus the sum of all later ones. Of a
period, only two sums are needed: its changes, and each change times its moment. The database keeps
both for every day, so a month reads 30 days' sums and the single changes of two days.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

HOUR, DAY = 3600, 86400
NEVER = 100_000 * DAY
LATER = -1
"""The number of the period that holds everything after the last."""


class Sums(NamedTuple):
    gpus: float = 0
    gpu_seconds: float = 0
    """Each change times its seconds after `Periods.since`."""


class Periods(NamedTuple):
    """From `since` to `until`, cut at each multiple of `step` since 1970. 0 makes one period."""

    since: int
    until: int
    step: int = 0

    @property
    def numbers(self) -> range:
        if not self.step:
            return range(1)
        return range(self.since // self.step, -(-self.until // self.step))

    def bounds(self, number: int) -> tuple[int, int]:
        if not self.step:
            return self.since, self.until
        return max(number * self.step, self.since), min((number + 1) * self.step, self.until)

    def cut_days(self) -> list[tuple[int, int]]:
        """The spans of whole days whose sums are of no use, because a period ends within them."""
        first, last = (time - time % DAY for time in (self.since, self.until))
        if self.step % DAY or first == last:
            return [(first, last + DAY)]
        return [(day, day + DAY) for day in (first, last) if day not in (self.since, self.until)]

    def gpu_seconds(self, changes: Mapping[int, Sums]) -> Iterator[tuple[int, float]]:
        """By the period's number, from the last to the first."""
        in_use = -changes.get(LATER, Sums()).gpus
        for number in reversed(self.numbers):
            (start, end), sums = self.bounds(number), changes.get(number, Sums())
            # As if those in use at its end had been so throughout, less the time before they came.
            before = sums.gpu_seconds - sums.gpus * (start - self.since)
            yield number, in_use * (end - start) - before
            in_use -= sums.gpus
