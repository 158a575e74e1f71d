import pytest

from fleetqueue.sandbox.simulated import images
from fleetqueue.sandbox.simulated.startup import Available
from tests.sandbox.builders import NOTHING, a_container, after, bound, condition, deleting, told

SOME = Available({"ConfigMap": {"ml/conf": {"a"}}, "Secret": {"ml/keys": {"a"}, "other/s": {"a"}}})
NOWHERE = "registry.invalid/train:1"


def states(pod):
    listed = pod["status"].get("initContainerStatuses", []) + pod["status"]["containerStatuses"]
    return [body.get("reason", kind) for each in listed for kind, body in each["state"].items()]


def waiting(pod):
    return pod["status"]["containerStatuses"][0]["state"]["waiting"]


IMAGES = {
    "busybox": ("", False),
    "registry.invalid/a": ("", True),
    "registry.invalid:5000/a/b@sha256:0f": ("", True),
    "example.com/a.invalid": ("", False),
    "a.invalid": ("", False),
    "train:2": ("eval, train:2,", True),
    "train:3": ("train:2", False),
    "docker.io/library/train:latest": ("train", True),
    "localhost:5000/train": ("localhost:5000/train:latest", True),
}


@pytest.mark.parametrize("image, row", IMAGES.items())
def test_an_image_is_missing_for_its_registry_or_its_node(image, row):
    listed, want = row
    missing = images.missing_on({"metadata": {"annotations": {images.MISSING_ANNOTATION: listed}}})
    assert bool(images.pull_error(image, missing)) == want


def test_a_pull_fails_backs_off_and_is_tried_again_ever_later():
    pod, seen = bound(a_container(image=NOWHERE)), []
    now = 100
    for _ in range(6):
        pod, decision = after(pod, now)
        assert after(pod, now)[1].status is None
        seen.append((now, pod["status"]["phase"], *states(pod)))
        now = decision.wake_at
    reasons = ["ErrImagePull", "ImagePullBackOff"] * 3
    times = (100, 101, 110, 111, 130, 131)
    assert seen == [(t, "Pending", reason) for t, reason in zip(times, reasons, strict=True)]


def test_a_failed_pull_is_told_in_a_kubelets_words():
    lacking = NOTHING._replace(missing_images=frozenset({"docker.io/library/busybox:latest"}))
    pod, pull = after(bound(a_container()), 105, lacking)
    error = waiting(pod)["message"]
    assert error.endswith("docker.io/library/busybox:latest: not found")
    assert told(pull) == [
        'Normal Pulling: Pulling image "busybox"',
        f'Warning Failed: Failed to pull image "busybox": {error}',
        "Warning Failed: Error: ErrImagePull",
    ]
    assert {event.field_path for event in pull.events} == {"spec.containers{main}"}
    pod, pause = after(pod, 105, lacking)
    assert waiting(pod)["message"] == f'Back-off pulling image "busybox": ErrImagePull: {error}'
    assert told(pause) == [
        'Normal BackOff: Back-off pulling image "busybox"',
        "Warning Failed: Error: ImagePullBackOff",
    ]
    assert condition(pod, "Ready")[1:] == (
        "ContainersNotReady",
        "containers with unready status: [main]",
    )
    assert states(after(pod, 106)[0]) == ["running"]


def test_an_image_that_may_not_be_pulled_is_not():
    pod, decision = after(bound(a_container(image=NOWHERE, imagePullPolicy="Never")), 100)
    message = f'Container image "{NOWHERE}" is not present with pull policy of Never'
    assert waiting(pod) == {"reason": "ErrImageNeverPull", "message": message}
    assert told(decision) == [
        f"Warning ErrImageNeverPull: {message}",
        "Warning Failed: Error: ErrImageNeverPull",
    ]


def test_an_init_container_holds_up_all_that_follow_it():
    inits = [a_container("a"), a_container("side", restartPolicy="Always")]
    inits += [a_container("b", image=NOWHERE), a_container("c")]
    pod, decision = after(bound(a_container(), initContainers=inits), 100)
    assert states(pod) == ["Completed", "running", "ErrImagePull", *["PodInitializing"] * 2]
    incomplete = "containers with incomplete status: [b c]"
    assert condition(pod, "Initialized") == ("False", "ContainersNotInitialized", incomplete)
    assert decision.events[0].field_path == "spec.initContainers{b}"


def test_a_container_starts_without_its_neighbour_and_stays_started():
    configured = a_container(envFrom=[{"configMapRef": {"name": "conf"}}])
    pod, _ = after(bound(configured, a_container("b", image=NOWHERE)), 100, SOME)
    assert (pod["status"]["phase"], states(pod)) == ("Pending", ["running", "ErrImagePull"])
    assert states(after(pod, 102, NOTHING)[0]) == ["running", "ImagePullBackOff"]


def test_a_waiting_pod_that_is_deleted_fails_at_once():
    pod, _ = after(bound(a_container(image=NOWHERE)), 100)
    pod, _ = after(deleting(pod), 101, deleted=101)
    assert (pod["status"]["phase"], states(pod)) == ("Failed", ["ContainerStatusUnknown"])
    assert after(pod, 101, deleted=101)[1].remove


B = [{"key": "b", "path": "b"}]
VOLUMES = {
    "all there": ({"configMap": {"name": "conf", "items": [{"key": "a", "path": "a"}]}}, None),
    "no ConfigMap": ({"configMap": {"name": "c"}}, 'configmap "c" not found'),
    "another namespace's Secret": ({"secret": {"secretName": "s"}}, 'secret "s" not found'),
    "no key in a ConfigMap": (
        {"configMap": {"name": "conf", "items": B}},
        "configmap references non-existent config key: b",
    ),
    "no key in a Secret": (
        {"secret": {"secretName": "keys", "items": B}},
        "references non-existent secret key: b",
    ),
    "an optional object": ({"secret": {"secretName": "s", "optional": True}}, None),
    "an optional key": ({"configMap": {"name": "conf", "items": B, "optional": True}}, None),
    "projected": (
        {"projected": {"sources": [{"secret": {"name": "s"}}, {"configMap": {"name": "c"}}]}},
        '[secret "s" not found, configmap "c" not found]',
    ),
    "the root certificate": (
        {"projected": {"sources": [{"configMap": {"name": "kube-root-ca.crt"}}]}},
        None,
    ),
    "not mounted": ({"name": "unused", "configMap": {"name": "c"}}, None),
}


@pytest.mark.parametrize("volume, error", VOLUMES.values(), ids=VOLUMES)
def test_a_pod_waits_for_its_volumes(volume, error):
    container = a_container(volumeMounts=[{"name": "v", "mountPath": "/v"}])
    pod, decision = after(bound(container, volumes=[{"name": "v", **volume}]), 100, SOME)
    failed = f'Warning FailedMount: MountVolume.SetUp failed for volume "v" : {error}'
    want = (["ContainerCreating"], [failed]) if error else (["running"], [])
    assert (states(pod), told(decision)) == want
    assert condition(pod, "PodReadyToStartContainers") == (str(not error),)


def value(field, name, key, **more):
    return {"env": [{"name": "X", "valueFrom": {field: {"name": name, "key": key, **more}}}]}


ENVIRONMENTS = {
    "all there": (value("secretKeyRef", "keys", "a"), None),
    "a plain value": ({"env": [{"name": "X", "value": "1"}]}, None),
    "no ConfigMap": ({"envFrom": [{"configMapRef": {"name": "c"}}]}, 'configmap "c" not found'),
    "no Secret": (value("secretKeyRef", "s", "a"), 'secret "s" not found'),
    "no key": (value("configMapKeyRef", "conf", "b"), "couldn't find key b in ConfigMap ml/conf"),
    "an optional object": ({"envFrom": [{"secretRef": {"name": "s", "optional": True}}]}, None),
    "an optional key": (value("secretKeyRef", "keys", "b", optional=True), None),
}


@pytest.mark.parametrize("fields, error", ENVIRONMENTS.values(), ids=ENVIRONMENTS)
def test_a_container_waits_for_its_environment(fields, error):
    pod, decision = after(bound(a_container(**fields)), 100, SOME)
    if error:
        assert waiting(pod) == {"reason": "CreateContainerConfigError", "message": error}
        assert told(decision) == [f"Warning Failed: Error: {error}"]
    else:
        assert (states(pod), told(decision)) == (["running"], [])
