"""The configuration file."""

import pytest

from fleetqueue.api import config
from fleetqueue.api.documents import BadDocument
from tests.table import table


@pytest.mark.parametrize("data", [b"", b"{}", b"# nothing\n", b"multiKueue:\nwebhook:\n"])
def test_what_is_left_empty_has_kueues_default(data):
    parsed = config.parse(data)
    fleet = parsed.multi_kueue
    assert (fleet.origin, fleet.gc_interval, fleet.worker_lost_timeout) == ("multikueue", 60, None)
    assert (parsed.webhook.port, list(parsed.unsupported())) == (9443, [])


def test_settings_are_read_in_kueues_spelling():
    parsed = config.parse(b"""
        apiVersion: config.kueue.x-k8s.io/v1beta2
        kind: Configuration
        health: {healthProbeBindAddress: ":8081"}
        multiKueue: {workerLostTimeout: 1m30s, gcInterval: 0}
    """)
    assert (parsed.multi_kueue.worker_lost_timeout, parsed.multi_kueue.gc_interval) == (90, 0)
    assert parsed.health.health_probe_bind_address == ("", 8081)


def test_an_older_version_is_blamed_and_not_its_keys():
    with pytest.raises(BadDocument, match=r"^apiVersion: must be \S+v1beta2, not v1beta1. Change"):
        config.parse(b"""
            apiVersion: config.kueue.x-k8s.io/v1beta1
            waitForPodsReady: {enable: true}
        """)


def test_kueues_keys_that_have_no_effect_are_accepted_and_named():
    parsed = config.parse(b"pprofBindAddress: ':1'\nmultiKueue: {clusterProfile: {}}")
    assert sorted(parsed.unsupported()) == ["multiKueue.clusterProfile", "pprofBindAddress"]


@table(
    "text, key, allowed",
    {
        "a misspelled key": ("multikueue: {}", "multikueue", "multiKueue"),
        "one in a section": (
            "multiKueue: {timeout: 1s}",
            "multiKueue.timeout",
            "workerLostTimeout",
        ),
        "one without a value": ("webhook: {prot: }", "webhook.prot", "port"),
        "one in snake case": ("multi_kueue: {}", "multi_kueue", "multiKueue"),
        "one in a selector": (
            "managedJobsNamespaceSelector: {team: ml}",
            "managedJobsNamespaceSelector.team",
            "matchLabels",
        ),
        "a bare number of seconds": (
            "multiKueue: {gcInterval: 60}",
            "multiKueue.gcInterval",
            "30s",
        ),
        "an unknown job kind": (
            "integrations: {frameworks: [job]}",
            "integrations.frameworks[0]",
            "batch/job",
        ),
        "another version": ("apiVersion: v1", "apiVersion", "config.kueue.x-k8s.io/v1beta2"),
        "a port out of range": ("webhook: {port: 70000}", "webhook.port", "65535"),
        "a value for a section": ("multiKueue: true", "multiKueue", "mapping"),
        "a Lease that ends too soon": (
            "leaderElection: {leaseDuration: 5s}",
            "leaderElection",
            "renewDeadline",
        ),
    },
)
def test_a_fault_is_one_line_with_the_key_and_what_is_allowed(text, key, allowed):
    with pytest.raises(BadDocument) as raised:
        config.parse(text.encode())
    [line] = str(raised.value).splitlines()
    assert line.startswith(f"{key}: ")
    assert allowed in line.removeprefix(key)


@table(
    "text, fault",
    {
        "fair sharing without strategies": ("fairSharing: {}", "fairSharing.preemptionStrategies"),
        "strategies in the wrong order": (
            "fairSharing: {preemptionStrategies: "
            "[LessThanInitialShare, LessThanOrEqualToFinalShare]}",
            "fairSharing.preemptionStrategies: list each once",
        ),
        "an input that is transformed twice": (
            "resources: {transformations: [{input: a}, {input: a}]}",
            'resources.transformations[1].input: "a" may have one only',
        ),
        "an output that is no quantity": (
            "resources: {transformations: [{input: a, outputs: {b: 1GB}}]}",
            "'1GB' is not a quantity",
        ),
        "an unknown key of an optional section": (
            "waitForPodsReady: {enable: true}",
            "waitForPodsReady.enable: unknown key; allowed here: blockAdmission",
        ),
    },
)
def test_bad_queueing_settings_are_named(text, fault):
    with pytest.raises(BadDocument) as error:
        config.parse(text.encode())
    assert fault in str(error.value)


def test_of_kueues_feature_gates_one_has_an_effect():
    parsed = config.parse(b"featureGates: {DisableWaitForPodsReady: true, MultiKueue: true}")
    assert parsed.pods_ready_rules is None
    assert list(parsed.unsupported()) == ["featureGates.MultiKueue"]
