"""How the connections to many workers share the event loop."""

import asyncio
from collections import Counter

import pytest

from fleetqueue.api import config
from fleetqueue.api.resources import MULTIKUEUE_CLUSTER
from fleetqueue.clusters import probe
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.pacing import Pacer
from fleetqueue.clusters.workers import Workers


@pytest.mark.parametrize("now", [0, 0.1, 3.999, 1234.5])
def test_probes_come_in_even_groups_and_none_later_than_the_interval(now):
    pauses = Counter(round(probe.until_next_probe(f"gpu-{n}", now), 6) for n in range(1000))
    assert len(pauses) == probe.GROUPS
    assert max(pauses.values()) < 50
    assert max(pauses) <= 4.01


def test_a_timer_that_fires_early_causes_no_second_probe():
    due = probe.until_next_probe("east", 0)
    assert probe.until_next_probe("east", due - 0.001) == pytest.approx(4.001)


@pytest.mark.looptime
async def test_a_worker_that_has_answered_does_not_wait_for_all_to_be_asked():
    pacer, steps = Pacer(), []

    async def connect(number):
        await pacer.first_turn()
        steps.append(("asked", number))
        await pacer.each([("watched", number)], steps.append)

    await asyncio.gather(*map(connect, range(10)))
    assert steps.index(("watched", 0)) < steps.index(("asked", 2))


@pytest.mark.parametrize(("size", "seconds"), [(2, 30), (1000, 250)])
def test_a_start_waits_longer_for_the_first_answers_of_a_large_fleet(size, seconds):
    local = LocalCluster(None, config.parse(b""), "kueue-system", [])
    spec = {"clusterSource": {"kubeConfig": {"location": "access"}}}
    for number in range(size):
        metadata = {"uid": str(number), "resourceVersion": "1"}
        cluster = MULTIKUEUE_CLUSTER.new(f"gpu-{number}", metadata=metadata, spec=spec)
        local.clusters.observe("ADDED", cluster)
    before = local.clock.now()
    assert before + seconds <= Workers(local).first_answers_due <= local.clock.now() + seconds
