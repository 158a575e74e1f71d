"""What pods get from the sandbox's real nodes, and what they do not."""

from e2e.fleet.viewing import printing
from e2e.support import manifests
from e2e.support.waiting import eventually
from fleetqueue.api import conditions
from fleetqueue.api.objects import dig, key_of
from fleetqueue.api.resources import NODE, POD, SECRET
from fleetqueue.fleet.membership.access import SERVICE_ACCOUNT
from fleetqueue.serving.view.registration import SERVICE


def a_pod(team, cluster, name, script, node, volumes=(), **container):
    mounts = [{"name": volume["name"], "mountPath": f"/{volume['name']}"} for volume in volumes]
    main = manifests.container(command=["sh", "-c", script], volumeMounts=mounts, **container)
    spec = {"nodeName": f"{cluster.name}-{node}", "containers": [main], "volumes": list(volumes)}
    spec["terminationGracePeriodSeconds"] = 0
    eventually(lambda: cluster.get(SERVICE_ACCOUNT, team.key("default")))
    team.make(cluster, POD, POD.new(team.key(name), metadata={"labels": {"app": name}}, spec=spec))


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


def state_of(team, cluster, pod):
    statuses = dig(cluster.get(POD, team.key(pod)), "status", "containerStatuses")
    return statuses[0]["state"] if statuses else {}


def test_pods_have_services_dns_volumes_and_exec_but_no_way_to_change_the_host(team, workers):
    east = workers[0]
    team.make(east, SECRET, SECRET.new(team.key("page"), stringData={"index.html": "hello"}))
    service = {"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 8000}]}
    team.make(east, SERVICE, SERVICE.new(team.key("web"), spec=service))
    page = {"name": "page", "secret": {"secretName": "page"}}
    a_pod(team, east, "web", "httpd -f -p 8000 -h /page", "a100", [page], image="busybox")
    root = {"name": "node", "hostPath": {"path": "/"}}
    a_pod(team, east, "client", "sleep 600", "h100", [root], securityContext={"privileged": True})
    a_pod(team, east, "absent", "true", "h100", image="absent:1")

    def inside(script):
        done = east.kubectl("exec", "-n", team.name, "client", "--", "sh", "-c", script)
        return done.stdout + done.stderr

    eventually(lambda: inside("timeout 2 wget -qO- web"), "hello")
    assert "Read-only file system" in inside("test -x /node/usr/bin/env && touch /node/usr/file")
    assert inside("ls -d /node/home /node/root 2>/dev/null; true") == ""
    # The machine's root has no ID in a pod, so no privilege there reaches what it owns.
    assert inside("stat -c '%u %a' /proc/sys/kernel/panic") == "65534 644\n"
    waiting = eventually(lambda: "Pull" in str(state := state_of(team, east, "absent")) and state)
    assert "absent:1: not found" in waiting["waiting"]["message"]


def test_the_operator_runs_from_the_image_with_no_privilege(fleet):
    def python(source, **options):
        words = "exec", "deployment/fleetqueue", "--", "python3", "-c", source
        return fleet.kube(fleet.manager, *words, **options)

    assert python("import os, fleetqueue; print(os.getuid())") == "65532\n"
    assert "Read-only file system" in python("open('/tmp/file', 'w')", code=1)
    assert "No module named 'rattler'" in python("import rattler", code=1)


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
