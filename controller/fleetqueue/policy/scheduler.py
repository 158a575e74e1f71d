"""Decides, in order, which Workloads get quota, which worker they go to, and who must make way.

It is told of every change and works only on what a change could affect. A plan claims its room at
once, here and on the worker, so the next decision need not wait for any write. Nothing here has to
survive a restart: victims that are already stopping cost nothing, so the same plan is made again.
"""

import math
from collections import deque
from collections.abc import Collection, Iterator

from fleetqueue.api.objects import split_key
from fleetqueue.policy import admission, placement, victims
from fleetqueue.policy.attempts import Attempt, Attempts
from fleetqueue.policy.backlog import Backlog, Line
from fleetqueue.policy.catalog import Catalog
from fleetqueue.policy.fairness import Overtakes
from fleetqueue.policy.flavors import Fit
from fleetqueue.policy.needs import Needs, needs_of
from fleetqueue.policy.placement import Strategy
from fleetqueue.policy.places import Facts, Places
from fleetqueue.policy.plans import Blocked, Entrant, Offer, Plan, Verdict, Waiting
from fleetqueue.policy.site import Site
from fleetqueue.policy.victims import Victim
from fleetqueue.policy.workloads import Rank, WorkloadInfo


class Scheduler:
    def __init__(self, strategy: Strategy | None = None) -> None:
        """Without a strategy it hands out quota only, and leaves workers to another dispatcher."""
        self.home = Site()
        self.places = Places()
        self._strategy = strategy
        self._fleet_queues: set[str] = set()
        self._workloads: dict[str, WorkloadInfo] = {}
        self._backlog = Backlog()
        self._overtakes = Overtakes()
        self._attempts = Attempts(self.home, self.places)
        self._to_review: set[str] = set()
        # Kept between runs, or a caller that often breaks off would spend all its time sorting.
        self._round: deque[str] = deque()

    def configure(self, catalog: Catalog) -> None:
        self.home.configure(catalog)
        self._backlog.configure(catalog)
        queues = catalog.cluster_queues if self._strategy else ()
        self._fleet_queues = {name for name in queues if catalog.multikueue_check(name)}
        for info in filter(self._is_unplaced, self.home.holders.values()):
            self._attempts.all.setdefault(info.key, Attempt())
        self._to_review.update(self._attempts.all)

    def configure_place(self, name: str, facts: Facts) -> None:
        self.places.configure(name, facts)
        self._to_review.update(self._attempts.all)

    def observe(self, key: str, new: WorkloadInfo | None) -> None:
        """Take a change to a Workload of this cluster."""
        old = self._workloads.get(key)
        if old == new:
            return
        self.home.observe(key, new)
        if old:
            self._backlog.remove(old)
            if not (new and self._keeps_its_plan(old, new)):
                self._end_attempt(old)
        if not (new and new.waiting):
            self._overtakes.forget(key)
        if not (new and (new.waiting or new.holding)):
            self._attempts.shunned.pop(key, None)
        if new is None:
            del self._workloads[key]
            return
        self._workloads[key] = new
        if new.holding and not (old and old.holding and old.rank == new.rank):
            self._offer_as_victim(new, new.holding.cluster_queue)
        self._file(new)

    def shun(self, key: str, worker: str) -> None:
        """The worker has refused the Workload's copy or job."""
        if key in self._workloads:
            self._attempts.shun(key, worker)
            if (attempt := self._attempts.all.get(key)) and attempt.workers == (worker,):
                attempt.deadline = math.inf
                self._to_review.add(key)

    def verdict(self, key: str) -> Verdict | None:
        """None if there is nothing to say yet."""
        attempt = self._attempts.all.get(key)
        return attempt.verdict if attempt else self._backlog.verdict(key)

    def take_evictions(self) -> dict[str, list[Victim]]:
        """Victims by preemptor. Each preemptor stays gated until `evictions_ended`."""
        evictions, self._attempts.evictions = self._attempts.evictions, {}
        return evictions

    def evictions_ended(self, key: str, *, failed: bool) -> None:
        if attempt := self._attempts.all.get(key):
            attempt.gated = False
            if failed:
                self._to_review.add(key)

    def next_wake(self) -> float:
        """When to run again even if nothing changes; infinity for never."""
        deadlines = (attempt.wake_at for attempt in self._attempts.all.values())
        return min(self._backlog.next_settling(), min(deadlines, default=math.inf))

    def run(self, now: float) -> Iterator[Collection[str]]:
        """Work until nothing more can be done, yielding the keys whose verdict has changed.

        The caller may drop the iterator between steps, to report changes, and then run again.
        """
        self._to_review.update(k for k, a in self._attempts.all.items() if a.wake_at <= now)
        while True:
            self._wake_for_freed_room()
            if (keys := self._backlog.screen_one(now)) is not None:
                yield keys
            elif due := self._due_for_review():
                for key in due:
                    yield self._review(key, now)
            elif self._round:
                if line := self._backlog.peek(self._round.popleft()):
                    yield self._try(line, now)
            elif queues := self._backlog.queues_to_try():
                # One Workload from each queue; those that stay within their own quota go first.
                self._round = deque(sorted(queues, key=self._precedence))
            else:
                yield self._backlog.settle(now)
                return

    def _file(self, info: WorkloadInfo) -> None:
        if info.key in self._attempts.all or self._is_unplaced(info):
            self.places.host(info, self._attempts.all.setdefault(info.key, Attempt()).workers)
            self._to_review.add(info.key)
        elif info.waiting:
            self._backlog.add(info)
        elif info.holding and info.winner and self._strategy:
            self.places.host(info, (info.winner,))

    def _wake_for_freed_room(self) -> None:
        queues = {near for queue in self.home.freed for near in self.home.ledger.relatives(queue)}
        queues |= self._fleet_queues if self.places.changed else set()
        self.home.freed.clear()
        self.places.changed = False
        for queue in queues:
            self._backlog.offer_all(queue)
        if queues:
            self._to_review.update(k for k, a in self._attempts.all.items() if not a.is_prompt)

    def _offer_as_victim(self, holder: WorkloadInfo, queue: str) -> None:
        """A holder that is new, or has a new priority, may be what a preemptor was missing."""
        lent_to = victims.borrows(self.home, holder)
        for name in self.home.ledger.relatives(queue):
            if (lent_to or name == queue) and self.home.catalog.cluster_queues[name].may_preempt:
                self._backlog.offer_all(name)
                self._to_review.update(self.home.waiting_for_room(name))
        self.places.changed |= queue in self._fleet_queues

    def _due_for_review(self) -> list[str]:
        self._to_review &= self._attempts.all.keys()
        due = (key for key in self._to_review if not self._attempts.all[key].gated)
        return sorted(due, key=lambda key: self._workloads[key].rank)

    def _precedence(self, queue: str) -> tuple[bool, Rank] | tuple[()]:
        line = self._backlog.peek(queue)
        if line is None:
            return ()
        shares = len(self.home.ledger.relatives(queue)) > 1
        fit = self.home.assign(self._first_of(line).demand) if shares else None
        return isinstance(fit, Fit) and fit.borrows, line.ranks[0]

    def _try(self, line: Line, now: float) -> Collection[str]:
        entrant = self._first_of(line)
        info, queue = entrant.info, entrant.queue
        if self._backlog.is_strict(queue) and self.home.has_claim_ahead_of(info.rank, queue):
            return self._backlog.block(line, None, None, now)
        outcome = self._admit(entrant, now)
        if isinstance(outcome, Plan):
            self._backlog.remove(info)
            self._attempts.adopt(entrant, outcome, now)
            if outcome.mode.goes_ahead and self._overtakes.started(queue, info.rank):
                self._backlog.offer_all(queue)
            return (info.key,)
        if outcome.personal and info.job_labels != line.labels:
            self._backlog.remove(info)
            self._backlog.add(info, by_labels=True)
            return ()
        # Jobs that never leave this cluster keep Kueue's BestEffortFIFO exactly.
        if outcome.could_fit and (queue in self._fleet_queues or entrant.needs.copy):
            self._overtakes.blocked(queue, info.rank)
        return self._backlog.block(line, outcome.waiting, outcome.closer, now)

    def _review(self, key: str, now: float) -> Collection[str]:
        self._to_review.discard(key)
        info, attempt = self._workloads[key], self._attempts.all[key]
        before, entrant = attempt.verdict, self._reentrant(info)
        if entrant and self._attempts.stands(entrant, now):
            return () if attempt.verdict == before else (key,)
        outcome = self._admit(entrant, now) if entrant else Blocked(None)
        if entrant and isinstance(outcome, Plan) and attempt.deadline <= now:
            attempt.deadline = math.inf
            self._attempts.blame(key, outcome)
            outcome = self._admit(entrant, now)
        if entrant and isinstance(outcome, Plan):
            self._attempts.adopt(entrant, outcome, now)
        elif entrant and info.holding and isinstance(outcome, Blocked):
            self._attempts.withdraw(info)
            attempt.verdict = self._without_a_worker(entrant, outcome)
        else:
            self._end_attempt(info)
            if info.waiting:
                self._backlog.add(info)
        return () if self.verdict(key) == before else (key,)

    def _admit(self, entrant: Entrant, now: float) -> Plan | Blocked:
        if self._strategy is None or entrant.queue not in self._fleet_queues:
            return admission.admit(entrant, self.home, now)
        places = [self.places[name] for name in self.home.catalog.workers_of(entrant.queue)]
        return placement.admit(entrant, self.home, places, self._strategy, now)

    def _without_a_worker(self, entrant: Entrant, blocked: Blocked) -> Verdict:
        waiting = blocked.closer or blocked.waiting
        other_checks = self.home.catalog.cluster_queues[entrant.queue].spec.checks[1:]
        # Giving the quota back would also throw away what its other checks have granted.
        if waiting is None or (blocked.could_fit and other_checks):
            return Offer((), waiting.message if waiting else "")
        return waiting

    def _first_of(self, line: Line) -> Entrant:
        assert line.needs is not None
        return self._entrant(self._workloads[line.ranks[0].key], line.needs, line.cluster_queue)

    def _reentrant(self, info: WorkloadInfo) -> Entrant | None:
        """None if the catalog no longer allows an attempt."""
        catalog = self.home.catalog
        if info.holding:
            if not self._is_unplaced(info):
                return None
            try:
                needs = needs_of(info.shape, split_key(info.key)[0], catalog)
            except ValueError:
                return None
            return self._entrant(info, needs, info.holding.cluster_queue)
        screened = admission.screen(info.local_queue, info.shape, catalog)
        if isinstance(screened, Waiting):
            return None
        return self._entrant(info, screened, catalog.local_queues[info.local_queue].cluster_queue)

    def _entrant(self, info: WorkloadInfo, needs: Needs, queue: str) -> Entrant:
        attempt = self._attempts.all.get(info.key)
        current = attempt.workers if attempt and attempt.workers else info.nominees
        shunned = (
            self._attempts.shunned[info.key]
            if attempt
            else self._attempts.shunned.get(info.key, {})
        )
        return Entrant(info, needs, queue, self._overtakes.is_overtaken(info.key), current, shunned)

    def _keeps_its_plan(self, old: WorkloadInfo, new: WorkloadInfo) -> bool:
        """Writing down a grant or a nomination changes the Workload, and must not undo it."""
        same = (old.uid, old.generation, old.shape) == (new.uid, new.generation, new.shape)
        return self._is_unplaced(new) or (same and old.waiting and new.waiting)

    def _end_attempt(self, info: WorkloadInfo) -> None:
        self._attempts.withdraw(info)
        self._attempts.all.pop(info.key, None)
        self.places.host(info, ())

    def _is_unplaced(self, info: WorkloadInfo) -> bool:
        """Whether it holds quota in a queue that we place for, and only a worker is missing."""
        holding = info.holding
        return (
            holding is not None
            and holding.cluster_queue in self._fleet_queues
            and not (holding.stopping or holding.admitted or info.winner)
            and all(map(self.home.catalog.is_multikueue, holding.unready_checks))
        )
