import json

import pytest

from fleetqueue.api import names
from fleetqueue.api.objects import annotations_of, labels_of, with_metadata
from fleetqueue.integrations import templates, topology
from fleetqueue.integrations.job import spec_hash
from fleetqueue.webhooks import submission
from fleetqueue.workload.model import Workload
from tests.builders import a_job, a_jobset, a_template, a_workload, an_admission
from tests.integrations.samples import SAMPLES
from tests.integrations.stored import Stored
from tests.table import table


def asking(asked, **pod):
    annotations = {f"kueue.x-k8s.io/podset-{key}": value for key, value in asked.items()}
    return a_template(**pod) | {"metadata": {"annotations": annotations} if asked else {}}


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
    assert topology.request_of(asking(asked), {}) == ({"topologyRequest": want} if want else {})


RACK, LAYERS = {"required-topology": "rack"}, "slice-required-topology-constraints"
SLICES = {"slice-required-topology": "host", "slice-size": "2"}
GROUP = RACK | {"group-name": "g"}


def layers(*pairs):
    return {LAYERS: json.dumps([{"topology": level, "size": size} for level, size in pairs])}


@table(
    "workers, leader, want",
    {
        "slices within a rack": (RACK | SLICES, {}, None),
        "layers": (layers(("rack", 4), ("host", 2)), {}, None),
        "a leader with its workers": (GROUP, GROUP, None),
        "two modes": (RACK | {"unconstrained-topology": "true"}, {}, "cannot be combined"),
        "a level that is no label": ({"preferred-topology": "a b"}, {}, "a node label's key"),
        "an empty level": ({"required-topology": ""}, {}, "a node label's key"),
        "a flag that is none": ({"unconstrained-topology": "yes"}, {}, '"true" or "false"'),
        "a size without a level": ({"slice-size": "2"}, {}, "slice-required-topology too"),
        "a level without a size": ({"slice-required-topology": "host"}, {}, "slice-size too"),
        "a slice of no pod": (SLICES | {"slice-size": "0"}, {}, "from 1 to the pod set's 4"),
        "a slice too large": (SLICES | {"slice-size": "5"}, {}, "from 1 to the pod set's 4"),
        "both kinds of slice": (SLICES | layers(("rack", 2)), {}, "cannot be combined"),
        "layers that are no JSON": ({LAYERS: "rack"}, {}, "a JSON list of 1 to 3"),
        "four layers": (layers(*((level, 1) for level in "abcd")), {}, "a JSON list of 1 to 3"),
        "a level twice": (layers(("rack", 2), ("rack", 1)), {}, "names a level twice"),
        "a layer too large": (layers(("rack", 8)), {}, "must not exceed"),
        "layers that do not nest": (layers(("rack", 4), ("host", 3)), {}, "must divide"),
        "a group of one": (GROUP, {}, "has 1 pod set(s)"),
        "a group in slices": (GROUP | SLICES, GROUP, "cannot be combined"),
        "a group named by a number": (GROUP | {"group-name": "1"}, {}, "not be a number"),
        "a group without a level": ({"group-name": "g"}, {}, "preferred-topology too"),
        "a group at two levels": (GROUP, GROUP | {"required-topology": "host"}, "the same"),
    },
)
def test_a_request_that_cannot_be_met_is_refused_at_submission(workers, leader, want):
    fault = submission.job_fault(a_pair(workers, leader))
    assert want in fault if want else fault is None


def a_pair(workers, leader, leaders=1):
    parts = [
        {"name": name, "replicas": count, "template": {"spec": {"template": asking(asked)}}}
        for name, count, asked in (("workers", 4, workers), ("leader", leaders, leader))
    ]
    return a_jobset(replicatedJobs=parts)


def test_a_group_needs_a_leader():
    assert "needs a leader" in submission.job_fault(a_pair(GROUP, GROUP, leaders=2))


def test_a_jobset_numbers_its_pods_across_its_jobs():
    assert a_pair(RACK, {}).workload_pod_sets()[0]["topologyRequest"] == {
        "required": "rack",
        "podIndexLabel": "batch.kubernetes.io/job-completion-index",
        "subGroupIndexLabel": "jobset.sigs.k8s.io/job-index",
        "subGroupCount": 4,
    }


def test_the_numbering_of_pods_leaves_a_stored_hash_valid():
    [numbered] = a_job().workload_pod_sets()
    plain = {key: value for key, value in numbered.items() if key != "topologyRequest"}
    assert plain != numbered
    assert spec_hash([numbered]) == spec_hash([plain])


def pinned(job):
    admission = an_admission(pod_sets=[pod_set.name for pod_set in job.pod_sets])
    for assignment in admission["podSetAssignments"]:
        assignment["topologyAssignment"] = {"levels": ["rack"], "slices": []}
    return Workload(a_workload(job).json() | {"status": {"admission": admission}})


@table(
    "asked, implied",
    {"a level": (RACK, None), "nothing": ({}, "true"), "slices alone": (SLICES, "true")},
)
def test_a_start_adds_the_gate_and_a_stop_removes_it(asked, implied):
    own = [{"name": "example.com/mine"}]
    job = a_job(pods=2, template=asking(asked, schedulingGates=own))
    started = templates.started(job, pinned(job), {})
    [template] = (pod_set.template for pod_set in started.pod_sets)
    assert template["spec"]["schedulingGates"] == [*own, {"name": names.TOPOLOGY_GATE}]
    assert annotations_of(template).get(names.UNCONSTRAINED_ANNOTATION) == implied
    assert templates.restored(started, pinned(job)).workload_pod_sets() == job.workload_pod_sets()


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("is_pinned", [True, False])
def test_the_pods_of_every_kind_start_with_the_gate_only_if_they_are_pinned(name, is_pinned):
    stored = Stored.of(name)
    workload = stored.admitted()
    if is_pinned:
        admission = pinned(stored.job()).admission
        workload = workload.with_status(workload.status | {"admission": admission})
    stored.start(workload)
    job = stored.job(workload)
    gates = json.dumps(stored.objects).count(json.dumps(templates.TOPOLOGY_GATE))
    assert gates == is_pinned * max(len(job.pod_sets), len(job.parts))
    if not job.is_plain_pods:
        assert names.TOPOLOGY_GATE not in json.dumps(templates.restored(job, workload).obj)


def test_the_workers_of_an_mpijob_whose_launcher_works_too_are_numbered_from_one():
    stored = Stored.of("mpijob")
    [job] = stored.objects.values()
    job["spec"]["runLauncherAsWorker"] = True
    started = templates.started(stored.job(), pinned(stored.job()), {})
    offsets = [
        annotations_of(p.template).get(names.POD_INDEX_OFFSET_ANNOTATION) for p in started.pod_sets
    ]
    assert offsets == [None, "1"]


def test_a_pod_may_name_the_label_that_has_its_index():
    pod = SAMPLES["pod"].objects[0]
    labels = pod["metadata"]["labels"] | {"rank": "3"}
    pod = with_metadata(pod, labels=labels, annotations={names.POD_INDEX_LABEL_ANNOTATION: "rank"})
    assert labels_of(SAMPLES["pod"].kind.gated(pod))[names.POD_INDEX_LABEL] == "3"


def test_a_pod_that_names_its_node_gets_no_gate():
    stored = Stored.of("job")
    [job] = stored.objects.values()
    job["spec"]["template"]["spec"]["nodeName"] = "a1"
    [pod_set] = templates.started(stored.job(), pinned(stored.job()), {}).pod_sets
    assert "schedulingGates" not in pod_set.template["spec"]
