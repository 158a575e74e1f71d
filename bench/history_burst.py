"""What a history costs a burst: the manager without one and with each database, in turn."""

from collections.abc import Iterator

import uvloop

from bench import flow
from bench.arena import OUR_CONFIG, Fleetqueue, arena
from bench.compare import BURST_JOBS, Sample
from e2e.fleet.viewing import await_view
from e2e.support.waiting import eventually
from fleetqueue.api.view import HISTORY
from fleetqueue.history.queries import Search
from fleetqueue.history.sql.store import Store
from tests.history import postgresql

COLUMNS = NONE, SQLITE, POSTGRESQL = "No history", "SQLite", "PostgreSQL"


def play(rounds: int) -> Iterator[Sample]:
    with arena(2) as servers, postgresql.running() as server:
        manager, operators = servers.provider.manager, Fleetqueue(servers)
        uvloop.run(flow.burst(servers, operators, BURST_JOBS))  # so that the servers are warm
        for number in range(rounds):
            urls = "", f"sqlite:///{servers.directory}/{number}.db", server.new_database()
            turns = list(zip(COLUMNS, urls, strict=True))
            # None is always first or last, in case the servers slow down as they fill.
            for name, url in turns[number % 3 :] + turns[: number % 3]:
                operators.kill(manager)
                config = OUR_CONFIG | {"fleetqueue": {"history": {"database": url}}}
                servers.provider.start_operator(manager, config)
                await_view(servers.manager)
                if url:
                    servers.manager.list(HISTORY)  # it has loaded its libraries
                burst = uvloop.run(flow.burst(servers, operators, BURST_JOBS))
                if url:
                    _check_saved(url)
                yield Sample("Jobs a second", name, burst.jobs_a_second)
                yield Sample("Operators' CPU a job, ms", name, burst.operators_ms)
                yield Sample("Writes a job", name, sum(burst.writes.values()))


def _check_saved(url: str) -> None:
    store, jobs = Store(url), BURST_JOBS + flow.WARM_UP_JOBS
    succeeded = Search({"reason": "Succeeded"}, limit=2 * jobs)
    eventually(lambda: len(store.page(succeeded)[0]), jobs)
    store.database.close()
