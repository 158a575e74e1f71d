"""The fleet view, through the real API server and kubectl."""

import json
import re
from urllib.parse import urlencode

import pytest

from e2e.fleet.viewing import (
    ask_directly,
    await_view,
    banner,
    front_proxy,
    grant,
    printing,
    run_of,
    started,
)
from e2e.providers import Capability
from e2e.support import commands, manifests
from e2e.support.cluster import Refused
from e2e.support.waiting import eventually
from fleetqueue.api.objects import dig
from fleetqueue.api.resources import POD
from fleetqueue.api.view import RUN, WORKER
from fleetqueue.visibility.server.registration import API_SERVICE

VISIBILITY = "/apis/visibility.kueue.x-k8s.io/v1beta2"


@pytest.fixture(autouse=True)
def _view(manager):
    await_view(manager)


def three_queued_jobs(team):
    """One job runs on the first worker, and two wait behind it."""
    team.fleet(2, quota=2)
    jobs = [team.submit("first", gpus=2, labels={"stage": "train"}).runs()]
    jobs += [team.submit(name, gpus=2, labels={"stage": name}) for name in ("second", "third")]
    eventually(
        lambda: [bool(dig(run_of(j), "status", "reason")) for j in jobs], [False, True, True]
    )
    return jobs


def test_kubectl_lists_and_watches_runs(provider, team, manager, east):
    first, second, third = three_queued_jobs(team)

    def jobs(*options):
        listed = manager.kubectl("get", "runs", "-n", team.name, "--no-headers", *options)
        assert listed.returncode == 0, listed.stderr
        return [line.split()[1] for line in listed.stdout.splitlines()]

    assert jobs("--chunk-size=1") == ["first", "second", "third"]
    assert jobs("-l", "stage in (train,third)") == ["first", "third"]
    assert jobs("--field-selector", "status.state=Pending") == ["second", "third"]
    assert jobs("--sort-by", ".status.state", "-o", "wide")[-1] == "first"
    refused = manager.kubectl("get", "runs", "--field-selector", "status.mood=good")
    assert "'status.mood' cannot be selected on" in refused.stderr

    command = [provider.kubectl, "--context", manager.name, "get", "runs", "-A", "-w"]
    with started(provider, command) as watch:
        watch.prints(
            r"NAMESPACE +NAME +JOB +QUEUE +STATE +CLUSTER +FLAVOR +POSITION +START +AGE +REASON"
        )
        watch.prints(rf"{team.name} .* first +q +Running +{east.name}")
        watch.prints(rf"{team.name} .* third +q +Pending +2 .*quota")
        manager.delete(first.kind, first.key)
        watch.prints(rf"{team.name} .* second +q +Running +{east.name}")
        watch.prints(rf"{team.name} .* third +q +Pending +1 ")
    eventually(lambda: run_of(first), None)
    assert (
        run_of(second)["spec"]["requests"]
        == run_of(third)["spec"]["requests"]
        == {manifests.GPU: "2"}
    )


def test_a_watch_streams_its_list_and_an_old_version_is_gone(team, manager):
    team.queue(manager, gpus=0)
    job = team.submit("waits")
    name = eventually(lambda: run_of(job))["metadata"]["name"]

    def watch(**params):
        query = urlencode({"watch": "true", "timeoutSeconds": 1, **params})
        output = manager.kubectl("get", "--raw", f"{RUN.collection(team.name)}?{query}").stdout
        return [(event["type"], event["object"]) for event in map(json.loads, output.splitlines())]

    (kind, run), (_, mark), *_ = watch(
        sendInitialEvents="true", allowWatchBookmarks="true", resourceVersionMatch="NotOlderThan"
    )
    assert (kind, run["metadata"]["name"]) == ("ADDED", name)
    assert mark["metadata"]["annotations"] == {"k8s.io/initial-events-end": "true"}
    [(kind, status)] = watch(resourceVersion="12345")
    assert (kind, status["code"], status["reason"]) == ("ERROR", 410, "Expired")


def test_kueues_visibility_api_gives_the_order_of_service(team, manager):
    team.queue(manager, gpus=0)
    jobs = [team.submit("early"), team.submit("urgent", labels=team.priority(manager, 9))]
    eventually(lambda: all(map(run_of, jobs)))

    def pending(path):
        return [
            (
                i["metadata"]["ownerReferences"][0]["name"],
                i["priority"],
                i["positionInClusterQueue"],
            )
            for i in manager.request("GET", f"{VISIBILITY}/{path}")["items"]
        ]

    whole = f"clusterqueues/{team.cluster_queue()}/pendingworkloads"
    assert pending(whole) == [("urgent", 9, 0), ("early", 0, 1)]
    assert pending(f"{whole}?limit=1") == [("urgent", 9, 0)]
    local = f"namespaces/{team.name}/localqueues/q/pendingworkloads"
    assert pending(f"{local}?offset=1") == [("early", 0, 1)]
    with pytest.raises(Refused, match="not found"):
        pending("clusterqueues/missing/pendingworkloads")
    assert team.cluster_queue() in manager.kubectl("get", "clusterqueues").stdout


def test_a_user_with_rights_in_one_namespace_sees_nothing_of_another(team, manager):
    team.queue(manager, gpus=0)
    job = team.submit("secret")
    name = eventually(lambda: run_of(job))["metadata"]["name"]
    user = grant(team, "default", ["runs", "runs/log"])

    def get(*arguments):
        return manager.kubectl("--as", user, "get", *arguments)

    own = get("runs", "-n", "default", f"--field-selector=metadata.namespace={team.name}")
    assert (own.returncode, own.stdout) == (0, "")
    for arguments in (
        ("runs", "-A"),
        ("runs", "-n", team.name, "-w"),
        ("runs", "-n", team.name, name),
        ("--raw", f"{RUN.path(job.workload_key)}/log"),
        ("workers",),
        ("gpuusages",),
    ):
        assert "Forbidden" in get(*arguments).stderr


@pytest.mark.needs(Capability.LOCAL_FILES)
def test_identity_headers_count_only_from_the_front_proxy_and_are_then_reviewed(provider, manager):
    port = manager.get(API_SERVICE, "v1alpha1.view.fleetqueue.io")["spec"]["service"]["port"]
    path, proxy = RUN.collection(), front_proxy(provider.kubeconfig.parent)
    master = {"X-Remote-User": "admin", "X-Remote-Group": "system:masters"}
    administrator = manager.endpoint.certificate + manager.endpoint.key
    assert ask_directly(port, path, master)[0] == 401
    assert ask_directly(port, RUN.root, master)[0] == 401
    assert ask_directly(port, path, master, administrator)[0] == 401
    assert ask_directly(port, path, master | {"X-Fleetqueue-Replica": "guess"})[0] == 401
    assert ask_directly(port, path, {"X-Remote-User": "nobody"}, proxy)[0] == 403
    assert ask_directly(port, path, master, proxy)[0] == 200


def test_a_runs_log_never_reaches_a_pod_of_another_job(provider, team, manager, east):
    team.fleet(8)
    mine = team.submit("mine", spec=printing("echo one; echo two; sleep infinity")).runs(east)
    theirs = team.submit("theirs", spec=printing("echo secret; sleep infinity")).runs(east)
    [own], [other] = mine.pods(east), theirs.pods(east)
    # Labelled as the job's own, but with another owner.
    metadata = {
        "labels": own["metadata"]["labels"],
        "ownerReferences": [
            {"apiVersion": "v1", "kind": "Pod", "controller": True}
            | {field: other["metadata"][field] for field in ("name", "uid")}
        ],
    }
    lookalike = POD.new(team.key("a-lookalike"), metadata=metadata, spec=other["spec"])
    team.make(east, POD, lookalike)

    def log(**params):
        path = f"{RUN.path(mine.workload_key)}/log?{urlencode(params)}"
        return manager.kubectl("get", "--raw", path)

    assert re.fullmatch(banner(provider, east) + "one\ntwo\n", log().stdout)
    assert log(tailLines=1, pod=own["metadata"]["name"], container="main").stdout == "two\n"
    for name in (other["metadata"]["name"], "a-lookalike", f"../pods/{other['metadata']['name']}"):
        refused = log(pod=name)
        assert (refused.returncode, refused.stdout) == (1, "")
        assert f"it has {own['metadata']['name']}" in refused.stderr


@pytest.mark.needs(Capability.CUT_LINK)
def test_kubectl_shows_each_workers_health_and_use(provider, team, manager, east, west):
    def table():
        return [row.split() for row in manager.kubectl("get", "workers").stdout.splitlines()]

    team.fleet(8, 0)
    eventually(lambda: table()[1][3], "0")  # an earlier test's jobs count until their pods end
    job = team.submit("train", gpus=3).runs(east)
    rows = table()
    assert rows[0] == ["NAME", "HEALTH", "DRAIN", "RUNS", "RESERVED", "REASON"]
    assert rows[1][:4] == [east.name, "Ready", "Idle", "1"]
    used = {"flavor": team.name, "resource": manifests.GPU, "nominal": "8", "reserved": "3"}
    assert used in manager.get(WORKER, east.name)["status"]["capacity"]
    provider.set_link(east.name, "cut")
    eventually(lambda: manager.get(WORKER, east.name)["status"]["health"], "Unreachable")
    assert f'Worker "{east.name}" is unreachable' in run_of(job)["status"]["reason"]
    assert manager.get(WORKER, west.name)["status"]["health"] == "Ready"


def test_kubectl_explains_every_kind_of_the_view(manager):
    def explain(what):
        return " ".join(manager.kubectl("explain", what).stdout.split())

    eventually(lambda: "1 is next" in explain("runs.status.position"))
    assert "What it exited with" in explain("runs.status.attempts.failure.exitCode")
    for resource in manager.request("GET", RUN.root)["resources"]:
        if "/" not in resource["name"]:
            assert f"KIND: {resource['kind']} " in explain(resource["name"])


def test_a_user_of_one_namespace_is_told_the_teams_quota(provider, team, manager, tmp_path):
    three_queued_jobs(team)
    user = grant(team, team.name, ["runs", "runs/quota", "queueusages"])
    kubeconfig = json.loads(
        manager.kubectl("config", "view", "--minify", "--flatten", "-o", "json").stdout
    )
    kubeconfig["users"][0]["user"]["as"] = user
    (tmp_path / "config").write_text(json.dumps(kubeconfig))

    def words(*command):
        done = commands.fleetqueue(f"--kubeconfig={tmp_path / 'config'}", "-n", team.name, *command)
        assert done.returncode == 0, done.stderr
        return " ".join(done.stdout.split())

    why = words("why", "third")
    assert f"{team.name} nvidia.com/gpu 2 2 0 2 2 What is missing is held by 1 job:" in why
    assert re.search(rf"{team.name}/first .* It is behind 1 job\. .* {team.name}/second ", why)
    assert f"{team.cluster_queue()} Ready 2 1 {team.name} nvidia.com/gpu 2/2" in words("status")
    refused = manager.kubectl("--as", user, "get", "queueusages", "-A")
    assert "Forbidden" in refused.stderr
