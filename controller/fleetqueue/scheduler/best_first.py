"""Finds the best worker that can start a job now, and tries as few as it can.

Each plugin says what a worker could score at most. Workers are tried in that order, until none is
left that could beat the best so far. So the choice is the one that trying all would make.
"""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat
from operator import itemgetter

from fleetqueue.scheduler.framework import Framework
from fleetqueue.scheduler.plan import Plan, QueuedWorkload
from fleetqueue.scheduler.shortlist import QuotaIndex, Shortlist
from fleetqueue.scheduler.workers import WorkerInfo

_Merit = tuple[float, ...]
"""The scores, and then the negated places of the choice of flavors and of the worker."""
_Try = Callable[[int, WorkerInfo], tuple[Plan, list[float]] | None]


def best_worker(
    variants: Sequence[QueuedWorkload],
    workers: Sequence[WorkerInfo],
    index: QuotaIndex,
    framework: Framework,
    start: _Try,
) -> Plan | None:
    """`start` gives the plan and its scores, if a variant can start on a worker now."""
    index.catch_up(variants[0].queue, workers)
    lists: list[Iterable[tuple[_Merit, Shortlist | None]]] = []
    for number, variant in enumerate(variants):
        shortlists, unsure = index.shortlists(variant, workers)
        unbounded = [math.inf] * len(framework.score)
        lists.append([((*unbounded, -number, -place), None) for place in unsure])
        lists += (zip(_at_most(variant, -number, s, framework), repeat(s)) for s in shortlists)
    chosen: Plan | None = None
    highest: _Merit = ()
    for at_most, shortlist in heapq.merge(*lists, key=itemgetter(0), reverse=True):
        if at_most <= highest:
            break
        number, worker, places = -int(at_most[-2]), workers[-int(at_most[-1])], at_most[-2:]
        if chosen and shortlist:  # a bound was loose, and scores cost less than a dry run
            about = variants[number], worker, shortlist.assignments[worker]
            if (*(score(*about) for score in framework.score), *places) <= highest:
                continue
        if found := start(number, worker):
            plan, scores = found
            if (merit := (*scores, *places)) > highest:
                chosen, highest = plan, merit
    return chosen


def _at_most(
    workload: QueuedWorkload,
    place: int,
    shortlist: Shortlist,
    framework: Framework,
) -> Iterator[_Merit]:
    """For each of its workers, the highest first."""
    columns = [max_scores(workload, shortlist) for max_scores in framework.max_scores]
    places = shortlist.table.places
    columns += [place, [-places[row] for row in shortlist.rows]]
    varying = [column for column in columns if isinstance(column, list)]
    for row in map(iter, sorted(zip(*varying, strict=True), reverse=True)):
        yield tuple(next(row) if isinstance(column, list) else column for column in columns)
