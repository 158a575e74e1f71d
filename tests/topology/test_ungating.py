from fleetqueue.api import names
from fleetqueue.api.resources import POD
from fleetqueue.lifecycle import failed_nodes, ungating
from fleetqueue.nodes.model import PodInfo
from fleetqueue.workload.model import Workload
from tests.builders import NOW, a_workload
from tests.table import table

HOST = names.HOSTNAME_LABEL
INDEXED = {"podIndexLabel": "index"}
JOBS = INDEXED | {"subGroupIndexLabel": "job", "subGroupCount": 2}


def admitted(request, *, leader=False):
    """Its four pods have two places on node b, and then two on node a."""
    obj = a_workload().admitted().json()
    obj["spec"]["podSets"] = [{"name": "main", "count": 4, "topologyRequest": request}]
    obj["spec"]["podSets"] += [{"name": "leader", "count": 1, "topologyRequest": request}] * leader
    domains = [{"values": [host], "count": 2} for host in "ba"]
    [assignment] = obj["status"]["admission"]["podSetAssignments"]
    assignment["topologyAssignment"] = {"levels": [HOST], "domains": domains}
    return Workload(obj)


def pod(name, *, on=None, bound=True, gates=(names.TOPOLOGY_GATE,), offset="0", **labels):
    metadata = {
        "uid": name,
        "resourceVersion": "7",
        "labels": {names.POD_SET_LABEL: "main"} | {k: str(v) for k, v in labels.items()},
        "annotations": {
            names.WORKLOAD_ANNOTATION: "w",
            names.UNCONSTRAINED_ANNOTATION: "true",
            names.POD_INDEX_OFFSET_ANNOTATION: offset,
        },
    }
    spec = {"containers": [], "nodeSelector": {"gpu": "h100"} | ({HOST: on} if on else {})}
    spec |= {"nodeName": on * bound} if on else {"schedulingGates": [{"name": g} for g in gates]}
    return PodInfo.of(POD.new(f"ml/{name}", metadata=metadata, spec=spec))


def hosts(patches):
    return {p.key.removeprefix("ml/"): p.fields["/spec/nodeSelector"][HOST] for p in patches}


@table(
    "request_, pods, want",
    {
        "ranks follow the order of the domains": (
            INDEXED,
            [pod("p", index=3), pod("q", index=0), pod("r", index=2)],
            {"p": "a", "q": "b", "r": "a"},
        ),
        "without ranks they fill up in order": (
            INDEXED,
            [pod("p"), pod("q"), pod("r")],
            {"p": "b", "q": "b", "r": "a"},
        ),
        "a pod with a rank goes before one without": (
            INDEXED,
            [pod("p"), pod("q", index=0), pod("r", index=1)],
            {"p": "a", "q": "b", "r": "b"},
        ),
        "a later index takes the place that is free": (
            INDEXED,
            [pod("p", on="b"), pod("q", on="b"), pod("r", on="a"), pod("s", index=9)],
            {"s": "a"},
        ),
        "so does a pod whose own is taken": (
            INDEXED,
            [pod("p", on="b"), pod("q", on="b"), pod("r", index=0)],
            {"r": "a"},
        ),
        "a pod too many waits": (
            INDEXED,
            [*(pod(n, on=n[0]) for n in ("a", "aa", "b", "bb")), pod("p")],
            {},
        ),
        "each Job of a JobSet follows the one before": (
            JOBS,
            [pod("p", index=0, job=1), pod("q", index=1, job=0)],
            {"p": "a", "q": "b"},
        ),
        "indexes may start from an offset": (
            INDEXED,
            [pod("p", index=2, offset="1"), pod("q", index=3, offset="1")],
            {"p": "b", "q": "a"},
        ),
    },
)
def test_gated_pods_are_given_domains(request_, pods, want):
    assert hosts(ungating.decide(admitted(request_), pods, {}, NOW)) == want


@table(
    "label, first",
    {
        "in a group of Pods, the leader has index 0": (names.POD_INDEX_LABEL, 1),
        "a job numbers each pod set from 0": ("index", 0),
    },
)
def test_the_workers_of_a_group_take_their_places_in_order(label, first):
    workload = admitted({"podIndexLabel": label, "podSetGroupName": "g"}, leader=True)
    pods = [pod(name, **{label: first + rank}) for rank, name in enumerate("pqrs")]
    assert hosts(ungating.decide(workload, pods, {}, NOW)) == {
        "p": "b",
        "q": "b",
        "r": "a",
        "s": "a",
    }


def test_a_pod_waits_for_its_predecessor_and_leaves_the_place_of_another_rank_free():
    old = [pod(name, on="b")._replace(killed_at=NOW) for name in ("old-0", "old-1")]
    pods = [*old, pod("p", index=0), pod("q", index=2)]
    assert hosts(ungating.decide(admitted(INDEXED), pods, {}, NOW)) == {"q": "a"}


def test_other_gates_and_selectors_stay():
    gated = pod("p", gates=("example.com/mine", names.TOPOLOGY_GATE))
    [patch] = ungating.decide(admitted({}), [gated], {}, NOW)
    assert patch.version == "7"
    assert patch.fields == {
        "/spec/nodeSelector": {"gpu": "h100", HOST: "b"},
        "/spec/schedulingGates": [{"name": "example.com/mine"}],
    }


def test_no_pod_goes_to_a_node_that_has_failed():
    pods = [pod("p", index=0), pod("q", index=2), pod("r")]
    assert hosts(ungating.decide(admitted(INDEXED), pods, {"main": {"b": 2}}, NOW)) == {
        "p": "a",
        "q": "a",
    }


def test_no_pod_is_ungated_once_the_workload_is_deactivated():
    assert ungating.decide(admitted({}).with_spec(active=False), [pod("p")], {}, NOW) == []


def test_only_a_pod_that_waits_for_a_place_that_has_moved_is_failed():
    pods = [pod("waits", on="c", bound=False), pod("runs", on="c"), pod("new", on="a", bound=False)]
    [patch] = ungating.fail_stranded(admitted({}), [*pods, pod("gated")], {}, NOW)
    assert (patch.key, patch.fields["/status/phase"]) == ("ml/waits", "Failed")


def test_a_single_pod_keeps_its_node_once_it_has_one():
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "p", "controller": True}
    single = admitted({}).with_metadata(ownerReferences=[owner])
    assert failed_nodes.can_move(single, [pod("p")])
    assert not failed_nodes.can_move(single, [pod("p", on="a")])
    assert failed_nodes.can_move(admitted({}), [pod("p", on="a")])
