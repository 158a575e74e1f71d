"""What an attempt holds of each flavor and resource, and what it has used."""

from collections import Counter
from collections.abc import Mapping

from fleetqueue.api.models.attempts import ResourceUsage
from fleetqueue.api.objects import Json, dig
from fleetqueue.api.times import format_time, parse_time
from fleetqueue.lifecycle.attempts import tally
from fleetqueue.lifecycle.attempts.tally import Record, Tally
from fleetqueue.workload import attempts, info
from fleetqueue.workload.model import Workload


def resized(workload: Workload, attempt: Json, now: float) -> Json:
    """With what it holds after a change of size, or once pods are done. Past use is summed."""
    record, sizes = Record.model_validate(attempt), sizes_of(workload)
    former = {(each.flavor, each.resource): each for each in record.usage or ()}
    amounts = dict.fromkeys(former, 0.0) | held_by(workload, sizes)
    asked, done = workload.sizes, workload.reclaimable_pods
    left = {name: min(n, asked.get(name, n) - done.get(name, 0)) for name, n in sizes.items()}
    rest = held_by(workload, left) if done else {}
    wanted = {key: (n, rest[key] if rest.get(key, n) < n else None) for key, n in amounts.items()}
    if wanted == {key: (each.amount, each.held) for key, each in former.items()}:
        return attempt
    used = {(each.flavor, each.resource): each.seconds for each in by_size(record, now)}
    usage = [
        ResourceUsage(flavor=key[0], resource=key[1], amount=n, held=held, seconds=used.get(key, 0))
        for key, (n, held) in sorted(wanted.items())
    ]
    size = {"pods": sum(sizes.values()), "resized_at": format_time(int(now)), "usage": usage}
    return attempt | attempts.dump(record.model_copy(update=size | {"failure": None}))


def by_size(record: Record, until: float) -> list[ResourceUsage]:
    """What it has used if its pods have run for as long as they were held."""
    since = max(map(parse_time, filter(None, (record.started_at, record.resized_at))), default=0)
    seconds = max(int(until) - since, 0) if record.started_at else 0
    return [
        each.model_copy(update={"held": None, "seconds": (each.seconds or 0) + held * seconds})
        for each in record.usage or ()
        for held in [each.amount if each.held is None else each.held]
    ]


def by_pods(workload: Workload, record: Record, seen: Tally) -> list[ResourceUsage]:
    """Each pod's share is what its pod set was charged for it."""
    used: Counter[info.FlavorResource] = Counter()
    counts, unclaimed = tally.counts(workload), dict(seen.seconds)
    listed = {each["name"]: each for each in dig(workload.admission, "podSetAssignments") or ()}
    for name, assignment in (listed | (record.emptied or {})).items():
        seconds, count = unclaimed.pop(name, 0), assignment.get("count", counts.get(name, 0))
        for key, units in info.usage_of({"podSetAssignments": [assignment]}).items():
            used.update({key: _amount(key[1], units) * seconds / max(count, 1)})
    share = sum(unclaimed.values()) / max(record.pods, 1)  # pods of no known set count as average
    return [
        each.model_copy(
            update={
                "held": None,
                "seconds": round(used[each.flavor, each.resource] + each.amount * share, 3),
            }
        )
        for each in record.usage or ()
    ]


def sizes_of(workload: Workload) -> dict[str, int]:
    """An elastic job shrinks within its admission."""
    asked = workload.sizes if workload.is_slice else {}
    return {
        name: min(count, asked.get(name, count)) for name, count in tally.counts(workload).items()
    }


def held_by(workload: Workload, sizes: Mapping[str, int]) -> dict[info.FlavorResource, float]:
    held: dict[info.FlavorResource, float] = {}
    counts = tally.counts(workload)
    for each in dig(workload.admission, "podSetAssignments") or ():
        count, size = counts[each["name"]], sizes[each["name"]]
        for key, units in info.usage_of({"podSetAssignments": [each]}).items():
            left = units if size == count else units * size // count
            held[key] = round(held.get(key, 0) + _amount(key[1], left), 3)
    return held


def _amount(resource: str, units: int) -> float:
    return min(units, 2**63) / (1000 if resource == "cpu" else 1)
