import pytest

from fleetqueue.admin import access
from fleetqueue.api.config import Configuration
from fleetqueue.sandbox import manifests


def rights(wrappers=False, **settings):
    configuration = Configuration.model_validate(settings)
    return set(access.rights(access.rules(configuration, wrappers=wrappers)))


def test_join_grants_all_that_the_sandbox_runs_with():
    role, _binding = manifests.load("fleet/worker-access.yaml")
    assert rights(wrappers=True) >= set(access.rights(role["rules"]))


@pytest.mark.parametrize(
    "switch, resources",
    [
        ("createNamespaces", {"namespaces", "localqueues"}),
        ("copyConfigMaps", {"configmaps"}),
        ("copySecrets", {"secrets"}),
    ],
)
def test_wider_rights_come_only_with_the_setting_that_needs_them(switch, resources):
    wider = rights(fleetqueue={"placement": {switch: True}}) - rights()
    assert {right.resource for right in wider} == resources


def test_a_job_kind_that_is_turned_off_is_not_granted():
    fewer = rights() - rights(integrations={"frameworks": ["batch/job"]})
    assert "jobsets" in {right.resource for right in fewer}
    assert "jobs" not in {right.resource for right in fewer}


def test_what_an_appwrapper_holds_may_be_created_only_where_that_kind_is_in_use():
    wider = rights(wrappers=True) - rights()
    assert {"secrets", "configmaps", "deployments"} <= {right.resource for right in wider}
    assert {right.verb for right in wider if right.group != "apps"} == {"create"}
    assert {right.verb for right in wider if right.group == "apps"} == {"create", "get"}
    jobs_only = {"integrations": {"frameworks": ["batch/job"]}}
    assert rights(wrappers=True, **jobs_only) == rights(**jobs_only)


def test_claim_templates_may_be_sent_only_where_devices_have_quota():
    mappings = [{"name": "nvidia.com/gpu", "deviceClassNames": ["gpu.nvidia.com"]}]
    wider = rights(resources={"deviceClassMappings": mappings}) - rights()
    assert {right.resource for right in wider if right.verb != "list"} == {"resourceclaimtemplates"}
    listed = {right.resource for right in wider if right.verb == "list"}
    assert listed == {"deviceclasses", "resourceslices", "resourceclaims"}
