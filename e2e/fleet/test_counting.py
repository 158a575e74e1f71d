"""Our arithmetic, checked against the API server's on the cases of the fast tests."""

import re

import pytest

from e2e.support import manifests
from e2e.support.cluster import Refused
from e2e.support.waiting import eventually
from fleetqueue.api import quantity
from fleetqueue.api.objects import Resource
from fleetqueue.api.resources import LIMIT_RANGE, NAMESPACE, POD
from fleetqueue.workload import requests
from fleetqueue.workload.limit_ranges import LimitRange, container_defaults, violation
from tests.api.spellings import MISSPELLED, VALUES
from tests.lifecycle.pods import CHARGES, container, pod
from tests.workload.test_limit_ranges import CASES

RESOURCE_QUOTA = Resource("v1", "ResourceQuota", "resourcequotas")
SERVICE_ACCOUNT = Resource("v1", "ServiceAccount", "serviceaccounts")


@pytest.fixture
def try_pod(team, manager):
    eventually(lambda: manager.get(SERVICE_ACCOUNT, team.key("default")))
    return lambda spec: manager.create(POD, POD.new(team.key("p"), spec=spec), dryRun="All")["spec"]


def test_the_api_server_reads_quantities_as_we_do(try_pod):
    # Unlike a request, the size of a volume is stored without rounding to a thousandth.
    def stored(size):
        volumes = [{"name": "v", "emptyDir": {"sizeLimit": size}}]
        return try_pod(pod(container(), volumes=volumes))["volumes"][0]["emptyDir"]["sizeLimit"]

    assert {text: quantity.parse(stored(text)) for text in VALUES} == VALUES
    for text in MISSPELLED:
        with pytest.raises(Refused, match="quantit"):
            stored(text)


def test_a_resource_quota_charges_a_pod_what_we_do(team, manager, try_pod):
    # With no quota at all, the API server says in its refusal what each pod would have cost.
    nothing = dict.fromkeys(["requests.cpu", "requests.memory", "requests.nvidia.com/gpu"], "0")
    quota = RESOURCE_QUOTA.new(team.key("none"), spec={"hard": nothing})
    team.make(manager, RESOURCE_QUOTA, quota)
    status = {"status": {"hard": nothing, "used": nothing}}
    manager.patch(RESOURCE_QUOTA, team.key("none"), status, "/status")

    def charge(spec):
        try:
            try_pod(spec)
        except Refused as error:
            if not (found := re.search(r"requested: (\S+),", str(error))):
                return str(error)
            costs = (cost.removeprefix("requests.").split("=") for cost in found[1].split(","))
            return {name: quantity.parse_units(name, amount) for name, amount in costs}
        return {}

    limit_range = LIMIT_RANGE.new(team.key("defaults"), spec={"limits": []})
    team.make(manager, LIMIT_RANGE, limit_range)
    for spec, defaults, want in CHARGES.values():
        # Under a quota every container must state a request, so the default is zero.
        limit = {"type": "Container", "defaultRequest": {"cpu": "0", "memory": "0"} | defaults}
        stored = manager.patch(LIMIT_RANGE, team.key("defaults"), {"spec": {"limits": [limit]}})
        assert requests.pod_requests(spec, container_defaults([LimitRange.of(stored)]), {}) == want
        eventually(lambda spec=spec: charge(spec), want)


def test_the_pods_that_take_no_quota_are_those_that_the_api_server_refuses(team, east):
    for number, (spec, item, _) in enumerate(CASES.values()):
        # A namespace for each, since the API server caches its LimitRanges.
        namespace = f"{team.name}-{number}"
        team.make(east, NAMESPACE, NAMESPACE.new(namespace))
        made = LIMIT_RANGE.new(f"{namespace}/caps", spec={"limits": [item]})
        stored = team.make(east, LIMIT_RANGE, made)
        eventually(lambda n=namespace: east.get(SERVICE_ACCOUNT, f"{n}/default"))
        containers = [manifests.container(f"c{n}", **c) for n, c in enumerate(spec["containers"])]
        try:
            east.create(
                POD, POD.new(f"{namespace}/p", spec={"containers": containers}), dryRun="All"
            )
            refusal = None
        except Refused as error:
            refusal = str(error)
        assert bool(violation(spec, [LimitRange.of(stored)])) == bool(refusal), (
            spec,
            item,
            refusal,
        )
