"""What each LocalQueue has used lately, for admission fair sharing. Older use counts for less."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from fleetqueue.api import quantity
from fleetqueue.api.config.queueing import AdmissionFairSharing
from fleetqueue.api.models.queues import LocalQueueSpec
from fleetqueue.api.objects import Json, dig, key_of
from fleetqueue.api.times import format_time, parse_time

# Use that has decayed to less is forgotten, so that an idle queue's status is no longer written.
NEGLIGIBLE = 1e-4
_MOST = 1e18

Amounts = Mapping[str, float]
"""By resource, in cores, bytes or devices."""


class _Entry(NamedTuple):
    consumed: Amounts
    sampled_at: float


def amounts_of(units: Iterable[tuple[str, int]]) -> Amounts:
    """From amounts in the units of quota. A resource may come several times."""
    total: dict[str, float] = defaultdict(float)
    for resource, amount in units:
        one = quantity.parse_units(resource, "1")
        total[resource] += min(quantity.ratio(amount, one), _MOST)
    return total


class UsageHistory:
    def __init__(
        self, rules: AdmissionFairSharing, local_queues: Iterable[Json], now: float
    ) -> None:
        """It goes on from the `local_queues`' stored status."""
        self._rules, self._sampled_at = rules, now
        self._entry_rate = self._rate(rules.usage_sampling_interval)
        self._entries: dict[str, _Entry] = {}
        self._penalties: dict[str, dict[str, float]] = defaultdict(dict)
        self._totals: dict[str, float] = {}
        for obj in local_queues:
            stored = dig(obj, "status", "fairSharing", "admissionFairSharingStatus")
            with suppress(TypeError, LookupError, ValueError, AttributeError):  # it has no schema
                listed = stored["consumedResources"].items()
                consumed = {
                    r: min(abs(quantity.ratio(quantity.parse(n), 1)), _MOST) for r, n in listed
                }
                self._put(key_of(obj), consumed, parse_time(stored["lastUpdate"]))

    @property
    def next_sample(self) -> float:
        return self._sampled_at + self._rules.usage_sampling_interval

    def score(self, key: str, spec: LocalQueueSpec) -> float:
        """The LocalQueue with the lowest is served first."""
        if key not in self._totals:
            consumed = self._entries[key].consumed if key in self._entries else {}
            penalties = self._penalties.get(key, {}).values()
            self._totals[key] = math.fsum([self._weighted(consumed), *penalties])
        weight = quantity.parse(spec.fair_sharing.weight) if spec.fair_sharing else 1
        return self._totals[key] / float(min(weight, _MOST)) if weight else math.inf

    def expect(self, key: str, workload: str, requests: Amounts) -> None:
        """Count a Workload that has quota but is not admitted yet; with no requests, cease to."""
        self._totals.pop(key, None)
        self._penalties[key].pop(workload, None)
        if requests:
            self._penalties[key][workload] = self._entry_rate * self._weighted(requests)
        elif not self._penalties[key]:
            del self._penalties[key]

    def admit(self, key: str, requests: Amounts) -> None:
        """It costs one interval's use at once, or one queue could take all between two samples."""
        old = self._entries.get(key, _Entry({}, self._sampled_at))
        self._put(key, _mixed(old.consumed, 1, requests, self._entry_rate), old.sampled_at)

    def sample(self, in_use: Mapping[str, Amounts], now: float) -> None:
        """`in_use` has every LocalQueue, with what its admitted Workloads hold."""
        earlier, self._entries, self._totals = self._entries, {}, {}
        for key, used in in_use.items():
            old = earlier.get(key, _Entry({}, self._sampled_at))
            rate = self._rate(max(now - old.sampled_at, 0))
            mixed = _mixed(old.consumed, 1 - rate, used, rate)
            kept = {r: n for r, n in mixed.items() if n >= NEGLIGIBLE or used.get(r)}
            self._put(key, kept if self._rules.usage_half_life_time else {}, now)
        self._sampled_at = now

    def status(self, local_queue: Json, covered: Iterable[str]) -> Json:
        """Its `status.fairSharing`, with at least the resources that its ClusterQueue covers."""
        before: Json = dig(local_queue, "status", "fairSharing")
        entry = self._entries.get(key_of(local_queue), _Entry({}, self._sampled_at))
        consumed = dict.fromkeys(covered, "0")
        shown = dig(before, "admissionFairSharingStatus", "consumedResources")
        if shown == consumed and not entry.consumed:
            return before  # an idle queue costs no write
        consumed |= {r: _formatted(amount) for r, amount in sorted(entry.consumed.items())}
        stored = {"consumedResources": consumed, "lastUpdate": format_time(entry.sampled_at)}
        return {"weightedShare": 0, "admissionFairSharingStatus": stored}

    def _put(self, key: str, consumed: Amounts, sampled_at: float) -> None:
        self._totals.pop(key, None)
        if any(consumed.values()):
            self._entries[key] = _Entry(consumed, sampled_at)

    def _rate(self, seconds: float) -> float:
        """How much of the history this much time replaces."""
        half_life = self._rules.usage_half_life_time
        return 1 - math.pow(0.5, seconds / half_life) if half_life else 0

    def _weighted(self, amounts: Amounts) -> float:
        weights = self._rules.resource_weights
        return math.fsum(weights.get(resource, 1) * amount for resource, amount in amounts.items())


def _mixed(old: Amounts, of_old: float, new: Amounts, of_new: float) -> Amounts:
    return {r: old.get(r, 0) * of_old + new.get(r, 0) * of_new for r in {*old, *new}}


def _formatted(amount: float) -> str:
    micros = round(amount * 10**6)
    return (
        f"{micros}u" if amount < 1 else f"{micros // 1000}m" if amount < 1000 else str(int(amount))
    )
