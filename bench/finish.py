"""What one finishing job costs the pure scheduler of a manager, by the size of its backlog.

Jobs differ in size, priority, labels and queue, in five teams on three workers. The times include
starting the jobs that take its place. No API server is involved.
"""

import gc
import statistics
import time
from random import Random

from fleetqueue.cli import COLLECTOR_THRESHOLD
from fleetqueue.scheduler.backfill.passers import RESERVE_AFTER_SECONDS
from tests.scheduler.varied import VariedFleet, a_job, queue

SIZES = (500, 5000)
CASES = ("manager's quota", "workers' quota", "nodes", "reservations", "equal jobs that avoid")
WORKERS = {"east": 32, "west": 24, "lab": 16}
FINISHES = 20


def a_backlog(case: str, waiting: int, random: Random) -> VariedFleet:
    """`case` names what holds the jobs back."""
    specs = {name: queue({"a100": gpus}) for name, gpus in WORKERS.items()}
    world = VariedFleet({"a100": 50 if case == "manager's quota" else 500}, specs)
    for name, gpus in WORKERS.items() if case == "nodes" else ():
        world.give_nodes(name, gpus // 8)
    equal = a_job(Random(1)) | {"avoid": "app=train"}
    for number in range(waiting):
        job = a_job(random)
        if case == "equal jobs that avoid":
            job = equal | {"labels": job["labels"]}
        world.enqueue(f"job-{number}", **job)
    world.start_granted()
    world.run(seconds=RESERVE_AFTER_SECONDS if case == "reservations" else 1).start_granted()
    return world


def measure(case: str, waiting: int) -> dict[str, float]:
    random = Random(0)
    world = a_backlog(case, waiting, random)
    times, rewritten, started = [], [], 0
    gc.collect()
    for _ in range(FINISHES):
        running = [name for name, info in world.infos.items() if info.reservation]
        began = time.process_time()
        new, told = world.finish(random.choice(running)).start_granted()
        _, settled = world.run(seconds=1).start_granted()
        times.append(1000 * (time.process_time() - began))
        rewritten.append(len(told | settled))
        started += len(new)
    return {
        "ms a finish": statistics.mean(times),
        "ms at most": max(times),
        "reasons rewritten at most": max(rewritten),
        "starts a finish": started / FINISHES,
    }


if __name__ == "__main__":
    gc.set_threshold(COLLECTOR_THRESHOLD)
    for size in SIZES:
        for case in CASES:
            figures = ", ".join(f"{round(v, 1):g} {k}" for k, v in measure(case, size).items())
            print(f"{size:,} waiting, {case}: {figures}", flush=True)
