from fleetqueue.integrations import topology
from tests.table import table


@table(
    "asked, want",
    {
        "nothing asked": ({}, None),
        "required beats preferred": (
            {"required-topology": "rack", "preferred-topology": "block"},
            {"required": "rack"},
        ),
        "a group": (
            {"preferred-topology": "rack", "group-name": "g"},
            {"preferred": "rack", "podSetGroupName": "g"},
        ),
        "unconstrained": ({"unconstrained-topology": "True"}, {"unconstrained": True}),
        "slices": (
            {"slice-required-topology": "host", "slice-size": "4"},
            {"podSetSliceRequiredTopology": "host", "podSetSliceSize": 4},
        ),
        "layers of slices": (
            {"slice-required-topology-constraints": '[{"topology": "rack", "size": 8}]'},
            {"podsetSliceRequiredTopologyConstraints": [{"topology": "rack", "size": 8}]},
        ),
        "a size that is no number": ({"slice-required-topology": "a", "slice-size": "x"}, None),
    },
)
def test_annotations_become_a_request(asked, want):
    annotations = {f"kueue.x-k8s.io/podset-{key}": value for key, value in asked.items()}
    made = topology.request_of({"metadata": {"annotations": annotations}}, podIndexLabel="index")
    assert made == ({"topologyRequest": want | {"podIndexLabel": "index"}} if want else {})
