"""A real node loses power, or is drained, under a job."""

from e2e.fleet.viewing import printing
from fleetqueue.api import conditions
from fleetqueue.api.objects import key_of
from fleetqueue.api.resources import NODE, POD


def on_shared_disk(script, pod=None, **options):
    pod = {"volumes": [{"name": "s", "hostPath": {"path": "/mnt/shared"}}], **(pod or {})}
    spec = printing(script, pod=pod | {"terminationGracePeriodSeconds": 10}, **options)
    spec["template"]["spec"]["containers"][0]["volumeMounts"] = [{"name": "s", "mountPath": "/s"}]
    return spec


def away_from_the_operator(fleet, worker):
    """It has one replica here, so its webhooks would go with its node."""
    [operator] = fleet.operator_pods(worker.name).values()
    [node] = {key_of(node) for node in worker.list(NODE)} - {operator["spec"]["nodeName"]}
    return {"nodeSelector": {"kubernetes.io/hostname": node}}


def test_a_job_whose_node_loses_power_fails_over_to_a_new_pod(fleet, team, workers):
    east = workers[0]
    team.fleet(8, 0)
    script = f"[ -e /s/{team.name} ] || {{ touch /s/{team.name}; sleep 600; }}"
    spec = on_shared_disk(script, away_from_the_operator(fleet, east))
    job = team.submit("train", spec=spec).runs(east)
    [pod] = job.pods(east)
    node = pod["spec"]["nodeName"]
    fleet.sandbox.stop_node(node)
    try:
        assert fleet.sandbox.status().processes[f"node-{node}"] is None
        assert east.kubectl("logs", "-n", team.name, pod["metadata"]["name"]).returncode == 1
    finally:
        fleet.sandbox.start_node(node)
    assert conditions.is_true(east.get(NODE, node), "Ready")
    job.completes()
    assert (job.status("failed"), job.status("succeeded")) == (1, 1)


def test_a_drained_node_is_empty_once_its_jobs_pod_has_had_time_to_end(fleet, team, workers):
    def fleetqueue(*words):
        return fleet.fleetqueue(*words, "node", node, f"--context={east.name}", "--timeout=2m")

    east = workers[0]
    team.fleet(8, 0)
    saved = f"/s/{team.name}"
    script = (
        f"[ -e {saved} ] || {{ trap 'sleep 1; touch {saved}; exit 1' TERM; sleep 600 & wait; }}"
    )
    job = team.submit("train", spec=on_shared_disk(script, backoffLimit=0)).runs(east)
    [pod] = job.pods(east)
    node = pod["spec"]["nodeName"]
    try:
        fleetqueue("drain")
        assert east.list(POD, team.name, fieldSelector=f"spec.nodeName={node}") == []
        job.completes()
    finally:
        fleetqueue("undrain")
        fleet.await_operator(east.name)
    assert not job.status("failed")
