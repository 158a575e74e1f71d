"""What a pod requests."""

import pytest

from fleetqueue.api.config.queueing import Resources
from fleetqueue.workload import requests
from fleetqueue.workload.limit_ranges import LimitRange, container_defaults
from tests.lifecycle.pods import CHARGES, container, pod
from tests.table import table


@table("spec, defaults, want", CHARGES)
def test_a_pod_is_charged_as_kubernetes_charges_it(spec, defaults, want):
    assert requests.pod_requests(spec, requests.amounts(defaults), {}) == want


def test_overhead_is_added_once_whether_the_pod_or_its_class_states_it():
    overhead = {"cpu": "250m"}
    for spec in (pod(container(cpu="1")), pod(container(cpu="1"), overhead=overhead)):
        assert requests.pod_requests(spec, {}, requests.amounts(overhead)) == {"cpu": 1250}


def test_a_total_beyond_64_bits_does_not_wrap():
    spec = pod(container(memory="5E"), container(memory="5E"))
    assert requests.pod_requests(spec, {}, {}) == {"memory": 10**19}


def test_only_limits_for_containers_give_defaults():
    limits = [
        {"type": "Container", "defaultRequest": {"cpu": "2"}},
        {"type": "PersistentVolumeClaim", "defaultRequest": {"storage": "1Gi"}},
    ]
    assert container_defaults([LimitRange("r", limits)]) == {"cpu": 2}


@pytest.mark.parametrize("amount", ["-1", "-1n", "16GB"])
def test_a_bad_amount_names_its_resource(amount):
    with pytest.raises(ValueError, match=r"^memory: "):
        requests.amounts({"memory": amount})


def slices(**rule):
    return {"transformations": [{"input": "x.io/slice", "outputs": {"credits": "1500m"}, **rule}]}


RULES = {
    "an excluded prefix": ({"excludeResourcePrefixes": ["x.io/"]}, {}),
    "an input that is retained": (slices(), {"x.io/slice": 2, "x.io/size": 4, "credits": 3}),
    "an input that is replaced": (slices(strategy="Replace"), {"x.io/size": 4, "credits": 3}),
    "a multiplier": (
        slices(strategy="Replace", multiplyBy="x.io/size"),
        {"x.io/size": 4, "credits": 12},
    ),
    "an allowance, which lowers no request": (
        slices(strategy="Replace", outputs={"x.io/size": -1}),
        {"x.io/size": 4},
    ),
}


@pytest.mark.parametrize(("rules", "want"), RULES.values(), ids=RULES)
def test_a_pod_is_charged_after(rules, want):
    pod = {"containers": [{"resources": {"requests": {"x.io/slice": 2, "x.io/size": 4}}}]}
    assert requests.pod_requests(pod, {}, {}, Resources.model_validate(rules)) == want
