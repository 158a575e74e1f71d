"""Decides, in order, which Workloads get quota, which worker they go to, and who must make way.

It is told of every change and works only on what a change could affect. A plan claims its room at
once, here and on the worker, so the next decision need not wait for any write. Nothing here has to
survive a restart: victims that are already stopping cost nothing, so the same plan is made again.
"""

import heapq
import math
from collections import Counter
from collections.abc import Collection, Iterator

from fleetqueue.api.objects import split_key
from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler import admission, select_worker
from fleetqueue.scheduler.cache import Site
from fleetqueue.scheduler.framework import (
    Blocked,
    Entrant,
    Offer,
    Plan,
    Verdict,
    Waiting,
    scheduler_fault,
)
from fleetqueue.scheduler.inflight import Attempts
from fleetqueue.scheduler.needs import Needs, needs_of
from fleetqueue.scheduler.plugins.block_admission import NOT_READY, Gate
from fleetqueue.scheduler.plugins.starvation import Overtakes
from fleetqueue.scheduler.preemption.candidates import Victim
from fleetqueue.scheduler.queue.active import BATCH, Lineup
from fleetqueue.scheduler.queue.pending import Backlog, Line
from fleetqueue.scheduler.select_worker import Strategy
from fleetqueue.scheduler.workers import Facts, Places
from fleetqueue.workload.model import Rank, WorkloadInfo


class Scheduler:
    def __init__(self, strategy: Strategy | None = None) -> None:
        """Without a strategy it hands out quota only, and leaves workers to another dispatcher."""
        self.local = Site()
        self.places = Places()
        self.faults: dict[str, Exception] = {}
        """What planning for a Workload has raised, until the owner takes it for the log."""
        self._strategy = strategy
        self._fleet_queues: set[str] = set()
        self._workloads: dict[str, WorkloadInfo] = {}
        self._backlog = Backlog(self.faults)
        self._overtakes = Overtakes()
        self._attempts = Attempts(self.local, self.places)
        self._to_review: set[str] = set()
        self._reviews: list[Rank] = []  # a heap of those
        self._queued_for_review: set[str] = set()
        self._lineup = Lineup(
            self.local, self._backlog, self._overtakes, lambda queue: queue in self._fleet_queues
        )
        self._gate = Gate()
        self._has_new_facts = False

    def configure(self, queue_config: QueueConfig) -> None:
        self.local.configure(queue_config)
        self._backlog.configure(queue_config)
        self._lineup.reset()
        self._overtakes.reconsider(self._attempts.all)
        waits = queue_config.settings.pods_ready_rules
        self._gate.enabled = waits is not None and waits.block_admission
        queues = queue_config.cluster_queues if self._strategy else ()
        self._fleet_queues = {name for name in queues if queue_config.multikueue_check(name)}
        for info in filter(self._is_unplaced, self.local.holders.values() if queues else ()):
            self._attempts.open(info.key)
        self._to_review.update(self._attempts.all)

    def configure_place(self, name: str, facts: Facts) -> None:
        self.places.configure(name, facts)
        self._has_new_facts = True

    def observe(self, key: str, new: WorkloadInfo | None) -> None:
        """Take a change to a Workload of this cluster."""
        old = self._workloads.get(key)
        if old == new:
            return
        self.local.observe(key, new)
        if old:
            self._backlog.remove(old)
            if not (new and self._keeps_its_plan(old, new)):
                self._end_attempt(old)
        self._overtakes.observe(old, new)
        if old and not (new and (new.waiting or new.reservation)):
            self._attempts.shunned.pop(key, None)
            self.local.feuds.leave(old)
        if new and new.reservation and not (new.reservation.ready or new.reservation.stopping):
            self._gate.starting.add(key)
        elif key not in self._attempts.all or (new and new.reservation):
            self._gate.starting.discard(key)
        if new is None:
            del self._workloads[key]
            return
        self._workloads[key] = new
        if new.reservation and not (old and old.reservation and old.rank == new.rank):
            self._offer_as_victim(new, new.reservation.cluster_queue)
        self._file(new)

    def observe_reach(self, key: str, *, out_of_reach: bool) -> None:
        """Take word of whether a Workload's job could be stopped on its worker."""
        if out_of_reach != (key in self.local.out_of_reach):
            self.local.out_of_reach ^= {key}
            if (info := self._workloads.get(key)) and info.reservation:
                self.local.freed.add(
                    info.reservation.cluster_queue
                )  # so that preemptors look again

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

    def refused(self) -> Counter[str]:
        """How many Workloads of each LocalQueue have been told why they wait."""
        counts = self._backlog.told()
        for key, attempt in self._attempts.watched.items():
            if isinstance(attempt.verdict, Waiting) and (info := self._workloads[key]).waiting:
                counts[info.local_queue] += 1
        return counts

    def take_evictions(self) -> dict[str, list[Victim]]:
        """Victims by preemptor. Each preemptor stays gated until `evictions_ended`."""
        evictions, self._attempts.evictions = self._attempts.evictions, {}
        return evictions

    def evictions_ended(self, key: str, *, failed: bool) -> None:
        if attempt := self._attempts.all.get(key):
            attempt.gated = False
            if failed or attempt.review_due:
                attempt.review_due = False
                self._to_review.add(key)

    def next_wake(self) -> float:
        """When to run again even if nothing changes; infinity for never."""
        deadlines = (attempt.wake_at for attempt in self._attempts.watched.values())
        retries = (place.ruled_out.next_retry for place in self.places.values())
        return min([self._backlog.next_settling(), *deadlines, *retries])

    def run(self, now: float) -> Iterator[Collection[str]]:
        """Work until nothing more can be done, yielding the keys whose verdict has changed.

        The caller may drop the iterator between steps, to report changes, and then run again.
        """
        self._to_review.update(k for k, a in self._attempts.watched.items() if a.wake_at <= now)
        for place in self.places.values():
            self._has_new_facts |= place.ruled_out.allow_retries(now)
        if self._has_new_facts:  # once, however many workers have changed
            self._has_new_facts = False
            self._to_review.update(self._attempts.all)
            for queue in self._fleet_queues:
                self._backlog.offer_all(queue)
        more = True
        while more:
            self._note_freed_room()
            if self._gate.enabled:
                self._lineup.wake(self._gate.let_through())
            if (keys := self._backlog.screen(BATCH, now)) is not None:
                yield keys
            elif key := self._next_review():
                yield self._review(key, now)
            elif self._lineup.prepare():
                yield ()
            else:
                more, line = self._lineup.take_turn()
                yield self._try(line, now) if line else () if more else self._backlog.settle(now)

    def _file(self, info: WorkloadInfo) -> None:
        if info.key in self._attempts.all or self._is_unplaced(info):
            self.places.host(info, self._attempts.open(info.key).workers)
            self._to_review.add(info.key)
        elif info.waiting:
            self._backlog.add(info)
        elif info.reservation and info.winner and self._strategy:
            self.places.host(info, (info.winner,))

    def _note_freed_room(self) -> None:
        if not ((self.local.freed or self.places.changed) and self._lineup.takes_news()):
            return
        roots = set(map(self.local.ledger.root, self.local.freed))
        queues = {queue for root in roots for queue in root.queues}
        queues |= self._fleet_queues if self.places.changed else set()
        self.local.freed.clear()
        self.places.changed = False
        if queues:
            self._lineup.wake(queues)
            self._to_review.update(k for k, a in self._attempts.watched.items() if not a.is_prompt)

    def _offer_as_victim(self, holder: WorkloadInfo, queue: str) -> None:
        """A holder that is new, or has a new priority, may be what a preemptor was missing."""
        assert holder.reservation
        known = self.local.queue_config.cluster_queues.get(queue)
        lent_to = any(
            node.borrows(holder.reservation.usage) for node in self.local.ledger[queue].path
        )
        if lent_to and self.local.queue_config.has_reclaimers:
            self.local.freed.add(queue)
        elif known and known.may_preempt:
            self._lineup.wake((queue,))
            self._to_review.update(self.local.waiting_for_room(queue))
        self.places.changed |= queue in self._fleet_queues

    def _next_review(self) -> str | None:
        """The first by rank. A gated one stays due until its evictions have ended."""
        attempts = self._attempts.all
        if self._to_review:
            due, self._to_review = self._to_review - self._queued_for_review, set()
            for key in due & attempts.keys():
                self._queued_for_review.add(key)
                heapq.heappush(self._reviews, self._workloads[key].rank)
        while self._reviews:
            key = heapq.heappop(self._reviews).key
            self._queued_for_review.discard(key)
            if attempt := attempts.get(key):
                if not attempt.gated:
                    return key
                attempt.review_due = True
        return None

    def _try(self, line: Line, now: float) -> Collection[str]:
        entrant = self._first_of(line)
        info, queue = entrant.info, entrant.queue
        if self._backlog.is_strict(queue) and self.local.has_claim_ahead_of(info.rank, queue):
            return self._backlog.block(line, Blocked(None), now)
        outcome = self._admit(entrant, now)
        if isinstance(outcome, Plan):
            self._backlog.remove(info)
            self._adopt(entrant, outcome, now)
            if outcome.mode.goes_ahead and self._overtakes.started(queue, info.rank):
                self._backlog.offer_all(queue)
            return (info.key,)
        if outcome.personal and info.job_labels != line.labels:
            self._backlog.remove(info)
            self._backlog.add(info, by_labels=True)
            return ()
        if self._lineup.note_shortage(line, outcome):
            return self._try(line, now)
        return self._backlog.block(line, outcome, now)

    def _adopt(self, entrant: Entrant, plan: Plan, now: float) -> None:
        self._attempts.adopt(entrant, plan, now)
        if plan.fit and plan.mode.goes_ahead:
            self._gate.starting.add(entrant.info.key)

    def _review(self, key: str, now: float) -> Collection[str]:
        info, attempt = self._workloads[key], self._attempts.all[key]
        before, entrant = attempt.verdict, self._reentrant(info)
        if entrant:
            self._attempts.heed_answers(entrant, now)
        if entrant and self._attempts.stands(entrant, now):
            return () if attempt.verdict == before else (key,)
        outcome = self._admit(entrant, now) if entrant else Blocked(None)
        if entrant and isinstance(outcome, Plan) and attempt.deadline <= now:
            attempt.deadline = math.inf
            self._attempts.blame(key, outcome)
            outcome = self._admit(entrant, now)
        if entrant and isinstance(outcome, Plan):
            self._adopt(entrant, outcome, now)
        elif entrant and info.reservation and isinstance(outcome, Blocked):
            self._attempts.withdraw(info)
            attempt.verdict = self._without_a_worker(entrant, outcome)
        else:
            self._end_attempt(info)
            self._overtakes.step_aside(key)
            if info.waiting:
                self._backlog.add(info)
        return () if self.verdict(key) == before else (key,)

    def _admit(self, entrant: Entrant, now: float) -> Plan | Blocked:
        try:
            outcome = self._plan(entrant, now)
        except Exception as error:
            # Planning only asks questions, so nothing is left half changed for the others.
            self.faults[entrant.info.key] = error
            return Blocked(scheduler_fault(error))
        is_grant = isinstance(outcome, Plan) and outcome.fit and outcome.mode.goes_ahead
        if is_grant and self._gate.holds_back(entrant.queue):
            return Blocked(NOT_READY)
        return outcome

    def _plan(self, entrant: Entrant, now: float) -> Plan | Blocked:
        if self._strategy is None or entrant.queue not in self._fleet_queues:
            return admission.admit(entrant, self.local, now)
        places = [self.places[name] for name in self.local.queue_config.workers_of(entrant.queue)]
        return select_worker.admit(entrant, self.local, places, self._strategy, now)

    def _without_a_worker(self, entrant: Entrant, blocked: Blocked) -> Verdict:
        waiting = blocked.closer or blocked.waiting
        other_checks = self.local.queue_config.cluster_queues[entrant.queue].spec.checks[1:]
        # Giving the quota back would also throw away what its other checks have granted.
        if waiting is None or (blocked.could_fit and other_checks):
            return Offer((), waiting.message if waiting else "")
        return waiting

    def _first_of(self, line: Line) -> Entrant:
        assert line.needs is not None
        return self._entrant(self._workloads[line.ranks[0].key], line.needs, line.cluster_queue)

    def _reentrant(self, info: WorkloadInfo) -> Entrant | None:
        """None if the catalog no longer allows an attempt."""
        queue_config = self.local.queue_config
        if info.reservation:
            if not self._is_unplaced(info):
                return None
            try:
                needs = needs_of(info.shape, split_key(info.key)[0], queue_config)
            except ValueError:
                return None
            return self._entrant(info, needs, info.reservation.cluster_queue)
        screened = admission.screen(info.local_queue, info.shape, queue_config)
        if isinstance(screened, Waiting):
            return None
        plan = self._attempts.all[info.key].plan
        if screened.slack and plan and plan.fit and plan.victims:
            # Its victims were chosen for this many pods. With more, they could evict it in turn.
            screened = screened.without(max(screened.pods - plan.fit.pods, 0))
        return self._entrant(
            info, screened, queue_config.local_queues[info.local_queue].cluster_queue
        )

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
        self._attempts.close(info)
        if not info.reservation:
            self._gate.starting.discard(info.key)

    def _is_unplaced(self, info: WorkloadInfo) -> bool:
        """Whether it holds quota in a queue that we place for, and only a worker is missing."""
        reservation = info.reservation
        return (
            reservation is not None
            and reservation.cluster_queue in self._fleet_queues
            and not (reservation.stopping or reservation.admitted or info.winner)
            and all(map(self.local.queue_config.is_multikueue, reservation.unready_checks))
        )
