"""On random fleets, a job starts no later than its reservation said, at whatever time it was asked.

Limits are kept, and no job comes with a higher priority than an earlier one.
"""

import math
import os
import random
from dataclasses import replace

from fleetqueue.api import config, names, resources
from fleetqueue.api.config.queueing import Queueing
from fleetqueue.nodes.model import NodeInfo
from fleetqueue.sandbox.replay import clusters
from fleetqueue.sandbox.replay.clusters import ClusterSpec
from fleetqueue.sandbox.replay.engine import Replay
from fleetqueue.sandbox.replay.trace import Job
from fleetqueue.scheduler.backfill.guard import Backfill
from tests.scheduler.world import FAIR, GPU, PREEMPTS, RECLAIMS, queue
from tests.table import table

FIRST, _, LAST = os.environ.get("BACKFILL_SEEDS", "0-7").partition("-")
SEEDS = range(int(FIRST), int(LAST or FIRST) + 1)
SETTINGS = config.parse(b"")
TEAMS, TYPES = ("vision", "nlp", "speech"), ("a100", "h100")


def cluster(draw, name, *, teams, workers=(), min_run_time="0"):
    """`teams` gives each one's ClusterQueue, or is None for one queue with all the nodes."""
    sizes = {} if workers else {kind: draw.randint(1, 4) for kind in TYPES}
    nodes = {}
    for kind, number in ((kind, n) for kind, count in sizes.items() for n in range(count)):
        labels = {"gpu": kind, "rack": f"{kind}-{number // 2}"}
        labels[names.HOSTNAME_LABEL] = host = f"{name}-{kind}-{number}"
        nodes[host] = NodeInfo(labels, (), {GPU: 8, "pods": 110}, {GPU: 8, "pods": 110})
    levels = draw.choice([(), (names.HOSTNAME_LABEL,), ("rack", names.HOSTNAME_LABEL), ("rack",)])
    objects = [resources.TOPOLOGY.new("dc", spec={"levels": [{"nodeLabel": x} for x in levels]})]
    for kind in TYPES:
        spec = {"nodeLabels": {"gpu": kind}, "topologyName": "dc" if levels and nodes else None}
        fixed = {"annotations": {names.NODES_ANNOTATION: "Fixed"}}
        objects.append(resources.RESOURCE_FLAVOR.new(kind, metadata=fixed, spec=spec))
    whole = queue({kind: 8 * count for kind, count in sizes.items()} or 0, preemption=PREEMPTS)
    for team in TEAMS:
        spec = teams[team] if teams else whole
        backfills = {"annotations": {names.BACKFILL_ANNOTATION: "true"}}
        backfills["annotations"][names.MIN_RUN_TIME_ANNOTATION] = min_run_time
        if workers:
            spec = spec | {"admissionChecksStrategy": {"admissionChecks": [{"name": "fleet"}]}}
        owner = team if teams else "all"
        objects.append(resources.CLUSTER_QUEUE.new(owner, metadata=backfills, spec=spec))
        objects.append(resources.LOCAL_QUEUE.new(f"{team}/gpus", spec={"clusterQueue": owner}))
    parameters = {"apiGroup": "kueue.x-k8s.io", "kind": "MultiKueueConfig", "name": "all"}
    check = {"controllerName": names.MULTIKUEUE_CONTROLLER, "parameters": parameters}
    if workers:
        objects.append(resources.ADMISSION_CHECK.new("fleet", spec=check))
        objects.append(resources.MULTIKUEUE_CONFIG.new("all", spec={"clusters": list(workers)}))
    queues = clusters.config_of(objects, SETTINGS)
    return ClusterSpec(name, queues, nodes, {names.NAME_LABEL: name})


def random_replay(seed, min_run_time="0"):
    draw = random.Random(seed)
    rules = {
        "queueingStrategy": draw.choice(["BestEffortFIFO", "BestEffortFIFO", "StrictFIFO"]),
        "preemption": draw.choice([{}, PREEMPTS]),
    }
    if min_run_time != "0":
        rules["preemption"] = PREEMPTS
    teams = {t: queue({kind: draw.choice([16, 24, 99]) for kind in TYPES}, **rules) for t in TEAMS}
    sharing = draw.choice(["none", "pool", "pool and own", "lending", "lending", "reclaiming"])
    for team in TEAMS[: draw.choice([2, 3, 3])] if sharing != "none" else ():
        own = 0 if sharing == "pool" else draw.choice([4, 8, 16])
        reclaims = sharing == "reclaiming" and draw.random() < 0.5
        spec = rules | {"preemption": rules["preemption"] | (RECLAIMS if reclaims else {})}
        limits = draw.choice([{}, {}, {"borrowingLimit": 8}, {"lendingLimit": own // 2}])
        teams[team] = queue(dict.fromkeys(TYPES, own), **spec, limits=limits, cohortName="all")
    workers = [f"w{n}" for n in range(draw.choice([0, 1, 2]))]
    specs = [cluster(draw, "hub", teams=teams, workers=workers, min_run_time=min_run_time)]
    specs += [cluster(draw, name, teams=None) for name in workers]
    if sharing.startswith("pool"):
        pool = {"resourceGroups": queue(dict.fromkeys(TYPES, 24))["resourceGroups"]}
        cohort = clusters.config_of([resources.COHORT.new("all", spec=pool)], SETTINGS).cohorts
        specs[0] = specs[0]._replace(queues=replace(specs[0].queues, cohorts=cohort))
    jobs, time, endless = [], 1000, draw.choice([0, 0, 0.1])
    for number in range(40):
        time += draw.choice([0, 0, 30, 200, 600])
        limit = draw.choice([300, 900, 3600, 7200, 20000])
        pods, each = draw.choice([(1, 1), (1, 1), (1, 2), (1, 4), (2, 2), (3, 4), (1, 8), (2, 8)])
        job = Job(time, limit * draw.choice([1, 1, 0.9, 0.3]), pods * each, f"job-{number}")
        jobs.append(
            job._replace(
                pods=pods,
                limit=None if draw.random() < endless else limit,
                namespace=draw.choice(TEAMS),
                priority=-(number // 15),
                gpu_type=draw.choice(["", *TYPES]),
            )
        )
    if draw.random() < 0.25:
        fair = Queueing.model_validate(FAIR)
        specs[0] = specs[0]._replace(queues=replace(specs[0].queues, settings=fair))
    return Replay(jobs, specs, SETTINGS, packs=draw.random() < 0.5)


def play(seed, min_run_time="0"):
    """How many jobs had a reservation, how many passed one, and the promises that were broken."""
    replay, promised, broken = random_replay(seed, min_run_time), {}, []
    asked = -math.inf
    for _ in replay.steps():
        if replay.samples[-1].time <= asked >= replay.now - 1:
            continue  # only a message has settled since
        asked = replay.now
        for key, estimate in replay.forecast().estimates.items():
            if estimate.reserved and replay.outcomes[key].started is None:
                promised.setdefault(key, (replay.now, math.inf))
                promised[key] = promised[key][0], min(promised[key][1], estimate.start)
    outcomes, passers = replay.outcomes, set()
    for key, (since, start) in promised.items():
        job = outcomes[key]
        if job.started is None or job.started > start:
            broken.append(f"seed {seed}: {job.job.name} was told {start}, started {job.started}")
        else:
            later = (k for k, other in outcomes.items() if other.info.rank > job.info.rank)
            passers.update(k for k in later if since <= (outcomes[k].started or 0) < job.started)
    return len(promised), len(passers), broken


def test_backfill_never_delays_a_reserved_job_beyond_its_estimate():
    reserved, passed, broken = zip(*map(play, SEEDS), strict=True)
    assert [each for some in broken for each in some] == []
    assert min(sum(reserved), sum(passed)) >= 2 * len(SEEDS)


@table(
    "seed",
    {
        "a short job that waits for pods to be bound in their rack": 52,
        "an earlier job that is preempted elsewhere, and comes back": 111,
    },
)
def test_nor_does(seed):
    reserved, _, broken = play(seed)
    assert reserved and not broken


def test_nor_does_a_job_that_it_could_preempt_but_for_a_minimum_run_time(monkeypatch):
    stop, ran = Replay._stop, []

    def noting(self, outcome, *, for_good):
        held = self._first.workloads[outcome.info.key].reservation
        if held.admitted and not for_good:
            ran.append(self.now - held.admitted_at)
        stop(self, outcome, for_good=for_good)

    monkeypatch.setattr(Replay, "_stop", noting)
    reserved, _, broken = zip(*(play(seed, "40m") for seed in SEEDS), strict=True)
    assert [each for some in broken for each in some] == []
    assert sum(reserved) >= 2 * len(SEEDS)
    assert min(ran) >= 2400


def test_jobs_in_one_rack_do_not_take_turns_on_the_node_that_a_preemptor_has_freed(monkeypatch):
    stop = Replay._stop

    def counting(self, outcome, *, for_good):
        assert outcome.preemptions < 10
        stop(self, outcome, for_good=for_good)

    monkeypatch.setattr(Replay, "_stop", counting)
    replay = random_replay(96)
    list(replay.steps())
    assert any(each.preemptions for each in replay.outcomes.values())


def test_without_the_reservations_such_jobs_are_late(monkeypatch):
    monkeypatch.setattr(Backfill, "check", lambda self, workload, plan, now: plan)
    assert any(play(each)[2] for each in range(5))
