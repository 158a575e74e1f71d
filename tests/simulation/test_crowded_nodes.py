"""Mixed jobs on fixed pools of two GPU types, through cordons, cuts and restarts.

After every write, `rules.py` checks that the flavor which is charged is the one that runs.
"""

import os
from contextlib import suppress

import pytest

from fleetqueue.api import conditions, names
from fleetqueue.api.objects import is_deleting
from fleetqueue.api.resources import NODE
from fleetqueue.api.times import parse_time
from tests.apiserver.errors import Refused
from tests.scenarios.gpu_lab import NODES, TEAMS, GpuLab, pod
from tests.scenarios.lab import merge
from tests.simulation.manifests import PRIORITIES

FIRST, _, LAST = os.environ.get("CROWD_SEEDS", "1-2").partition("-")
STEPS = 60
NAMES = [f"{w}-{kind}-{n + 1}" for w in NODES for kind in NODES[w] for n in range(NODES[w][kind])]


def submit(lab, jobs):
    draw = lab.random
    team, gpus = draw.choice(list(TEAMS)), draw.choice([1, 2, 3, 4, 4, 8])
    template = pod(gpus, draw.choice([None, *TEAMS[team]]))
    with suppress(Refused):  # the operator is starting
        job = lab.send(
            f"job-{len(jobs)}",
            queue=team,
            template=template,
            pods=draw.choice([1, 1, 2]),
            priority=draw.choice(list(PRIORITIES)),
            stops_in=draw.choice([0.05, 5]),
        )
        jobs.append(job)


def finish(lab, jobs):
    for worker, job in ((w, job) for job in jobs for w in lab.workers):
        pods = worker.pods(job.name)
        if pods and all(p["status"]["phase"] == "Running" and not is_deleting(p) for p in pods):
            lab.end_pods(job.name, on=worker.name)
            yield job


def disturb(lab):
    draw = lab.random
    match draw.randrange(3):
        case 0:
            cluster = draw.choice(list(lab.clusters.values()))
            cluster.kill_operator()
            cluster.start_operator()
        case 1:
            link = lab.link(draw.choice(list(NODES)))
            link.cut()
            lab.time.later(draw.uniform(1, 10), link.mend)
        case 2:
            cordon(lab, node := draw.choice(NAMES), True)
            lab.time.later(draw.uniform(1, 20), cordon, lab, node, False)


def cordon(lab, node, cordoned):
    merge(lab[node.partition("-")[0]], NODE, node, unschedulable=cordoned)


def longest_without_a_node(lab):
    now = lab.manager.clock.now()
    pods = (p for worker in lab.workers for p in worker.pods() if not p["spec"].get("nodeName"))
    return max((now - parse_time(p["metadata"]["creationTimestamp"]) for p in pods), default=0)


@pytest.mark.parametrize("seed", range(int(FIRST), int(LAST or FIRST) + 1))
def test_every_job_completes_and_no_pod_waits_a_minute_for_a_node(seed):
    dispatcher = names.ALL_AT_ONCE if seed % 3 == 2 else names.BEST_FIT
    with GpuLab(seed=seed, config={"multiKueue": {"dispatcherName": dispatcher}}) as lab:
        jobs = []
        for _ in range(STEPS):
            roll = lab.random.random()
            if roll < 0.55:
                submit(lab, jobs)
            elif roll < 0.9:
                next(finish(lab, lab.random.sample(jobs, len(jobs))), None)
            else:
                disturb(lab)
            lab.advance(lab.random.choice([0.01, 0.01, 0.5, 3]))
            assert longest_without_a_node(lab) < 60

        def are_all_complete():
            list(finish(lab, jobs))
            assert longest_without_a_node(lab) < 60
            return all(conditions.is_true(job.job(), "Complete") for job in jobs)

        lab.wait_until(are_all_complete, 600, step=2)
        assert {job.assignment["flavors"]["nvidia.com/gpu"] for job in jobs} == {"a100", "h100"}
