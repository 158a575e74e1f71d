"""Workloads that have left the backlog with a plan, until that plan has come true."""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace

from fleetqueue.scheduler import admission, options
from fleetqueue.scheduler.cache import Claim, Site
from fleetqueue.scheduler.framework import Entrant, Grant, Mode, Offer, Plan, Verdict, Waiting
from fleetqueue.scheduler.plugins import ruled_out
from fleetqueue.scheduler.preemption.candidates import Victim
from fleetqueue.scheduler.workers import Place, Places, Target
from fleetqueue.workload.model import WorkloadInfo

# How long a worker that seems to have room is given to admit a copy, before the next is tried.
PATIENCE = 5.0
# Once all have let it down and its copies cannot race, the workers take turns at this pace.
LONG_PATIENCE = 60.0

_NO_PLAN = Plan(Mode.HOLD, None)


@dataclass
class Attempt:
    plan: Plan | None = None
    verdict: Verdict | None = None
    deadline: float = math.inf
    """When the workers' time to admit it is up."""
    admissions: dict[str, int] = field(default_factory=dict)
    """How many copies each of them had admitted when that time began."""
    clearing: bool = False
    """Victims are stopping for it on its worker."""
    gated: bool = False
    """Its evictions are under way, and it is not to be looked at until they are done."""
    contested: bool = False
    review_due: bool = False
    """Something has changed while it was gated."""
    giving_up: dict[str, float] = field(default_factory=dict)
    """When each worker of unknown room that has answered no is ruled out."""

    @property
    def workers(self) -> tuple[str, ...]:
        return tuple(self.plan.rooms) if self.plan else ()

    @property
    def goes_ahead(self) -> bool:
        return self.plan is not None and self.plan.mode.goes_ahead

    @property
    def is_prompt(self) -> bool:
        """Whether it is only waiting for a write or an answer, so that freed room is no news."""
        if self.plan is None or self.plan.mode is not Mode.START or self.clearing:
            return False
        return not self.plan.rooms or (self.deadline < math.inf and not self.plan.passed_over)

    @property
    def wake_at(self) -> float:
        if self.clearing or self.gated:
            return math.inf
        return min([self.deadline, *self.giving_up.values()])


class Attempts:
    """The attempts, and the claims that they hold here and on the workers."""

    def __init__(self, local: Site, places: Places) -> None:
        self.all: dict[str, Attempt] = {}
        self.watched: dict[str, Attempt] = {}
        """All but plain grants, which wait for nothing except their write."""
        self.evictions: dict[str, list[Victim]] = {}
        self.shunned: dict[str, dict[str, int]] = defaultdict(dict)
        self._local, self._places = local, places

    def open(self, key: str) -> Attempt:
        self.watched[key] = attempt = self.all.get(key) or self.all.setdefault(key, Attempt())
        return attempt

    def close(self, info: WorkloadInfo) -> None:
        self.withdraw(info)
        self.all.pop(info.key, None)
        self.watched.pop(info.key, None)
        self._places.host(info, ())

    def adopt(self, entrant: Entrant, plan: Plan, now: float) -> None:
        key = entrant.info.key
        attempt = self.open(key)
        if plan.mode is Mode.START and plan.fit and not plan.rooms:
            del self.watched[key]
        earlier, attempt.clearing = attempt.workers, False
        if earlier and plan.rooms.keys() == set(earlier):  # a new order would cost a write
            plan = replace(plan, rooms={name: plan.rooms[name] for name in earlier})
        self._claim(entrant.info, attempt, plan)
        attempt.verdict = _verdict_for(plan, entrant)
        untried = set(plan.rooms).difference(self.shunned.get(key, ()))
        if not (untried or plan.passed_over) or plan.mode not in (Mode.START, Mode.DISPLACE):
            attempt.deadline = math.inf
        elif attempt.workers != earlier or attempt.deadline == math.inf:
            self._wait_until(attempt, now + (PATIENCE if untried else LONG_PATIENCE))
        if running := [
            v for v in plan.victims if v.info.reservation and not v.info.reservation.stopping
        ]:
            attempt.gated = True
            self.evictions[key] = running
            self._local.feuds.note(key, entrant.queue, (victim.info for victim in running))

    def withdraw(self, info: WorkloadInfo) -> None:
        """Give up the plan, and the room that it claimed."""
        if attempt := self.all.get(info.key):
            self._claim(info, attempt, None)
            self.watched[info.key] = attempt
            attempt.deadline, attempt.clearing, attempt.giving_up = math.inf, False, {}
            self.evictions.pop(info.key, None)

    def heed_answers(self, entrant: Entrant, now: float) -> None:
        """Rule out the workers of unknown room that will evidently never admit it."""
        info, attempt = entrant.info, self.all[entrant.info.key]
        earlier, attempt.giving_up = attempt.giving_up, {}
        for place in (self._places[name] for name in attempt.workers if info.reservation):
            answer = place.final_answer(info.key)
            if answer is None or place.reach(info, entrant.needs, entrant.queue) is not None:
                continue
            due = earlier.get(place.name, now + ruled_out.ANSWER_SECONDS)
            if now < due:
                attempt.giving_up[place.name] = due
            else:
                place.ruled_out.add(info, answer, now)
                self._places.changed = True

    def stands(self, entrant: Entrant, now: float) -> bool:
        """Whether to leave things as they are, and not plan again."""
        info, attempt = entrant.info, self.all[entrant.info.key]
        if info.reservation is None:
            # A grant is never taken back, because its write may be on the way.
            attempt.deadline = now + PATIENCE if attempt.deadline <= now else attempt.deadline
            return attempt.goes_ahead
        if attempt.verdict is None and info.nominees:  # as found after a restart
            self.adopt(entrant, Plan(Mode.START, None, dict.fromkeys(info.nominees)), now)
        if not attempt.goes_ahead or not attempt.workers:
            return False
        members = self._local.queue_config.workers_of(entrant.queue)
        was_clearing, attempt.clearing = attempt.clearing, False
        for place in (self._places[name] for name in attempt.workers):
            reach = place.reach(info, entrant.needs, entrant.queue)
            if place.facts.connected is None:
                attempt.clearing = True  # for all we know yet
            elif place.name not in members or isinstance(reach, str):
                return False
            else:
                attempt.clearing |= _is_clearing(attempt, entrant, place, reach)
        if (was_clearing and not attempt.clearing) or self._is_only_busy(info, attempt, now):
            self._wait_until(attempt, now + PATIENCE)
        attempt.verdict = Offer(attempt.workers)
        is_last_resort = bool(attempt.plan and attempt.plan.passed_over)
        return attempt.clearing or (now < attempt.deadline < math.inf and not is_last_resort)

    def shun(self, key: str, worker: str) -> None:
        self.shunned[key][worker] = self._places[worker].turnover

    def blame(self, key: str, still_possible: Plan) -> None:
        """Time is up. A worker is at fault only if it still seems able to take the job."""
        workers = self.all[key].workers
        # A copy that has its quota there is waiting for that worker's checks, and may stay.
        if not any(key in self._places[name].site.holders for name in workers):
            for name in still_possible.passed_over:
                del self.shunned[key][name]
        for name in set(workers).intersection(still_possible.rooms):
            if still_possible.mode in (Mode.START, Mode.DISPLACE):
                self.shun(key, name)
                self._places[name].slow = key not in self._places[name].site.holders

    def _wait_until(self, attempt: Attempt, deadline: float) -> None:
        attempt.deadline = deadline
        attempt.admissions = {name: self._places[name].admissions for name in attempt.workers}

    def _is_only_busy(self, info: WorkloadInfo, attempt: Attempt, now: float) -> bool:
        """In a burst, moving a copy that is only waiting its turn would add to the load."""
        return attempt.deadline <= now and any(
            self._places[name].is_working_towards(info, then)
            for name, then in attempt.admissions.items()
        )

    def _claim(self, info: WorkloadInfo, attempt: Attempt, plan: Plan | None) -> None:
        left, attempt.plan = attempt.workers, plan
        plan = plan or _NO_PLAN
        if not (left or plan.rooms or plan.victims):  # by far the commonest
            attempt.contested = False
            firm = plan.mode.goes_ahead
            self._local.claim(info.key, Claim(plan.fit, info.rank, firm) if plan.fit else None)
            return
        chosen = frozenset(victim.info.key for victim in plan.victims + plan.displaced)
        attempt.contested = bool(chosen) and (attempt.contested or _takes_from_others(plan))
        firm, contested = plan.mode.goes_ahead, attempt.contested
        claim = Claim(plan.fit, info.rank, firm, chosen, contested) if plan.fit else None
        self._local.claim(info.key, claim)
        for name in {*left, *plan.rooms}:
            room = plan.rooms.get(name)
            claim = Claim(room, info.rank, plan.mode is Mode.START, chosen) if room else None
            self._places.claim(name, info.key, claim)
        self._places.host(info, attempt.workers)


def _takes_from_others(plan: Plan) -> bool:
    queue = plan.fit and plan.fit.admission["clusterQueue"]
    return any(
        v.info.reservation and v.info.reservation.cluster_queue != queue for v in plan.victims
    )


def _verdict_for(plan: Plan, entrant: Entrant) -> Verdict:
    workers = tuple(plan.rooms)
    if plan.mode.goes_ahead:
        return Grant(plan.fit, workers) if plan.fit else Offer(workers)
    where = f" on {workers[0]}" if workers else ""
    if plan.mode is Mode.EVICT:
        message = f"Pending the preemption of {len(plan.victims)} workload(s){where}"
    else:
        message = f"Later jobs have passed it, so room{where} is kept for it as it becomes free"
    if entrant.info.reservation:
        return Offer((), message)
    return Waiting("Pending", message, admission.requests_of(entrant.needs), workers)


def _is_clearing(attempt: Attempt, entrant: Entrant, place: Place, target: Target | None) -> bool:
    """Whether the worker is stopping jobs that it may have evicted for this copy."""
    key, site = entrant.info.key, place.site
    if key in site.holders or not options.might_preempt(entrant, place, target):
        return False
    expected = {victim.info.key for victim in attempt.plan.displaced} if attempt.plan else set()
    return any(
        holder.reservation
        and holder.reservation.stopping
        and (holder.key in expected or holder.priority < entrant.info.priority)
        for holder in (site.stopping_near(target.queue) if target else site.holders.values())
    )
