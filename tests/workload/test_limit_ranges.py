"""Pods that the API server would refuse take no quota."""

from fleetqueue.workload import limit_ranges
from fleetqueue.workload.limit_ranges import LimitRange
from tests.scheduler.world import GPU, PREEMPTS, World, queue, queue_config
from tests.table import table


def a_pod(*containers):
    """From each container's request and limit of CPU."""
    stated = [zip(("requests", "limits"), pair, strict=True) for pair in containers]
    return {"containers": [{"resources": {f: {"cpu": n} for f, n in s if n}} for s in stated]}


def each(kind, **rules):
    return {"type": kind, **{rule: {"cpu": amount} for rule, amount in rules.items()}}


CASES = {
    "within its range": (a_pod((1, 2)), each("Container", min=1, max=2), None),
    "a request above its limit": (a_pod((3, 2)), each("Pod"), "above its limit of 2 cpu"),
    "above the default limit": (a_pod((3, None)), each("Container", default=2), "default limit"),
    "above the max": (a_pod((1, 4)), each("Container", max=2), "at most 2 cpu for each Container"),
    "below the min": (a_pod(("500m", 2)), each("Container", min=1), "at least 1 cpu"),
    "a limit stands in for the request": (a_pod((None, 2)), each("Container", min=2), None),
    "too far apart": (a_pod((1, 4)), each("Container", maxLimitRequestRatio=2), "2 times"),
    "together above the max": (a_pod((1, 2), (1, 2)), each("Pod", max=3), "for each Pod"),
    "no limit where there is a max": (a_pod((1, None)), each("Pod", max=3), "for each Pod"),
}


@table("pod, item, cause", CASES)
def test_a_pod_with(pod, item, cause):
    found = limit_ranges.violation(pod, [LimitRange("caps", [item])])
    assert cause in found if cause else found is None


CAPPED = {"ml/caps": LimitRange("caps", [{"type": "Container", "max": {GPU: 2}}])}


def test_such_a_job_evicts_nobody_and_runs_once_the_limit_range_has_gone():
    world = World(queue(4, preemption=PREEMPTS), limit_ranges=CAPPED).running("valid", 2)
    assert 'LimitRange "caps"' in world.submit("urgent", 4, priority=9).why("urgent")
    assert world.evictions == {}
    world.configure(queue(4, preemption=PREEMPTS))
    assert world.run().evictions == {"urgent": ["valid"]}


def test_a_worker_that_would_refuse_its_pods_is_passed_over():
    world = World(queue(99), {"east": queue(4), "west": queue(8)})
    world.worker("east", queue_config=queue_config({"q": queue(4)}, limit_ranges=CAPPED))
    assert world.submit("a", 4).sent_to("a") == ["west"]
