"""The CPU time of choosing a worker, by the size of the fleet. No API server is involved."""

import time

from tests.scheduler.world import World, queue

FLEETS = (10, 100, 1000)
JOBS = 50


def milliseconds_a_job(workers: int) -> float:
    """Every worker has room, so each has to be tried and scored."""
    world = World(queue(10 * JOBS), {f"worker-{number}": queue(64) for number in range(workers)})
    world.submit("warm").start("warm")
    began = time.process_time()
    for name in (f"job-{number}" for number in range(JOBS)):
        world.submit(name).start(name)
    return 1000 * (time.process_time() - began) / JOBS


if __name__ == "__main__":
    for size in FLEETS:
        print(f"{size:,} workers: {milliseconds_a_job(size):.1f} ms to place a job")
