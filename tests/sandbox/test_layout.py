import pytest
from click.testing import CliRunner

from fleetqueue.cli import main
from fleetqueue.sandbox import layout, manifests
from fleetqueue.sandbox.nodes import Node


def nodes_of(described, kind="simulated"):
    return {
        cluster: [Node.of(*node) for node in nodes.items()]
        for cluster, nodes in described.nodes(kind).items()
    }


def test_the_lab_has_two_types_of_gpu_in_racks():
    lab = layout.read(manifests.examples() / "lab/layout.yaml", "real")
    assert {
        cluster: [(n.name, n.labels["gpu"], n.labels["rack"]) for n in nodes]
        for cluster, nodes in nodes_of(lab).items()
    } == {
        "manager": [],
        "worker-1": [("worker-1-a100-1", "a100", "r1"), ("worker-1-a100-2", "a100", "r1")],
        "worker-2": [
            ("worker-2-a100", "a100", "r1"),
            ("worker-2-h100-1", "h100", "r2"),
            ("worker-2-h100-2", "h100", "r2"),
        ],
    }


def test_nodes_of_one_type_are_numbered_across_racks():
    racks = [{"gpuType": "l4", "rack": "a"}, {"gpuType": "l4", "rack": "b", "count": 2}, {}]
    described = layout.Layout(workers=[{"name": "east", "nodes": racks}])
    names = [node.name for node in nodes_of(described)["east"]]
    assert names == ["east-l4-1", "east-l4-2", "east-l4-3", "east-simulated"]


def with_nodes(*nodes):
    return f"workers: [{{name: east, nodes: [{', '.join(nodes)}]}}]"


BAD = {
    "an empty file": ("", "workers: Field required"),
    "a count in place of a list": ("workers: 3", "workers: Input should be a valid list"),
    "a mistyped key": (with_nodes("{gpu: 8}"), "workers[0].nodes[0].gpu: unknown key; allowed"),
    "no nodes": (with_nodes(), "workers[0].nodes: List should have at least 1 item"),
    "fewer than no GPUs": (with_nodes("{}", "{gpus: -1}"), "workers[0].nodes[1].gpus: "),
    "memory with no unit": (with_nodes("{memory: 32}"), "memory: must be from 256Mi to 64Ti"),
    "memory in another spelling": (with_nodes("{memory: 32GB}"), "memory: '32GB' is not a quan"),
    "a number that YAML changes": (with_nodes("{rack: 010}"), "rack: must be text; put it in quo"),
    "a space in a label": (with_nodes("{labels: {a: b c}}"), "nodes[0].labels.a: must be up to"),
    "a bad label key": (with_nodes("{labels: {a b: c}}"), "nodes[0].labels.a b"),
    "a label that a field sets": (with_nodes("{labels: {gpu: a}}"), ".labels.gpu: the sandbox"),
    "a label that the flavor sets": (
        with_nodes("{labels: {example.com/accelerator: a100}}"),
        ".labels.example.com/accelerator: names these nodes' flavor; set gpuType",
    ),
    "more taints than a flavor holds": (
        with_nodes(str({"taints": [{"key": key, "effect": "NoSchedule"} for key in "abcdefghi"]})),
        "nodes[0].taints: List should have at most 8 items",
    ),
    "a type with no GPUs": (with_nodes("{gpuType: a, gpus: 0}"), "nodes[0].gpuType: these nodes"),
    "a type that is a flavor": (with_nodes("{gpuType: gpu}"), "nodes[0].gpuType: is the flavor"),
    "a bad effect": (with_nodes("{taints: [{key: a, effect: No}]}"), "taints[0].effect: Input"),
    "too many nodes": (with_nodes("{count: 30}", "{count: 3}"), "nodes[1].count: a sandbox has"),
    "a path for a name": ("workers: [{name: ../up}]", "workers[0].name: must be up to 48"),
    "the manager's name": ("workers: [{name: manager}]", "workers[0].name: is the manager's"),
    "two workers of a name": ("workers: [{name: a}, {name: a}]", 'workers[1].name: "a" is taken'),
    "two nodes of a name": (
        "workers: [{name: a, nodes: [{name: x}]}, {name: b, nodes: [{name: x}]}]",
        'workers[1].nodes[0].name: another node is "x"',
    ),
    "absent queues": ("workers: [{name: a, queues: q.yaml}]", "workers[0].queues: there is no fi"),
    "not YAML": ("workers:\n\t- name: a", "not valid YAML at line 2"),
}


def refusal(tmp_path, text, *flags):
    (file := tmp_path / "file.yaml").write_text(text)
    words = "sandbox", "up", "--nodes=real", f"--dir={tmp_path / 'box'}", *flags, str(file)
    result = CliRunner().invoke(main, words)
    assert result.exit_code != 0
    assert not (tmp_path / "box").exists()
    return result.output


@pytest.mark.parametrize("text, says", BAD.values(), ids=BAD)
def test_a_bad_layout_is_refused_with_the_path_of_the_field(tmp_path, text, says):
    [line] = refusal(tmp_path, text, "--layout").splitlines()
    assert line.startswith(f"Error: {tmp_path / 'file.yaml'}: ")
    assert says in line


@pytest.mark.parametrize(
    "text, says",
    [
        ("multiKueue: {orgin: a}", "multiKueue.orgin: unknown key"),
        ("namespace: queues", "namespace: a sandbox's operators run in kueue-system"),
        ("internalCertManagement: {enable: false}", "internalCertManagement.enable: a sandbox"),
    ],
)
def test_a_bad_configuration_is_refused_before_anything_starts(tmp_path, text, says):
    assert says in refusal(tmp_path, text, "--config")


def test_workers_are_not_counted_twice(tmp_path):
    assert "leave out --workers" in refusal(tmp_path, with_nodes("{}"), "--workers=2", "--layout")
