"""Whether queues and checks are usable, and what their status says."""

from fleetqueue.api import conditions
from fleetqueue.api.resources import ADMISSION_CHECK
from fleetqueue.multikueue import admission_check
from tests.builders import NOW, a_check, a_queue, a_queue_config
from tests.table import table

FLEET_QUEUE = a_queue(checks=["fleet"])


@table(
    "queue_config, reason, culprit",
    {
        "stopped": (a_queue_config(a_queue(stopPolicy="Hold")), "Stopped", "stopped"),
        "being deleted": (a_queue_config(a_queue(terminating=True)), "Terminating", "deleted"),
        "a flavor is missing": (a_queue_config(flavors={}), "FlavorNotFound", "a100"),
        "a check is missing": (
            a_queue_config(FLEET_QUEUE, checks={}),
            "AdmissionCheckNotFound",
            "fleet",
        ),
        "a check is inactive": (
            a_queue_config(FLEET_QUEUE, checks={"fleet": a_check(active=False)}),
            "AdmissionCheckInactive",
            "fleet (its message)",
        ),
        "it has two MultiKueue checks": (
            a_queue_config(a_queue(checks=["a", "b"]), checks={"a": a_check(), "b": a_check()}),
            "MultipleMultiKueueAdmissionChecks",
            "a, b",
        ),
        "its MultiKueue check leaves a flavor out": (
            a_queue_config(a_queue(checks=[{"name": "fleet", "onFlavors": ["other"]}])),
            "MultiKueueAdmissionCheckAppliedPerFlavor",
            "fleet",
        ),
    },
)
def test_a_cluster_queue_and_its_local_queue_are_inactive_when(queue_config, reason, culprit):
    state, local = (
        queue_config.cluster_queue_state("gpus"),
        queue_config.local_queue_state("ml/training"),
    )
    assert state[:2] == (False, reason)
    assert local[:2] == (False, "ClusterQueueIsInactive")
    assert culprit in state.message
    assert culprit in local.message


def test_a_field_without_effect_is_named_by_an_active_queue():
    state = a_queue_config(a_queue(admissionScope={"admissionMode": "x"})).cluster_queue_state(
        "gpus"
    )
    assert state[:2] == (True, "Ready")
    assert state.message.endswith("an admissionMode other than UsageBasedAdmissionFairSharing")


def test_a_check_applies_only_to_its_flavors():
    queue_config = a_queue_config(
        a_queue(checks=["fleet", {"name": "budget", "onFlavors": ["a100"]}])
    )
    assert queue_config.required_checks("gpus", ["a100"]) == ["fleet", "budget"]
    assert queue_config.required_checks("gpus", ["t4"]) == ["fleet"]


def test_a_check_that_names_every_flavor_is_known_before_a_reservation():
    every = [flavor.name for flavor in a_queue().spec.flavors]
    checks = ["fleet", {"name": "all", "onFlavors": every}, {"name": "some", "onFlavors": ["x"]}]
    assert a_queue_config(a_queue(checks=checks)).checks_on_every_flavor("gpus") == ["fleet", "all"]


def test_only_a_queue_with_a_multikueue_check_has_workers():
    assert a_queue_config(FLEET_QUEUE).workers_of("gpus") == ["east", "west"]
    assert a_queue_config(a_queue(checks=["budget"])).workers_of("gpus") == []


BAD = "Cannot load the AdmissionChecks parameters: "


@table(
    "check, active, want",
    {
        "all connected": (
            a_check(),
            {"east": True, "west": True},
            (True, "Active", "The admission check is active"),
        ),
        "some connected": (
            a_check(),
            {"east": True, "west": False},
            (True, "SomeActiveClusters", "Inactive clusters: [west]"),
        ),
        "none connected": (
            a_check(),
            {"west": False},
            (False, "NoUsableClusters", "Missing clusters: [east], Inactive clusters: [west]"),
        ),
        "none exists": (
            a_check(),
            {},
            (False, "NoUsableClusters", "Missing clusters: [east west]"),
        ),
        "its config is missing": (
            a_check(name="x"),
            {},
            (False, "BadConfig", f'{BAD}MultiKueueConfig.kueue.x-k8s.io "x" not found'),
        ),
    },
)
def test_a_multikueue_check_reports_in_kueues_words(check, active, want):
    queue_config = a_queue_config(checks={"fleet": check})
    result = admission_check.admission_check(
        ADMISSION_CHECK.new("fleet"), queue_config, active, NOW
    )
    assert conditions.state_of(result, "Active") == want
    assert conditions.is_true(result, "SingleInstanceInClusterQueue")
    assert admission_check.admission_check(result, queue_config, active, NOW + 60) == result
