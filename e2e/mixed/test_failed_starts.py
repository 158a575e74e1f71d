"""A stock worker says nothing of its pods, so the manager reads them."""

import pytest

from e2e.support.waiting import eventually
from fleetqueue.api import names
from fleetqueue.api.resources import CONFIG_MAP, POD, SERVICE_ACCOUNT


@pytest.fixture(scope="module")
def provider(mixed_fleet):
    return mixed_fleet(workers=2, stock_on="workers")


def test_jobs_that_cannot_start_on_one_worker_say_why_and_move_to_the_other(team):
    east, west = team.workers
    team.fleet(8, 8)
    eventually(lambda: all(map(team.is_active, (team.manager, east, west))))
    team.make(west, SERVICE_ACCOUNT, SERVICE_ACCOUNT.new(team.key("trainer")))
    team.make(west, CONFIG_MAP, CONFIG_MAP.new(team.key("env")))
    main = {"name": "main", "image": "busybox:1.37", "command": ["sleep", "infinity"]}
    friend = {"metadata": {"labels": {"app": "db"}}, "spec": {"containers": [main]}}
    team.make(west, POD, POD.new(team.key("db"), **friend))
    term = {
        "labelSelector": {"matchLabels": {"app": "db"}},
        "topologyKey": "kubernetes.io/hostname",
    }
    needs = {
        "FailedCreate": {"serviceAccountName": "trainer"},
        "CreateContainerConfigError": {
            "initContainers": [
                main
                | {"name": "init", "command": ["true"]}
                | {"envFrom": [{"configMapRef": {"name": "env"}}]}
            ]
        },
        "Unschedulable": {
            "affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
        },
    }
    prefers = {names.PREFER_CLUSTERS_ANNOTATION: f"{names.NAME_LABEL}={east.name}"}
    jobs = {
        reason: team.submit(reason.lower(), pod=pod, annotations=prefers, backoffLimit=0)
        for reason, pod in needs.items()
    }
    for reason, job in jobs.items():
        assert eventually(lambda job=job: job.state("PodsPending")).reason == reason
    for reason, job in jobs.items():
        annotations = job.runs(on=west).workload()["metadata"]["annotations"]
        assert annotations[names.FAILED_ON_ANNOTATION] == f"{east.name}={reason}"
        assert job.places() == [west]
