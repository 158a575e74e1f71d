"""What pods get from the sandbox's real nodes, and what they do not."""

from e2e.support import manifests
from e2e.support.waiting import eventually
from fleetqueue.api.objects import dig
from fleetqueue.api.resources import POD, SECRET, SERVICE, SERVICE_ACCOUNT


def a_pod(team, cluster, name, script, node, volumes=(), **container):
    mounts = [{"name": volume["name"], "mountPath": f"/{volume['name']}"} for volume in volumes]
    main = manifests.container(command=["sh", "-c", script], volumeMounts=mounts, **container)
    spec = {"nodeName": f"{cluster.name}-{node}", "containers": [main], "volumes": list(volumes)}
    spec["terminationGracePeriodSeconds"] = 0
    eventually(lambda: cluster.get(SERVICE_ACCOUNT, team.key("default")))
    team.make(cluster, POD, POD.new(team.key(name), metadata={"labels": {"app": name}}, spec=spec))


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
