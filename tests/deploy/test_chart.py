"""The chart, as real Helm renders it."""

import json
import re
from functools import cache
from importlib.metadata import version

import pytest
import yaml

from e2e.providers.chart import CHART
from e2e.providers.programs import program, run
from fleetqueue.admin import access
from fleetqueue.api import config, crds
from fleetqueue.api.objects import clone, dig
from fleetqueue.integrations import registry
from fleetqueue.integrations.scope import Scope
from fleetqueue.webhooks import default_queue, registration
from tests.integrations.samples import OWN_KINDS

ANOTHER_VERSION = {"apiVersion": "kubeflow.org/v1", "kind": "MPIJob", "plural": "mpijobs"}
EVERYTHING = {
    "certManager": {"enabled": True},
    "monitoring": {"serviceMonitor": True, "alerts": True, "dashboard": True, "labels": {"a": "b"}},
    "image": {"pullSecrets": [{"name": "registry"}]},
    "env": [{"name": "A", "value": "b: c"}],
    "volumes": [{"name": "plugins", "emptyDir": {}}],
    "volumeMounts": [{"name": "plugins", "mountPath": "/plugins"}],
    "priorityClassName": "system-cluster-critical",
    "nodeSelector": {"pool": "system"},
    "hostNetwork": True,
    "reinvocationPolicy": "IfNeeded",
    "webhookAnnotations": {"a": "b"},
}


def helm(verb, values, code=0):
    return _helm(verb, json.dumps(values), code)


@cache
def _helm(verb, values, code):
    """Go's collector would take a third of the time."""
    command = "env", "GOGC=off", program("helm"), *verb.split(), CHART
    return run(*command, "--namespace=queues", "--values=-", stdin=values, code=code)


@cache
def _parsed(document):
    """Most of the text is CRDs, which are the same for most values."""
    return yaml.load(document, yaml.CSafeLoader)


def render(**values):
    objects = filter(None, map(_parsed, re.split(r"(?m)^---$", helm("template", values))))
    return {(obj["kind"], obj["metadata"]["name"]): clone(obj) for obj in objects}


def configuration_in(objects):
    return config.parse(objects["ConfigMap", "fleetqueue"]["data"]["config.yaml"].encode())


@pytest.mark.parametrize("values", [{}, EVERYTHING])
def test_it_passes_lint(values):
    assert "0 chart(s) failed" in helm("lint --strict", values)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "{webhook: , leaderElection: , integrations: , health: , namespace: , fleetqueue: }",
        "{fleetqueue: {view: {enabled: }, drain: , placement: }}",
    ],
)
def test_an_empty_key_of_the_configuration_means_the_default(text):
    def what_it_grants_and_configures(objects):
        pod = objects.pop(("Deployment", "fleetqueue"))["spec"]["template"]["spec"]
        return configuration_in(objects), pod, objects | {("ConfigMap", "fleetqueue"): None}

    emptied = render(config=yaml.safe_load(text))
    assert what_it_grants_and_configures(emptied) == what_it_grants_and_configures(render())


EXTERNAL = {
    "integrations": {"externalFrameworks": ["Study.v1.a.io", "Batch.v1.a.io", "RayJob.v1.ray.io"]},
    "multiKueue": {"externalFrameworks": [{"name": "Relay.v1beta1.b.io"}]},
}


def test_it_may_read_the_external_kinds_under_the_names_that_the_operator_uses():
    objects = render(config=EXTERNAL)
    granted = set(access.rights(objects["ClusterRole", "fleetqueue"]["rules"]))
    kinds = [k.resource for k in registry.enabled(configuration_in(objects)) if k.is_external]
    assert [kind.plural for kind in kinds] == ["relays", "studies", "batches"]
    assert {access.Right(kind.group, kind.plural, "watch") for kind in kinds} <= granted
    written = {r.resource for r in granted if r.group in ("a.io", "b.io") and r.verb == "update"}
    assert written == {"relays/status"}


def test_it_has_the_version_of_the_package():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == version("fleetqueue")


def test_it_has_every_crd_and_keeps_them():
    objects = render()
    for crd in crds.definitions("queues"):
        if webhook := crd["spec"]["conversion"].get("webhook"):
            webhook["clientConfig"]["service"]["port"] = 443
        rendered = objects[crd["kind"], crd["metadata"]["name"]]
        assert rendered["spec"] == json.loads(json.dumps(crd["spec"]))
        assert rendered["metadata"]["annotations"] == {"helm.sh/resource-policy": "keep"}


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"manageJobsWithoutQueueName": True},
        {"integrations": {"frameworks": ["batch/job", "ray.io/rayjob"]}},
        {"integrations": {"frameworks": []}},
        EXTERNAL,
        {"integrations": {"frameworks": ["sparkoperator.k8s.io/sparkapplication"]}},
        {"integrations": {"frameworks": ["statefulset"]}},
        {"integrations": {"frameworks": ["pod"]}, "fleetqueue": OWN_KINDS},
        {"fleetqueue": {"jobKinds": [OWN_KINDS["jobKinds"][0] | ANOTHER_VERSION]}},
        {
            "managedJobsNamespaceSelector": {
                "matchLabels": {"queued": "true"},
                "matchExpressions": [{"key": "team", "operator": "Exists"}],
            }
        },
    ],
    ids=str,
)
def test_its_webhooks_are_those_that_the_operator_would_register(settings):
    objects = render(config=settings)
    configuration = configuration_in(objects)
    service = {"name": "fleetqueue", "namespace": "queues", "port": 443}
    for resource, wanted in registration.configurations(
        registry.enabled(configuration),
        registry.enabled_serving(configuration),
        Scope.of(configuration, "queues"),
        lambda path: {"service": service | {"path": path}},
    ):
        assert objects[resource.kind, "fleetqueue"]["webhooks"] == wanted["webhooks"]
    policies = default_queue.objects(
        registry.enabled(configuration), Scope.of(configuration, "queues")
    )
    rendered = [obj["spec"] for key, obj in objects.items() if key[1] == default_queue.NAME]
    assert rendered == [wanted["spec"] for _, wanted in policies]


@pytest.mark.parametrize(
    "settings, resources",
    [
        ({"drain": {"nodes": True}}, {"pods/eviction"}),
        ({"placement": {"copyConfigMaps": True}}, {"configmaps"}),
        ({"placement": {"copySecrets": True}}, {"secrets"}),
    ],
)
def test_wider_rights_come_only_with_the_value_that_needs_them(settings, resources):
    def granted(**values):
        rules = render(**values)["ClusterRole", "fleetqueue"]["rules"]
        return {right.resource for right in access.rights(rules)}

    assert granted(config={"fleetqueue": settings}) - granted() == resources


def test_the_operator_has_rights_on_the_enabled_kinds_and_no_others():
    objects = render(config={"integrations": {"frameworks": ["pod"]}, "fleetqueue": OWN_KINDS})
    rights = access.rights(objects["ClusterRole", "fleetqueue"]["rules"])
    deletable = {right.resource for right in rights if right.verb == "delete"}
    assert deletable == {
        "workloads",
        "pods",
        "simulations",
        "provisioningrequests",
        "podtemplates",
        "logbundles",
    }


def test_pods_are_checked_only_with_a_queue_label_and_outside_system_namespaces():
    objects = render(config={"manageJobsWithoutQueueName": True})
    for_pods = [
        webhook
        for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
        for webhook in objects[kind, "fleetqueue"]["webhooks"]
        if any("pods" in rule["resources"] for rule in webhook["rules"])
    ]
    assert len(for_pods) == 5
    for webhook in for_pods:
        if webhook["name"].startswith("join-group"):  # only a queued parent gives its pods this
            assert "pod-suspending-parent" in webhook["matchConditions"][0]["expression"]
        else:
            assert webhook["objectSelector"]["matchExpressions"][0]["key"].endswith("/queue-name")
        assert "kube-system" in webhook["namespaceSelector"]["matchExpressions"][0]["values"]


def test_with_cert_manager_the_operator_serves_the_mounted_certificate():
    objects = render(**EVERYTHING)
    configuration = configuration_in(objects)
    pod = objects["Deployment", "fleetqueue"]["spec"]["template"]["spec"]
    mounts = {mount["mountPath"]: mount["name"] for mount in pod["containers"][0]["volumeMounts"]}
    [volume] = [v for v in pod["volumes"] if v["name"] == mounts[configuration.webhook.cert_dir]]
    certificate = objects["Certificate", "fleetqueue"]["spec"]
    assert not configuration.internal_cert_management.enable
    assert volume["secret"]["secretName"] == certificate["secretName"]
    for (kind, _), obj in objects.items():
        if converter := dig(obj, "spec", "conversion", "webhook", "clientConfig", "service"):
            assert f"{converter['name']}.{converter['namespace']}.svc" in certificate["dnsNames"]
            injected = obj["metadata"]["annotations"]["cert-manager.io/inject-ca-from"]
            assert injected == "queues/fleetqueue"
        if kind.endswith("WebhookConfiguration") or kind == "APIService":
            caller = obj.get("spec") or obj["webhooks"][0]["clientConfig"]
            assert f"{caller['service']['name']}.queues.svc" in certificate["dnsNames"]
            injected = obj["metadata"]["annotations"]["cert-manager.io/inject-ca-from"]
            assert injected == "queues/fleetqueue"


def test_on_the_hosts_network_an_upgrade_needs_no_spare_node_and_the_cluster_dns_still_works():
    deployment = render(hostNetwork=True)["Deployment", "fleetqueue"]["spec"]
    pod = deployment["template"]["spec"]
    assert (pod["hostNetwork"], pod["dnsPolicy"]) == (True, "ClusterFirstWithHostNet")
    assert deployment["strategy"]["rollingUpdate"] == {"maxUnavailable": 1, "maxSurge": 0}
    assert pod["containers"][0]["env"][0]["name"] == "POD_IP"


@pytest.mark.parametrize("kind", ["Mutating", "Validating"])
def test_aks_is_told_to_leave_the_webhooks_alone(kind):
    webhooks = render(webhookAnnotations={"a": "b"})[f"{kind}WebhookConfiguration", "fleetqueue"]
    assert webhooks["metadata"]["annotations"] == {"admissions.enforcer/disabled": "true", "a": "b"}


def test_the_monitoring_objects_hold_the_files():
    objects = render(**EVERYTHING)
    rules = objects["PrometheusRule", "fleetqueue-monitoring"]["spec"]
    dashboard = objects["ConfigMap", "fleetqueue-monitoring"]
    assert rules == yaml.safe_load((CHART / "files/alerts.yaml").read_text())
    assert dashboard["data"]["fleetqueue.json"] == (CHART / "files/dashboard.json").read_text()
    assert {"a": "b", "grafana_dashboard": "1"}.items() <= dashboard["metadata"]["labels"].items()


@pytest.mark.parametrize(
    "values, complaint",
    [
        ({"replica": 1}, "'replica' not allowed"),
        ({"config": {"multiKueue": {"workerLostTimout": "1m"}}}, "'workerLostTimout' not allowed"),
        ({"config": {"multiKueue": {"workerLostTimeout": 60}}}, "workerLostTimeout"),
        ({"config": {"fleetqueue": {"placement": {"strategy": "pack"}}}}, "'Pack', 'Spread'"),
        ({"config": {"leaderElection": {"leaderElect": False}}}, "set replicas to 1"),
        ({"config": {"namespace": "another"}}, "differs from the release's namespace"),
    ],
)
def test_a_mistake_in_the_values_is_refused(values, complaint):
    assert complaint in helm("template", values, code=1)
