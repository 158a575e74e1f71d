"""A pod set's `topologyAssignment`: v1beta1 lists `domains`, and v1beta2 packs them into `slices`.

The order of the domains is that of the pods' ranks, so every function here keeps it.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from fleetqueue.api.objects import Json, put

FIELD = "topologyAssignment"
DELAYED = "delayedTopologyRequest"
MAX_DOMAINS_IN_SLICE = 100_000
# etcd takes 1.5 MiB for an object, and a domain takes up to 90 bytes in v1beta1's form.
MAX_DOMAINS_LISTED = 5_000


class Domain(NamedTuple):
    values: tuple[str, ...]
    """Its value of each level's label."""
    pods: int


class TopologyAssignment(NamedTuple):
    levels: tuple[str, ...]
    domains: tuple[Domain, ...]

    @classmethod
    def of(cls, stored: Json) -> "TopologyAssignment | None":
        """Reads either form, and v1beta2's if it has both. None if it is malformed."""
        try:
            if "slices" in stored:
                domains = [domain for each in stored["slices"] for domain in _unpacked(each)]
            else:
                domains = [Domain(tuple(d["values"]), int(d["count"])) for d in stored["domains"]]
            levels = tuple(stored["levels"])
        except (LookupError, TypeError, ValueError, AttributeError):
            return None  # the schema does not check it, and the Workload's quota must still count
        is_whole = levels and all(len(domain.values) == len(levels) for domain in domains)
        return cls(levels, tuple(domains)) if is_whole else None

    def as_v1beta2(self) -> Json:
        starts = range(0, len(self.domains), MAX_DOMAINS_IN_SLICE)
        slices = [_packed(self.domains[n : n + MAX_DOMAINS_IN_SLICE]) for n in starts]
        return {"levels": list(self.levels), "slices": slices}


def assignments_in(admission: Json) -> dict[str, TopologyAssignment]:
    """For the pod sets that are pinned to topology domains."""
    return {
        each["name"]: read
        for each in admission.get("podSetAssignments", ())
        if FIELD in each and (read := TopologyAssignment.of(each[FIELD]))
    }


def with_assignments(admission: Json, assignments: Mapping[str, TopologyAssignment]) -> Json:
    listed = [
        each | {FIELD: new.as_v1beta2()} if (new := assignments.get(each["name"])) else each
        for each in admission["podSetAssignments"]
    ]
    return admission | {"podSetAssignments": listed}


def is_delayed(admission: Json) -> bool:
    """True if some pod set's domains have yet to be chosen."""
    return any(each.get(DELAYED) == "Pending" for each in admission.get("podSetAssignments", ()))


def current(stored: Json) -> Json:
    """Returns it in v1beta2's form alone."""
    if "slices" in stored:
        return {key: value for key, value in stored.items() if key != "domains"}
    read = TopologyAssignment.of(stored)
    return read.as_v1beta2() if read else stored


def both(stored: Json) -> Json:
    """Returns it with v1beta1's form added, unless that would be too large to store."""
    read = TopologyAssignment.of(stored)
    if read is None or len(domains := read.domains) > MAX_DOMAINS_LISTED:
        return stored
    return stored | {"domains": [{"values": list(d.values), "count": d.pods} for d in domains]}


def _unpacked(packed: Json) -> Iterator[Domain]:
    size, counts = min(packed["domainCount"], MAX_DOMAINS_IN_SLICE), packed["podCounts"]
    columns = [_values(level, size) for level in packed["valuesPerLevel"]]
    pods = counts.get("individual") or [counts["universal"]] * size
    if len(pods) != size or any(len(column) != size for column in columns):
        raise ValueError("not as many as domainCount")
    return map(Domain, zip(*columns, strict=True), map(int, pods))


def _values(level: Json, size: int) -> list[str]:
    if "individual" not in level:
        return [level["universal"]] * size
    prefix, suffix = (level["individual"].get(end, "") for end in ("prefix", "suffix"))
    return [f"{prefix}{root}{suffix}" for root in level["individual"]["roots"]]


def _packed(domains: Sequence[Domain]) -> Json:
    counts = [domain.pods for domain in domains]
    columns = zip(*(domain.values for domain in domains), strict=True)
    return {
        "domainCount": len(domains),
        "valuesPerLevel": [_packed_values(column) for column in columns],
        "podCounts": {"universal": counts[0]} if len(set(counts)) == 1 else {"individual": counts},
    }


def _packed_values(values: Sequence[str]) -> Json:
    if len(set(values)) == 1:
        return {"universal": values[0]}
    prefix = _common_prefix(values)
    suffix = _common_prefix([value.removeprefix(prefix)[::-1] for value in values])[::-1]
    individual: Json = {"roots": [v.removeprefix(prefix).removesuffix(suffix) for v in values]}
    put(individual, "prefix", prefix)
    put(individual, "suffix", suffix)
    return {"individual": individual}


def _common_prefix(values: Sequence[str]) -> str:
    pairs = zip(min(values), max(values), strict=False)
    return "".join(a for a, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
