"""The benchmark of racks rejects an operator that gives out nodes wrongly."""

import pytest

from bench.rack_jobs import GPU, RackJob, faults


def a_job(rack="required", gpus=4, cpu=1000):
    return RackJob("train", "q0", 2, {GPU: gpus, "cpu": cpu}, rack)


CASES = {
    "a full node is not overfull": ([(a_job(), {"node-000": 2})], []),
    "a preferred rack may be left": ([(a_job("preferred"), {"node-063": 1, "node-064": 1})], []),
    "a required rack may not": (
        [(a_job(), {"node-063": 1, "node-064": 1})],
        ["train requires one rack, and has 2"],
    ),
    "two jobs overfill a node together": (
        [(a_job(), {"node-000": 2}), (a_job(gpus=1), {"node-000": 1, "node-001": 1})],
        [f"node-000 has too little {GPU}"],
    ),
    "CPU counts too": ([(a_job(cpu=48_001), {"node-000": 2})], ["node-000 has too little cpu"]),
    "every pod needs a place": (
        [(a_job(), {"node-000": 1})],
        ["train has 2 pods, and places for 1"],
    ),
    "a node must exist": (
        [(a_job(), {"node-640": 2})],
        ["train has nodes that do not exist: ['node-640']"],
    ),
}


@pytest.mark.parametrize("admitted, want", CASES.values(), ids=CASES)
def test_invalid_assignments_are_named(admitted, want):
    assert faults(admitted) == want
