"""The history with a million attempts in one month, on SQLite and on PostgreSQL.

They are asked for through the view's handler over HTTP, in a process of its own whose memory is
measured. It is all done first with a hundredth of them.
"""

import argparse
import asyncio
import multiprocessing
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from bench.chart import figure
from bench.history_seeding import MONTH, NOW, RUNNING, fill
from fleetqueue.api.config import Configuration
from fleetqueue.api.view import GPU_HOURS, HISTORY
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.history.archive import Archive
from fleetqueue.visibility.server import endpoints, history
from tests.history import postgresql

ROUNDS = 5
USAGE, ATTEMPTS = GPU_HOURS.collection(), HISTORY.collection()
QUESTIONS = {
    "`usage` for a month by team, user and flavor": f"{USAGE}?since=30d&by=team,user,flavor",
    "`usage` for a month by team and day": f"{USAGE}?since=30d&by=team&step=1d",
    "`usage` for two days by team and hour": f"{USAGE}?since=2d&by=team&step=1h",
    "`usage` for a month of one team": f"{GPU_HOURS.collection('team-3')}?since=30d&by=user",
    "`history`, the first page": ATTEMPTS,
    "`history`, a page from the middle": f"{ATTEMPTS}?continue={NOW - MONTH // 2}-1",
    "`history` of one team's failures": f"{HISTORY.collection('team-3')}?reason=Failed",
    "`history` of one job": f"{ATTEMPTS}?job=train-77-5",
    "`history`, a search that reads all and finds none": f"{ATTEMPTS}?job=absent*",
}


def ask(url: str, gpu_hours: float) -> dict[str, float]:
    figures = asyncio.run(_ask(url, gpu_hours))
    status = Path("/proc/self/status").read_text()
    return figures | {"Peak memory, MiB": int(status.split("VmHWM:")[1].split()[0]) / 1024}


async def _allows_all(_: object) -> bool:
    return True


async def _ask(url: str, gpu_hours: float) -> dict[str, float]:
    clock: Any = SimpleNamespace(now=lambda: NOW)
    local, archive = LocalCluster(clock, Configuration(), "kueue-system", (), clock), Archive(url)
    sources: Any = {"local": local, "archive": archive, "fleet": None}  # no log is asked for
    app, figures = web.Application(), {}
    for endpoint in (e for e in endpoints.ENDPOINTS if e.resource in history.RESOURCES):
        answer = partial(history.answer, endpoint=endpoint, allows=_allows_all, **sources)
        app.add_routes(web.get(path, answer) for path in endpoint.paths)
    await archive.call(lambda store: store.expire(0))  # the imports
    async with TestClient(TestServer(app), raise_for_status=True) as client:
        for question, path in QUESTIONS.items():
            times = []
            for _ in range(ROUNDS):
                began = time.monotonic()
                items = (await (await client.get(path)).json())["items"]
                times.append(1000 * (time.monotonic() - began))
            figures[f"{question}, ms"] = statistics.median(times)
            if bool(items) == ("absent" in path):
                raise SystemExit(f"{question}: {len(items)} items is wrong")
            counted = sum(item.get("gpuHours", 0) for item in items)
            if path.startswith(f"{USAGE}?since=30d") and abs(counted - gpu_hours) > 0.01:
                raise SystemExit(f"{question}: {counted} GPU-hours, and a plain sum is {gpu_hours}")
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.history", description=__doc__)
    parser.add_argument("--attempts", type=int, default=1_000_000)
    parser.add_argument("--only", choices=("SQLite", "PostgreSQL"))
    options = parser.parse_args()
    if options.attempts < 10 * RUNNING:
        parser.error(f"--attempts must be at least {10 * RUNNING}")
    if options.only != "SQLite" and not postgresql.programs():
        parser.error(postgresql.MISSING)
    columns: dict[str, dict[str, float]] = {}
    for name in [options.only] if options.only else ["SQLite", "PostgreSQL"]:
        for count in (max(options.attempts // 100, 5 * RUNNING), options.attempts):
            with ExitStack() as stack:
                if name == "SQLite":
                    directory = stack.enter_context(tempfile.TemporaryDirectory())
                    url = f"sqlite:///{directory}/history.db"
                else:
                    url = stack.enter_context(postgresql.running()).new_database()
                rate, gpu_hours = fill(url, count)
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    figures = process.submit(ask, url, gpu_hours).result()
            columns[f"{name}, {count:,}"] = figures | {"Attempts saved a second, when full": rate}
            print(f"{name}, {count:,}: {columns[f'{name}, {count:,}']}", file=sys.stderr)
    print(f"| Measure | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for measure in next(iter(columns.values())):
        print(f"| {measure} | {' | '.join(figure(each[measure]) for each in columns.values())} |")


if __name__ == "__main__":
    main()
