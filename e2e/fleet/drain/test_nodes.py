"""Emptying a node."""

from e2e.support.manifests import JOB
from e2e.support.waiting import consistently, eventually
from fleetqueue.api.objects import Resource, dig, is_deleting
from fleetqueue.api.resources import NODE, POD

DONE = "DrainComplete"
BUDGET = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")


def nodes_of(job, on=None):
    running = [pod for pod in job.pods(on) if dig(pod, "status", "phase") == "Running"]
    return sorted(pod["spec"]["nodeName"] for pod in running if not is_deleting(pod))


def test_a_gang_is_requeued_whole_and_spends_none_of_its_backoff_limit(node_members, team, east):
    a, b = node_members.add("a", "b")
    team.queue(east, 16)
    selector = {"nodeSelector": {team.name: "a"}}
    gang = team.submit("gang", on=east, pods=2, gpus=8, backoffLimit=0, pod=selector)
    eventually(lambda: nodes_of(gang), [a, b])
    before = {pod["metadata"]["uid"] for pod in gang.pods()}
    [spare] = node_members.add("spare")

    node_members.ask("DrainRequired", a)

    node_members.reach({a: DONE})
    eventually(lambda: nodes_of(gang), [b, spare])
    assert not before & {pod["metadata"]["uid"] for pod in gang.pods()}
    assert not east.get(JOB, gang.key)["status"].get("failed")
    [eviction] = gang.workload()["status"]["schedulingStats"]["evictions"]
    assert (eviction["reason"], eviction["count"]) == ("NodeDrain", 1)


def test_a_managers_job_leaves_a_workers_node_without_failing(node_members, team, east):
    [node] = node_members.add("a")
    team.fleet(8)
    job = team.submit("train", backoffLimit=0, pod={"nodeSelector": {team.name: "a"}}).runs(east)
    [spare] = node_members.add("spare")

    node_members.ask("DrainRequired", node)

    node_members.reach({node: DONE})
    eventually(lambda: nodes_of(job, east), [spare])
    assert not job.runs(east).status("failed")


def test_a_node_stays_draining_while_a_pod_terminates_and_keeps_its_own_pods(node_members, team):
    cluster, [node] = node_members.cluster, node_members.add("a")
    daemons = Resource("apps/v1", "DaemonSet", "daemonsets")
    nowhere = {"nodeSelector": {"no": "node"}, "containers": [{"name": "a", "image": "a"}]}
    template = {"metadata": {"labels": {"a": "a"}}, "spec": nowhere}
    spec = {"selector": {"matchLabels": {"a": "a"}}, "template": template}
    made = team.make(cluster, daemons, daemons.new(team.key("driver"), spec=spec))
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "driver", "controller": True}
    owner["uid"] = made["metadata"]["uid"]
    node_members.pod("daemon", node, {"ownerReferences": [owner]})
    node_members.pod("mirror", node, {"annotations": {"kubernetes.io/config.mirror": "x"}})
    node_members.pod("slow", node, {"finalizers": ["example.com/hold"]})

    node_members.ask("RebootRequired", node)

    waiting = f'Pod "{team.key("slow")}" is terminating (finalizers: example.com/hold)'
    eventually(lambda: node_members.message(node), waiting)
    consistently(lambda: node_members.state(node), "Draining")

    cluster.patch(POD, team.key("slow"), {"metadata": {"finalizers": None}})

    node_members.reach({node: DONE})
    assert [node_members.phase(pod) for pod in ("daemon", "mirror")] == ["Running", "Running"]


def test_the_command_names_the_budget_and_the_member_that_block_a_drain(node_members, team, east):
    node, behind = node_members.add("a", "b")
    node_members.pod("web", node, {"labels": {"app": "web"}})
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}
    team.make(east, BUDGET, BUDGET.new(team.key("keep-web"), spec=spec))
    eventually(lambda: dig(east.get(BUDGET, team.key("keep-web")), "status", "currentHealthy"))
    slip = node_members.command("drain", node, f"{node}x")
    assert (slip.returncode, node_members.state(node)) == (1, None)
    assert f'Node "{node}x" not found; did you mean "{node}"?' in slip.stderr

    assert node_members.command("drain", node, behind).returncode == 0

    assert "keep-web" in eventually(lambda: node_members.events(node, "DrainBlocked"))
    stuck = node_members.command("drain", node, behind, "--timeout=0.5s")
    assert stuck.returncode == 1
    for named in (f'Pod "{team.key("web")}" cannot be evicted', "keep-web", f'held by "{node}"'):
        assert named in stuck.stdout
    assert node_members.phase("web") == "Running"

    east.delete(BUDGET, team.key("keep-web"))

    done = node_members.command("drain", node, "--wait")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, f"node/{node}: {DONE}")
    assert node_members.phase("web") is None
    back = node_members.command("undrain", behind, node, "--wait")
    assert back.returncode == 0
    assert [node_members.cordoned(name) for name in (node, behind)] == [False, False]


def test_a_cordon_that_was_someone_elses_stays(node_members, east):
    [node] = node_members.add("a")
    east.patch(NODE, node, {"spec": {"unschedulable": True}})
    node_members.ask("DrainRequired", node)
    node_members.reach({node: DONE})

    node_members.ask("Idle", node)

    node_members.reach({node: "Idle"})
    assert node_members.cordoned(node)
