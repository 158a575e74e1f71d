"""The devices of a cluster's ResourceSlices, and which of them a request could get."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

import orjson

from fleetqueue.api import device_selectors, quantity
from fleetqueue.api.objects import Json

MAX_REMEMBERED_SELECTORS = 64


class PublishedDevice(NamedTuple):
    subject: bytes
    """What selectors see, as JSON, which takes a fraction of the memory."""
    counters: Mapping[str, Fraction]
    """How much it consumes of the hardware that it is a part of."""

    @classmethod
    def of(cls, listed: Json, driver: str) -> "PublishedDevice":
        counters: dict[str, Fraction] = {}
        for consumed in listed.get("consumesCounters") or ():
            for name, counter in (consumed.get("counters") or {}).items():
                amount = max(quantity.parse(counter["value"]), Fraction())
                counters[name] = max(amount, counters.get(name, amount))
        return cls(orjson.dumps(device_selectors.subject(listed, driver)), counters)


@dataclass(frozen=True, slots=True)
class ResourceSlice:
    driver: str
    pool: str
    generation: int
    pool_size: int
    """How many slices its pool has in this generation."""
    devices: tuple[PublishedDevice, ...]
    _selected: dict[tuple[str, ...], list[PublishedDevice]] = field(
        default_factory=dict, compare=False
    )

    @classmethod
    def of(cls, obj: Json) -> "ResourceSlice":
        driver, pool = obj["spec"]["driver"], obj["spec"]["pool"]
        devices = tuple(PublishedDevice.of(d, driver) for d in obj["spec"].get("devices") or ())
        size = pool.get("resourceSliceCount", 1)
        return cls(driver, pool["name"], pool["generation"], size, devices)

    def selected_by(self, selectors: tuple[str, ...]) -> list[PublishedDevice]:
        """Remembered here, so that a change to one slice costs no evaluation of the others."""
        if selectors not in self._selected:
            if len(self._selected) >= MAX_REMEMBERED_SELECTORS:
                self._selected.clear()
            self._selected[selectors] = [
                device
                for device in self.devices
                if all(
                    device_selectors.may_select(each, orjson.loads(device.subject))
                    for each in selectors
                )
            ]
        return self._selected[selectors]


def allocatable(slices: Iterable[ResourceSlice]) -> Iterator[ResourceSlice]:
    """As for kube-scheduler, a pool counts only in its newest generation, once that is whole."""
    pools: dict[tuple[str, str], list[ResourceSlice]] = defaultdict(list)
    for each in slices:
        pools[each.driver, each.pool].append(each)
    for members in pools.values():
        generation = max(each.generation for each in members)
        newest = [each for each in members if each.generation == generation]
        if len(newest) == newest[0].pool_size:
            yield from newest
