"""Runs the seeds, and shows that the simulation can fail."""

import math
import os
from collections import Counter
from dataclasses import replace

import pytest

from fleetqueue.multikueue import sync
from fleetqueue.scheduler.plugins import ruled_out, starvation
from fleetqueue.workload import model
from fleetqueue.workload.status import Record
from tests.simulation.history import told
from tests.simulation.simulation import QUICK_SEEDS, Simulation

FAULTS = (
    *("crash", "lost request", "lost reply", "stall a watch", "expire a watch"),
    *("cut or mend a link", "delete a job", "delete a remote job", "change a priority"),
)


@pytest.fixture(autouse=True)
def room_is_kept_early(monkeypatch):
    """A run has too few jobs for the usual number to pass one."""
    monkeypatch.setattr(starvation, "MAX_OVERTAKES", 2)


@pytest.fixture(autouse=True)
def a_worker_that_is_ruled_out_is_asked_once_more(monkeypatch):
    """No worker's quota changes here, and asking for ever would never come to rest."""
    monkeypatch.setattr(ruled_out, "RETRY_SECONDS", (30, math.inf))


def seeds():
    text = os.environ.get("SIMULATION_SEEDS", f"0-{QUICK_SEEDS - 1}")
    first, _, last = text.partition("-")
    if not (first.isdecimal() and (last or first).isdecimal() and int(first) <= int(last or first)):
        pytest.fail(f"SIMULATION_SEEDS: {text!r} is neither a seed nor a range, such as 0-999")
    return range(int(first), int(last or first) + 1)


def run(seed, *, tell=False):
    simulation = Simulation(seed)
    try:
        simulation.run()
    except Exception as error:
        error.add_note(f"Replay it with SIMULATION_SEEDS={seed}")
        raise
    finally:
        if tell:
            print(told(simulation))
    return simulation


def test_the_five_rules_hold_through_every_fault():
    chosen, fired = seeds(), Counter()
    for seed in chosen:
        fired += run(seed, tell=len(chosen) == 1).faults
    if len(chosen) >= QUICK_SEEDS:
        assert [fault for fault in FAULTS if not fired[fault]] == []


def test_a_seed_replays_exactly():
    assert told(run(QUICK_SEEDS)) == told(run(QUICK_SEEDS)) != told(run(QUICK_SEEDS + 1))


def test_creating_the_job_before_the_winner_is_recorded_is_caught(monkeypatch):
    decide = sync.decide

    def hasty(situation, now):
        local, copy = situation.workload, situation.view.copy
        if local and copy and model.may_run(copy) and model.nominees_of(local):
            record = Record(local, now)
            record.assign(situation.worker, "fleet")
            record.admit_if_ready()
            situation = replace(
                situation, workload=record.workload, rival_copy=False, rival_job=False
            )
        return decide(situation, now)

    monkeypatch.setattr(sync, "decide", hasty)
    with pytest.raises(AssertionError, match="runs in two places") as failure:
        for seed in range(QUICK_SEEDS):
            run(seed)
    assert failure.value.__notes__ == [f"Replay it with SIMULATION_SEEDS={seed}"]
