"""What a Store keeps of large objects."""

import base64
import tracemalloc
from random import Random

import orjson

from fleetqueue.api.objects import Resource
from fleetqueue.api.resources import WORKLOAD
from fleetqueue.kube.packing import LARGE, pack, unpack
from fleetqueue.kube.store import Store

JOB = Resource("batch/v1", "Job", "jobs")


def a_template(seed):
    random = Random(seed)
    values = (base64.b64encode(random.randbytes(750)).decode() for _ in range(200))
    env = [{"name": f"V{number}", "value": value} for number, value in enumerate(values)]
    env.append({"name": "P", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}})
    return {"spec": {"containers": [{"name": "main", "env": env}]}}


def test_a_job_and_its_workload_hold_one_environment_and_only_while_they_exist():
    jobs, workloads = Store(JOB, bool), Store(WORKLOAD, bool)

    def observe(event, number):
        template, metadata = a_template(number), {"uid": str(number), "resourceVersion": "1"}
        ordered = orjson.loads(orjson.dumps(template, option=orjson.OPT_SORT_KEYS))
        for store, spec in (jobs, {"template": template}), (workloads, {"podSets": [ordered]}):
            store.observe(event, store.resource.new(f"ml/{number}", metadata=metadata, spec=spec))

    tracemalloc.start()
    try:
        for number in range(5):
            observe("ADDED", number)
        held, _ = tracemalloc.get_traced_memory()
        assert jobs.get("ml/3")["spec"] == {"template": a_template(3)}
        assert workloads.get("ml/3")["spec"] == {"podSets": [a_template(3)]}
        for number in range(5):
            observe("DELETED", number)
        left, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 5 * 200_000
    assert left < 150_000


def test_a_large_object_comes_back_as_it_was_and_is_not_changed():
    obj = {
        "z": {"note": "\0é" * LARGE, "args": ["a"] * LARGE},
        "tolerations": [{"key": "k", "effect": "e"}] * LARGE,
        "a": [a_template(0)["spec"]["containers"][0]["env"][0], "b" * 2 * LARGE],
    }
    text = orjson.dumps(obj)
    assert orjson.dumps(unpack(pack(obj))) == text == orjson.dumps(obj)
