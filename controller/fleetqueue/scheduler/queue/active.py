"""Which waiting line is tried next, and which need not be tried at all."""

from collections import Counter
from collections.abc import Callable, Iterable

from fleetqueue.queues.quota_tree import Node
from fleetqueue.scheduler.cache import Demand, Site
from fleetqueue.scheduler.flavor_assigner import Fit
from fleetqueue.scheduler.framework import Blocked
from fleetqueue.scheduler.plugins.starvation import Overtakes
from fleetqueue.scheduler.queue import hints
from fleetqueue.scheduler.queue.ordering import Contender, Turns
from fleetqueue.scheduler.queue.pending import Backlog, Line

# How many queues or lines one step looks over.
BATCH = 32


class Lineup:
    def __init__(
        self,
        local: Site,
        backlog: Backlog,
        overtakes: Overtakes,
        leads_to_fleet: Callable[[str], bool],
    ) -> None:
        self._local, self._backlog, self._overtakes = local, backlog, overtakes
        self._leads_to_fleet = leads_to_fleet
        self._turns = Turns()
        self._entered: dict[str, Line] = {}
        self._to_wake: set[str] = set()
        self._borrowers: set[str] = set()
        self._turns_owed = 0
        self._is_borrowers_turn = False

    def reset(self) -> None:
        """After a change of the catalog, which has every line offered anew."""
        self._turns = Turns(fair=self._local.queue_config.settings.fair_sharing is not None)

    def takes_news(self) -> bool:
        """False while jobs end faster than queues are looked over; else none would be admitted."""
        if len(self._to_wake) > BATCH:
            self._turns_owed = BATCH
        return not self._turns_owed

    def wake(self, queues: Iterable[str]) -> None:
        self._to_wake.update(queues)

    def prepare(self) -> bool:
        """Enter each queue's next line for its turn. True if that takes a further step."""
        for _ in range(BATCH):
            if self._to_wake:
                self._wake(self._to_wake.pop())
            elif self._backlog.stirred:
                self._enter(self._backlog.stirred.pop())
            else:
                return False
        return True

    def take_turn(self) -> tuple[bool, Line | None]:
        """Whether there may be more to do, and the line to try if it still has hope."""
        first = self._turns.first()
        self._is_borrowers_turn = bool(self._borrowers) and not (first and self._is_owner(first))
        if self._is_borrowers_turn:
            self._to_wake, self._borrowers = self._borrowers, set()
            return True, None
        owed = self._turns_owed
        self._turns_owed = max(owed - 1, 0) if first else 0
        if first is None:
            return owed > 0, None
        queue = first.queue.name
        self._backlog.stirred.add(queue)
        line = self._entered.pop(queue)
        line.offered = self._backlog.is_strict(queue) or self._has_hope(line)
        return True, line if line.offered else None

    def note_shortage(self, line: Line, blocked: Blocked) -> bool:
        """True if its first may now keep room."""
        # Jobs that never leave this cluster keep Kueue's BestEffortFIFO exactly.
        queue = line.cluster_queue
        if blocked.could_fit and ((line.needs and line.needs.copy) or self._leads_to_fleet(queue)):
            return self._overtakes.blocked(queue, line.ranks[0])
        self._overtakes.step_aside(line.ranks[0].key)
        return False

    def _wake(self, name: str) -> None:
        """Those who could only borrow wait until the owners are served: often nothing is left."""
        queue, lines = self._local.ledger[name], self._backlog.lines_in(name)
        at_once = self._is_borrowers_turn or queue.parent is None
        if at_once or any(_may_own(queue, line) for line in lines):
            self._backlog.wake(name, self._has_hope)
        elif lines:
            self._borrowers.add(name)

    def _is_owner(self, contender: Contender) -> bool:
        """Whether no borrower could come before it."""
        queue, usage = contender.queue, contender.usage
        cohorts = queue.path[1:] if self._local.queue_config.settings.fair_sharing else ()
        return not (contender.borrows or any(c.share_with(queue, usage) for c in cohorts))

    def _next_in(self, queue: str) -> Line | None:
        while (line := self._backlog.peek(queue)) and not self._has_hope(line):
            if self._backlog.is_strict(queue):
                break
            line.offered = False
        return line

    def _has_hope(self, line: Line) -> bool:
        blocked, rank = line.blocked, line.ranks[0]
        if blocked is None or blocked.obstacles is None:
            return True
        self.note_shortage(line, blocked)
        return hints.may_pass(
            self._local, line.cluster_queue, rank, blocked.obstacles
        ) or self._overtakes.is_overtaken(rank.key)

    def _enter(self, name: str) -> None:
        queue, line = self._local.ledger[name], self._next_in(name)
        if line is None:
            self._entered.pop(name, None)
            return self._turns.enter(queue, None)
        contender = self._contender(line)
        policy = self._local.queue_config.cluster_queues[name].spec.preemption
        if contender.borrows and policy.reclaim_within_cohort != "Never":
            line, contender = self._before_lending(line, contender)
        self._entered[name] = line
        return self._turns.enter(queue, contender)

    def _before_lending(self, first: Line, borrower: Contender) -> tuple[Line, Contender]:
        """Quota that a later line would take back at once is not lent, which spares an eviction."""
        name = first.cluster_queue
        for line in () if self._backlog.is_strict(name) else self._backlog.peek_further(name)[1:]:
            owner = self._contender(line)
            if owner.usage and owner.borrows < borrower.borrows and self._has_hope(line):
                both = Counter(owner.usage) + Counter(borrower.usage)
                if owner.queue.fits(both):
                    return line, owner
                # It may not pass the first. That one goes after all owners, before all borrowers.
                return first, owner._replace(borrows=owner.borrows + 0.5, rank=borrower.rank)
        return first, borrower

    def _contender(self, line: Line) -> Contender:
        assert line.needs is not None
        local, name, rank = self._local, line.cluster_queue, line.ranks[0]
        queue, demand = local.ledger[name], Demand(line.needs, name, rank)
        if queue.parent is None:
            return Contender(queue, {}, 0, rank)
        possible = local.choices(demand.smallest).possible
        fit = local.assign(demand) if len(possible) > 1 or demand.slack else None
        usage = fit.usage if isinstance(fit, Fit) else possible[0].usage if possible else {}
        if not (local.queue_config.cluster_queues[name].may_preempt or queue.fits(usage)):
            usage = {}  # it takes nothing, and must not delay those behind it that would
        return Contender(queue, usage, queue.height(usage), rank)


def _may_own(queue: Node, line: Line) -> bool:
    if line.blocked is None or line.blocked.obstacles is None:
        return True
    quota, used = queue.quota, queue.used
    return any(used.get(slot, 0) + n <= quota.get(slot, 0) for slot, n in line.blocked.obstacles)
