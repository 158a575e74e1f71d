"""DrainPools: whose budget a member draws on, and how large that is."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from fleetqueue.api import conditions
from fleetqueue.api.models.drain import DrainPoolSpec, MemberKind
from fleetqueue.api.objects import Json, clone
from fleetqueue.api.times import parse_duration
from fleetqueue.drain.members import Member, Stage

DEFAULT = ""
"""The name of the pool of the members that no DrainPool selects."""


@dataclass(frozen=True)
class Pool:
    name: str
    members: Mapping[str, Member]
    max_unavailable: int | str | None = 1
    grace_period: float = 0

    def __str__(self) -> str:
        return f'DrainPool "{self.name}"' if self.name else "the default pool"

    @property
    def paused(self) -> bool:
        return self.max_unavailable in (0, "0%")

    @property
    def budget(self) -> int:
        match self.max_unavailable:
            case None:
                return len(self.members)
            case str(percentage) if not self.paused:
                return max(len(self.members) * int(percentage.removesuffix("%")) // 100, 1)
            case int(number):
                return number
        return 0

    def census(self) -> Counter[Stage]:
        return Counter(member.stage for member in self.members.values())


def partition(
    kind: MemberKind, specs: Mapping[str, DrainPoolSpec], members: Collection[Member]
) -> list[Pool]:
    """Every member is in at least one of the result, the last of which is the default pool."""
    pools = [
        Pool(
            name,
            {m.name: m for m in members if not spec.selector or spec.selector.matches(m.labels)},
            spec.max_unavailable,
            parse_duration(spec.grace_period),
        )
        for name, spec in sorted(specs.items())
        if spec.members == kind
    ]
    rest = {m.name: m for m in members if not any(m.name in pool.members for pool in pools)}
    return [*pools, Pool(DEFAULT, rest)]


def with_status(obj: Json, pool: Pool, now: float) -> Json:
    census = pool.census()
    state = conditions.State(True, "Active", "Members may start to drain")
    if pool.paused:
        state = conditions.State(False, "Paused", "maxUnavailable is 0; raise it to resume")
    result = _with_state(obj, state, now)
    result["status"].update(
        members=len(pool.members),
        budget=pool.budget,
        idle=census["Idle"],
        waiting=census["Waiting"],
        draining=census["Draining"],
        drainComplete=census["DrainComplete"],
    )
    return result


def switched_off(obj: Json, now: float) -> Json:
    message = "Draining nodes is switched off; set fleetqueue.drain.nodes in the configuration"
    return _with_state(obj, conditions.State(False, "SwitchedOff", message), now)


def _with_state(obj: Json, state: conditions.State, now: float) -> Json:
    result = clone(obj)
    conditions.set_state(result, conditions.ACTIVE, state, now)
    return result
