"""Runs the seeds. `SIMULATION_SEEDS=0-999` chooses others, and a single one prints its history."""

import gc
import os
import subprocess
import sys
from collections import Counter
from functools import cache
from pathlib import Path

import pytest

from fleetqueue.controllers.multikueue.sync import SyncController
from fleetqueue.scheduler.backfill import guard, passers
from tests.simulation.storm import Storm

DEFAULT_SEEDS = 25
REPLAYED = 4
FAULTS = {
    *("a crash after a write", "a lost election", "stop the manager for long"),
    *("stop a workers operator for a while", "a restart during a fence"),
    *("a lost request", "a lost reply", "a late write", "a busy server"),
    *("a stalled watch", "an expired watch", "cut or mend a link", "lose a busy worker for long"),
    *("delete a job", "delete a remote job", "change a priority", "switch a workload off or on"),
    *("finish a pod", "fail a pod", "take a name on a worker", "submit on a worker"),
    *("evacuate a lost worker", "a job that waits for its worker"),
    *("restore an old backup", "an adoption", "a confirmed sweep"),
    *("a drained Node", "an eviction for NodeDrain"),
    *("a drained MultiKueueCluster", "an eviction for ClusterDrain"),
    *("an eviction for Preempted", "a preemption on a worker"),
    *("an eviction for DeactivatedDueToFenceExpired", "an eviction for PodsReadyTimeout"),
}


def storm(seed):
    gc.collect(1)  # the last fleet, before this one would have to be visited too
    with pytest.MonkeyPatch.context() as monkeypatch:
        for module in (guard, passers):  # a run is too short for a job to wait as long as usual
            monkeypatch.setattr(module, "RESERVE_AFTER_SECONDS", 0)
        return Storm(seed).run().fleet


@cache
def replayed():
    """Two tests share this run."""
    fleet = storm(REPLAYED)
    return fleet.faults, str(fleet.history)


def seeds():
    text = os.environ.get("SIMULATION_SEEDS", f"0-{DEFAULT_SEEDS - 1}")
    first, _, last = text.partition("-")
    if not (first.isdecimal() and (last or first).isdecimal() and int(first) <= int(last or first)):
        pytest.fail(f"SIMULATION_SEEDS: {text!r} is neither a seed nor a range, such as 0-999")
    return range(int(first), int(last or first) + 1)


@pytest.mark.xdist_group("storms")
def test_the_rules_hold_through_every_fault():
    chosen, fired = seeds(), Counter()
    if len(chosen) == 1:
        print(storm(chosen[0]).history)
        return
    for seed in chosen:
        fired += replayed()[0] if seed == REPLAYED else storm(seed).faults
    if len(chosen) >= DEFAULT_SEEDS:
        # Any change to the product deals the faults anew, so a rare one may need further seeds.
        for seed in range(chosen.stop, chosen.stop + 3 * DEFAULT_SEEDS):
            if fired.keys() >= FAULTS:
                break
            fired += storm(seed).faults
        assert FAULTS - fired.keys() == set()


def test_a_controller_that_misses_a_change_is_caught_and_the_seed_is_named(monkeypatch):
    def without_remote_changes(controller):
        missed = controller._worker.remote_changes
        return [watch for watch in watches(controller) if watch.source is not missed]

    watches = SyncController.watches
    monkeypatch.setattr(SyncController, "watches", without_remote_changes)
    with pytest.raises(AssertionError) as failure:
        for seed in range(DEFAULT_SEEDS):
            storm(seed)
    assert failure.value.__notes__ == [f"Replay it with SIMULATION_SEEDS={seed}"]


@pytest.mark.xdist_group("storms")
def test_a_seed_replays_exactly_in_another_process():
    """There, sets of strings have another order, and no other test has left anything behind."""
    program = (
        "from tests import conftest; from tests.simulation.test_storms import replayed;"
        "print(replayed()[1])"
    )
    hash_seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    there = subprocess.check_output(
        [sys.executable, "-c", program],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": hash_seed},
        text=True,
    ).splitlines()
    here = replayed()[1].splitlines()
    assert len(here) > 500
    assert (
        next((pair for pair in zip(here, there, strict=True) if pair[0] != pair[1]), None) is None
    )
