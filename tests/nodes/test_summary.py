import random

import orjson

from fleetqueue.api.models.nodes import NodeSummary
from fleetqueue.nodes import summary
from fleetqueue.nodes.allocation import PodShape
from fleetqueue.nodes.cache import NodeCache
from fleetqueue.nodes.filters import NodeFilter, PodConstraints
from fleetqueue.nodes.model import HOSTNAME, NodeInfo, PodInfo
from tests.scheduler.world import GPU, World, queue
from tests.simulation import manifests


def cluster(size):
    cache, draw = NodeCache(), random.Random(size)
    for number in range(size):
        labels = {"gpu": ["a100", "h100"][number % 2], "rack": f"r{number // 4}"}
        cache.inventory.set(name := f"n{number}", NodeInfo.of(manifests.node(name, labels=labels)))
        requests = {"cpu": draw.randint(1, 60_000), GPU: number % 3, "pods": 1}
        cache.observe(None, PodInfo(name, "", "", "", name, None, requests))
    return cache


def published(cache, placed=None):
    classes = summary.classify(cache.inventory, {"gpu"})
    return summary.summarize(cache, classes, placed or {}, placed or {}, 0)


def loaded(content):
    return summary.load(NodeSummary.model_validate(content), str)


def slots(cache, gpus, cpu=1, **selector):
    wanted = NodeFilter.of(PodConstraints(nodeSelector=selector), (), ())
    return cache.now.fit(PodShape((("cpu", cpu), (GPU, gpus)), wanted)).slots


def test_ten_times_the_nodes_and_pods_make_a_summary_no_larger():
    small, large = (len(orjson.dumps(published(cluster(size)))) for size in (200, 2000))
    assert large < 1.1 * small


def test_a_large_cluster_keeps_its_accelerators_exact_and_never_looks_fuller_than_it_is():
    cache = cluster(300)
    seen = loaded(published(cache))
    for gpus in (1, 7, 8):
        assert slots(seen, gpus, gpu="h100") == slots(cache, gpus, gpu="h100") > 0
        assert slots(seen, gpus, cpu=30_000) >= slots(cache, gpus, cpu=30_000) > 0
    assert slots(seen, 1, **{HOSTNAME: "n7"}) >= slots(cache, 1, **{HOSTNAME: "n7"}) > 0
    assert slots(seen, 1, gpu="v100") == slots(seen, 1, unheard_of="x") == 0


def test_a_small_cluster_is_known_down_to_the_hostname():
    cache = cluster(8)
    assert slots(loaded(published(cache)), 1, **{HOSTNAME: "n4"}) == 7


def test_past_the_limit_the_most_important_jobs_are_counted_but_not_listed(monkeypatch):
    monkeypatch.setattr(summary, "MAX_LISTED", 2)
    cache, world = cluster(4), World(queue(99))
    for priority in range(4):
        world.running(name := f"job-{priority}", 4, priority)
        cache.observe(None, PodInfo(name, "", f"ml/{name}", "", f"n{priority}", None, {GPU: 4}))
    content = published(cache, world.scheduler.local.holders)
    seen = loaded(content)
    assert (set(seen.workloads), "unlistedBefore" in content) == ({"ml/job-0", "ml/job-1"}, True)
    assert slots(seen, 1) == slots(cache, 1)
