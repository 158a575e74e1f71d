"""Every entry of the list is found where it says, and reaches those who should hear of it."""

from types import SimpleNamespace

import orjson
import pytest

from fleetqueue.admin import doctor
from fleetqueue.admin.takeover import survey
from fleetqueue.api import config, unsupported
from fleetqueue.api.resources import CLUSTER_QUEUE
from fleetqueue.app import startup
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.integrations.job import Job
from fleetqueue.webhooks import handlers, submission
from tests.builders import a_workload
from tests.integrations.samples import SAMPLES

CONCURRENT = {"concurrentAdmissionPolicy": {"migration": {"mode": "TryPreferredFlavors"}}}
SETTINGS = {
    "featureGates": {"MultiKueueOrchestratedPreemption": True, "ShortWorkloadNames": False},
    "resources": {
        "deviceClassMappings": [
            {"name": "a", "deviceClassNames": ["a"], "sources": [{"capacity": {"name": "memory"}}]}
        ]
    },
}


def having(path, value):
    for step in reversed(path.split(".")):
        value = {step.removesuffix("[]"): [{}, value] if step.endswith("[]") else value}
    return value


@pytest.mark.parametrize("feature", unsupported.ALL, ids=lambda feature: feature.name)
def test_a_use_is_named_by_its_path(feature):
    for path in feature.paths:
        obj = having(path, feature.value or True) | {"kind": feature.kind}
        assert unsupported.used_in(obj) == [(feature, path.replace("[]", "[1]"))]
        assert unsupported.used_in(obj | {"kind": "Other"}) == []
        assert unsupported.used_in(having(path, False) | {"kind": feature.kind}) == []


async def test_a_queue_is_warned_of_says_so_and_is_listed_by_doctor():
    queue = CLUSTER_QUEUE.new("q", metadata={"uid": "u", "resourceVersion": "1"}, spec=CONCURRENT)
    local, warnings = LocalCluster(None, config.Configuration(), "", []), []
    await handlers.Admission(local)._validate_queue(body=queue, old=None, warnings=warnings)
    [warning] = warnings
    assert warning.startswith("spec.concurrentAdmissionPolicy: no support for concurrent admission")
    local.queue_config.cluster_queues.observe("ADDED", queue)
    assert warning in local.queue_config.current.cluster_queue_state("q").message
    assert list(doctor.unsupported_in(local.queue_config)) == [f'ClusterQueue "q": {warning}']


async def test_a_workload_with_preemption_gates_is_warned_of():
    workload = a_workload().with_spec(preemptionGates=[{"name": "a.io/b"}]).json()
    local, warnings = LocalCluster(None, config.Configuration(), "", []), []
    review = {"body": workload, "old": None, "subresource": None, "warnings": warnings}
    await handlers.Admission(local)._validate_workload(**review)
    assert [each.partition(":")[0] for each in warnings] == ["spec.preemptionGates"]


def test_a_job_is_warned_of():
    [obj] = SAMPLES["pytorchjob"].objects
    obj["spec"]["elasticPolicy"] = {"metrics": [{"type": "Resource"}]}
    [warning] = submission.job_warnings(Job(SAMPLES["pytorchjob"].kind, obj))
    assert warning.startswith("spec.elasticPolicy.metrics: no support for")


def test_the_log_and_a_takeover_tell_features_from_settings_without_effect(caplog):
    startup.enabled_kinds(config.parse(orjson.dumps(SETTINGS)))
    gate, sources, idle = (record.message for record in caplog.records)
    assert "no support for orchestrated preemption" in gate
    assert idle == "This setting has no effect: featureGates.ShortWorkloadNames"
    kueue = SimpleNamespace(problems=[], notes=[])
    survey._read_settings(kueue, orjson.dumps(SETTINGS))
    assert (kueue.problems, kueue.notes[0]) == ([f"its configuration: {sources}"], gate)
