"""The CPU time of choosing a worker, by the size of the fleet. No API server is involved.

Jobs differ in size, priority, labels and queue. Workers differ in their quota, their GPU type and
what they already run. Nearly all have room.
"""

import gc
import time
from random import Random

from fleetqueue.cli import COLLECTOR_THRESHOLD
from tests.scheduler.varied import VariedFleet, a_job, queue

FLEETS = (10, 100, 1000)
FLAVORS = ("a100", "h100")
JOBS = 50


def milliseconds_a_job(workers: int, *, with_nodes: bool) -> tuple[float, float]:
    """For the first job, which finds nothing remembered, and for each later one."""
    random = Random(0)
    sizes = {f"worker-{number}": 8 * random.randrange(6, 20) for number in range(workers)}
    specs = {name: queue({random.choice(FLAVORS): gpus}) for name, gpus in sizes.items()}
    world = VariedFleet(dict.fromkeys(FLAVORS, 100 * JOBS), specs)
    for name, gpus in sizes.items():
        [flavor] = world.worker_configs[name].flavors
        used = random.randrange(1, gpus // 2)
        world.running(f"theirs-{name}", used, on=name, local=True, flavor=flavor)
        if with_nodes:
            world.give_nodes(name, gpus // 8)
    world.run()
    times = []
    for name in (f"job-{number}" for number in range(1 + JOBS)):
        job, began = a_job(random), time.process_time()
        world.submit(name, **job).start(name)
        times.append(1000 * (time.process_time() - began))
    return times[0], sum(times[1:]) / JOBS


if __name__ == "__main__":
    gc.set_threshold(COLLECTOR_THRESHOLD)
    for size in FLEETS:
        for known, with_nodes in {"quota": False, "quota and nodes": True}.items():
            first, later = milliseconds_a_job(size, with_nodes=with_nodes)
            print(
                f"{size:,} workers, {known}: {later:.1f} ms to place a job, {first:.0f} the first"
            )
