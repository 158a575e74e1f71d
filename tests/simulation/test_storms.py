"""Runs the seeds. `SIMULATION_SEEDS=0-999` chooses others, and a single one prints its history."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from fleetqueue.scheduler.plugins import starvation
from tests.simulation.storm import Storm

DEFAULT_SEEDS = 32
FAULTS = (
    *("a crash after a write", "a lost election", "stop the manager for long"),
    *("a lost request", "a lost reply", "a late write", "a busy server"),
    *("a stalled watch", "an expired watch", "cut or mend a link", "outlast the timeout"),
    *("delete a job", "delete a remote job", "change a priority", "switch a workload off or on"),
    *("finish a pod", "fail a pod", "take a name on a worker", "submit on a worker"),
    *("evacuate a lost worker", "a job that waits for its worker"),
    *("restore an old backup", "an adoption", "a confirmed sweep"),
    *("a drained Node", "an eviction for NodeDrain"),
    *("a drained MultiKueueCluster", "an eviction for ClusterDrain"),
    *("an eviction for Preempted", "a preemption on a worker"),
    *("an eviction for DeactivatedDueToFenceExpired", "an eviction for PodsReadyTimeout"),
)


@pytest.fixture(autouse=True)
def quota_is_kept_early(monkeypatch):
    """A run has too few jobs for the usual number to pass one."""
    monkeypatch.setattr(starvation, "MAX_OVERTAKES", 2)


def seeds():
    text = os.environ.get("SIMULATION_SEEDS", f"0-{DEFAULT_SEEDS - 1}")
    first, _, last = text.partition("-")
    if not (first.isdecimal() and (last or first).isdecimal() and int(first) <= int(last or first)):
        pytest.fail(f"SIMULATION_SEEDS: {text!r} is neither a seed nor a range, such as 0-999")
    return range(int(first), int(last or first) + 1)


def test_the_rules_hold_through_every_fault():
    chosen, fired = seeds(), Counter()
    for seed in chosen:
        fleet = Storm(seed).run().fleet
        fired += fleet.faults
    if len(chosen) == 1:
        print(fleet.history)
    if len(chosen) >= DEFAULT_SEEDS:
        assert [fault for fault in FAULTS if not fired[fault]] == []


def test_a_seed_replays_exactly_in_another_process():
    """There, sets of strings have another order."""
    program = "from tests.simulation.storm import Storm; print(Storm(4).run().fleet.history)"
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", program],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            text=True,
        ).splitlines()
        for hash_seed in "12"
    )
    assert len(first) > 500
    assert (
        next((pair for pair in zip(first, second, strict=True) if pair[0] != pair[1]), None) is None
    )
