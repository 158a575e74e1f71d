"""What a pod requests."""

import pytest

from fleetqueue.policy import requests
from tests.policy.pods import CHARGES, container, pod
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
    assert requests.container_defaults({"spec": {"limits": limits}}) == {"cpu": 2}


@pytest.mark.parametrize("amount", ["-1", "-1n", "16GB"])
def test_a_bad_amount_names_its_resource(amount):
    with pytest.raises(ValueError, match=r"^memory: "):
        requests.amounts({"memory": amount})
