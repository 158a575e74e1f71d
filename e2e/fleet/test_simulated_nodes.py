"""Pods that cannot start, or are killed, on simulated nodes."""

import pytest

from e2e.providers import Capability
from e2e.support import manifests
from e2e.support.waiting import eventually
from fleetqueue.api import conditions
from fleetqueue.api.objects import Resource, dig
from fleetqueue.api.resources import CONFIG_MAP, EVENT, LEASE, NODE, POD, SECRET
from fleetqueue.sandbox.simulated.images import MISSING_ANNOTATION
from fleetqueue.sandbox.simulated.kills import KILL, KILL_AFTER

pytestmark = [pytest.mark.together, pytest.mark.needs(Capability.SIMULATED_NODES)]

ACCOUNT = Resource("v1", "ServiceAccount", "serviceaccounts")


class Pod:
    def __init__(self, team, cluster, container=None, annotations=None, **spec):
        self.cluster, self.namespace, self.key = cluster, team.name, team.key("p")
        eventually(lambda: cluster.get(ACCOUNT, team.key("default")))
        containers = [manifests.container(**container or {})]
        spec = {"restartPolicy": "Never", "containers": containers, **spec}
        pod = POD.new(self.key, metadata={"annotations": annotations or {}}, spec=spec)
        team.make(cluster, POD, pod)

    def get(self):
        return self.cluster.get(POD, self.key)

    def status(self, field="containerStatuses"):
        return (dig(self.get(), "status", field) or [{}])[0]

    def reaches(self, want, field="containerStatuses"):
        def shown():
            state = self.status(field).get("state", {})
            return [body.get("reason", kind) for kind, body in state.items()]

        eventually(shown, [want])

    def events(self, reason):
        listed = self.cluster.list(EVENT, self.namespace, fieldSelector=f"reason={reason}")
        return [event["message"] for event in listed]

    def annotate(self, annotations):
        self.cluster.patch(POD, self.key, {"metadata": {"annotations": annotations}})

    def logs(self, *options):
        return self.cluster.kubectl("logs", "-n", self.namespace, "p", *options)


def test_a_pod_waits_for_an_image_that_only_its_node_lacks(team, east, west):
    image, node = f"{team.name}:1", east.list(NODE)[0]["metadata"]["name"]

    def lack(images):
        east.patch(NODE, node, {"metadata": {"annotations": {MISSING_ANNOTATION: images}}})

    lack(f"other, {image}")
    Pod(team, west, {"image": image}).reaches("running")
    pod = Pod(team, east, {"image": image}, nodeName=node)
    pod.reaches("ImagePullBackOff")
    assert "Error: ErrImagePull" in pod.events("Failed")
    assert pod.events("BackOff") == [f'Back-off pulling image "{image}"']
    assert 'container "main" in pod "p" is waiting to start: ' in pod.logs().stderr
    lack(None)
    pod.reaches("running")


def test_a_pod_whose_init_container_has_no_image_can_be_deleted(team, east):
    init = manifests.container("fetch", image="registry.invalid/fetch")
    pod = Pod(team, east, initContainers=[init])
    pod.reaches("ImagePullBackOff", "initContainerStatuses")
    pod.reaches("PodInitializing")
    east.delete(POD, pod.key)
    eventually(pod.get, None)


def test_a_pod_starts_when_its_configmap_its_secret_and_the_key_have_appeared(team, east):
    token = {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "token"}}}
    container = {"env": [token], "volumeMounts": [{"name": "v", "mountPath": "/v"}]}
    pod = Pod(team, east, container, volumes=[{"name": "v", "configMap": {"name": "settings"}}])

    def message():
        return dig(pod.status(), "state", "waiting", "message")

    pod.reaches("ContainerCreating")
    cause = 'MountVolume.SetUp failed for volume "v" : configmap "settings" not found'
    assert pod.events("FailedMount") == [cause]
    team.make(east, CONFIG_MAP, CONFIG_MAP.new(team.key("settings")))
    pod.reaches("CreateContainerConfigError")
    assert message() == 'secret "keys" not found'
    team.make(east, SECRET, SECRET.new(team.key("keys")))
    eventually(message, f"couldn't find key token in Secret {team.key('keys')}")
    east.patch(SECRET, team.key("keys"), {"stringData": {"token": "t"}})
    pod.reaches("running")


def test_a_pod_that_runs_out_of_memory_fails_and_its_log_ends_there(team, east):
    script = {"command": ["sh", "-c", "echo before; sleep 0.6; echo after; sleep infinity"]}
    pod = Pod(team, east, script, {KILL: "OOMKilled", KILL_AFTER: "500ms"})
    pod.reaches("OOMKilled")
    assert pod.get()["status"]["phase"] == "Failed"
    assert pod.logs("--follow").stdout.splitlines()[1:] == ["before"]


def test_a_running_pod_is_restarted_after_one_kill_and_ended_by_an_eviction(team, east):
    pod = Pod(team, east, annotations={KILL: "oom"}, restartPolicy="OnFailure")
    pod.reaches("running")
    [warning] = pod.events("InvalidAnnotation")
    assert "set it to OOMKilled or Evicted" in warning
    pod.annotate({KILL: "OOMKilled"})
    last = eventually(lambda: dig(pod.status(), "lastState", "terminated"))
    assert (last["exitCode"], last["reason"]) == (137, "OOMKilled")
    assert "runs nothing" in pod.logs("--previous").stdout
    pod.annotate({KILL: "Evicted"})
    eventually(lambda: pod.get()["status"].get("reason"), "Evicted")
    assert conditions.find_true(pod.get(), "DisruptionTarget")["reason"] == "TerminationByKubelet"
    assert (pod.get()["status"]["phase"], pod.status()["restartCount"]) == ("Failed", 1)


def test_a_node_that_is_added_later_gets_a_heartbeat_and_serves_logs(team, west):
    team.make(west, NODE, NODE.new(team.name))
    eventually(lambda: west.get(LEASE, f"kube-node-lease/{team.name}"))
    eventually(lambda: conditions.is_true(west.get(NODE, team.name), "Ready"))
    pod = Pod(team, west, nodeName=team.name)
    pod.reaches("running")
    assert pod.logs().stdout.startswith(f"[{team.name} runs nothing")
