import base64
import gzip
import json

import yaml

from fleetqueue.admin.takeover import release, stored, usage
from fleetqueue.api import config, crds, names, resources
from fleetqueue.api.objects import annotations_of, key_of
from fleetqueue.integrations import registry, serving
from fleetqueue.scheduler import summary
from tests.table import table

SCHEMAS = {crd["spec"]["names"]["kind"]: stored.schema_of(crd) for crd in crds.definitions()}


def a_workload(owner="batch/v1 Job", pod=None, job="train", name="train", **fields):
    api_version, kind = owner.split()
    metadata = {
        "ownerReferences": [{"apiVersion": api_version, "kind": kind, "name": job, "uid": "1"}]
    }
    spec = {"podSets": [{"name": "main", "template": {"spec": pod or {}}}]}
    return resources.WORKLOAD.new(f"ml/{name}", metadata=metadata, spec=spec, **fields)


def a_later_slice(**status):
    workload = a_workload(status=status)
    workload["metadata"]["annotations"] = {names.REPLACEMENT_ANNOTATION: "ml/first"}
    return workload


def served(uid):
    return names.workload_name(serving.StatefulSet.resource, "train", uid)


def findings_in(*objects):
    findings = usage.Findings(registry.ALL)
    for obj in objects:
        findings.look_at(obj, SCHEMAS[obj["kind"]])
    return list(findings.lines())


FLOW = "example.com/v1 Flow"
FINISHED = {"conditions": [{"type": "Finished", "status": "True"}]}


@table(
    "obj, want",
    {
        "a Job is fine": (a_workload(), None),
        "an elastic one may wait to grow": (a_later_slice(), None),
        "but not with quota": (a_later_slice(admission={"clusterQueue": "q"}), "growing"),
        "so is a StatefulSet": (a_workload("apps/v1 StatefulSet", name=served("1")), None),
        "unless an older Kueue has named its Workload": (
            a_workload("apps/v1 StatefulSet", name=served("")),
            "a name that its StatefulSet would not find",
        ),
        "unless Kueue has sent it to a worker": (
            a_workload("apps/v1 StatefulSet", status={"clusterName": "east"}),
            "delete it first",
        ),
        "an unknown kind is not": (a_workload(FLOW), "no support for the job kind Flow"),
        "unless it has finished": (a_workload(FLOW, status=FINISHED), None),
        "a shortened name": (a_workload(job="x" * 60, name=f"job-{'x' * 53}-abcde"), "names cut"),
        "a long name in full": (a_workload(job="x" * 60, name=f"job-{'x' * 60}-abcde"), None),
        "resource claims are fine": (a_workload(pod={"resourceClaims": [{"name": "gpu"}]}), None),
        "a topology is fine": (
            resources.RESOURCE_FLAVOR.new("a", spec={"topologyName": "t"}),
            None,
        ),
        "a provisioning check": (
            resources.ADMISSION_CHECK.new(
                "a", spec={"controllerName": "kueue.x-k8s.io/provisioning-request"}
            ),
            None,
        ),
        "a field of a later Kueue": (
            resources.CLUSTER_QUEUE.new("a", spec={"resourceGroups": [{"novelty": 1}]}),
            ".spec.resourceGroups[].novelty is unknown here, and would be dropped",
        ),
    },
)
def test_what_would_stop_working_is_named(obj, want):
    assert [want in line for line in findings_in(obj)] == ([True] if want else [])


def test_many_objects_with_one_cause_take_one_line():
    spec = {"concurrentAdmissionPolicy": {"migration": {"mode": "TryPreferredFlavors"}}}
    queues = (resources.CLUSTER_QUEUE.new(n, spec=spec) for n in "abcde")
    assert findings_in(*queues) == [
        'ClusterQueue "a", "b", "c" and 2 more: spec.concurrentAdmissionPolicy: no support for '
        "concurrent admission, so a job stays in the flavor that it gets first; remove the policy"
    ]


def test_the_settings_that_have_an_effect_are_carried_over():
    settings = {
        "kind": "Configuration",
        "clientConnection": {"qps": 300},
        "webhook": {"port": 9443},
        "leaderElection": {"leaderElect": True, "resourceName": "lease"},
        "multiKueue": {"origin": "hq", "clusterProfile": {}},
        "integrations": {"frameworks": ["batch/job", "statefulset"]},
    }
    assert usage.carried(settings, config.parse(json.dumps(settings).encode())) == {
        "leaderElection": {"resourceName": "lease"},
        "multiKueue": {"origin": "hq"},
        "integrations": {"frameworks": ["batch/job", "statefulset"]},
    }


def test_a_kueue_that_names_no_kinds_queues_only_jobs():
    assert usage.with_kueues_defaults({}) == {"integrations": {"frameworks": ["batch/job"]}}
    chosen = {"integrations": {"frameworks": ["pod"]}}
    assert usage.with_kueues_defaults(chosen) == chosen


def test_workloads_of_one_second_are_served_by_uid_as_in_kueue():
    def made(name, second, uid):
        metadata = {"creationTimestamp": f"2026-01-01T00:00:0{second}Z", "uid": f"{uid}-0000"}
        return resources.WORKLOAD.new(f"ml/{name}", metadata=metadata, spec={"podSets": []})

    line = [
        made("d", 0, "ffffffff"),
        made("c", 1, "09999999"),
        made("a", 1, "a0000000"),
        made("b", 2, "00000000"),
    ]
    stamps = stored.order_annotations(line)
    assert stamps.keys() == {"ml/c", "ml/a"}
    for workload in line[1:3]:
        workload["metadata"]["annotations"] = {names.SUBMITTED_ANNOTATION: stamps[key_of(workload)]}
    assert sorted(line, key=lambda w: summary.summarize(w).rank) == line
    assert stored.order_annotations(line) == {}


def test_a_topology_assignment_of_v1beta1_becomes_one_slice():
    domains = [{"values": ["b1", "r1"], "count": 2}, {"values": ["b1", "r2"], "count": 1}]
    given = {"topologyAssignment": {"levels": ["block", "rack"], "domains": domains}}
    workload = stored.upgraded(a_workload(status={"admission": {"podSetAssignments": [given]}}))
    [assignment] = workload["status"]["admission"]["podSetAssignments"]
    roots = [{"universal": "b1"}, {"individual": {"prefix": "r", "roots": ["1", "2"]}}]
    assert assignment["topologyAssignment"] == {
        "levels": ["block", "rack"],
        "domains": domains,
        "slices": [
            {"domainCount": 2, "valuesPerLevel": roots, "podCounts": {"individual": [2, 1]}}
        ],
    }


def test_a_release_keeps_kueues_crds_and_apiservices_and_nothing_else():
    objects = [
        {"kind": "CustomResourceDefinition", "metadata": {"name": "workloads.kueue.x-k8s.io"}},
        {"kind": "CustomResourceDefinition", "metadata": {"name": "others.example.com"}},
        {"kind": "APIService", "metadata": {"name": "v1beta2.visibility.kueue.x-k8s.io"}},
        {"kind": "Deployment", "metadata": {"name": "kueue"}},
    ]
    manifest = "".join(f"---\n# Source: a.yaml\n{yaml.dump(obj)}" for obj in objects)
    packed = gzip.compress(json.dumps({"name": "kueue", "manifest": manifest}).encode())

    marked = release.keeping({"data": {"release": base64.b64encode(base64.b64encode(packed))}})

    record = json.loads(
        gzip.decompress(base64.b64decode(base64.b64decode(marked["data"]["release"])))
    )
    kept = [key_of(o) for o in yaml.safe_load_all(record["manifest"]) if annotations_of(o)]
    assert kept == ["workloads.kueue.x-k8s.io", "v1beta2.visibility.kueue.x-k8s.io"]
    assert (record["name"], record["manifest"].count("# Source")) == ("kueue", 4)
    assert release.keeping(marked) is None


@table(
    "text, want",
    {
        "Kueue's default": (
            b"",
            "will stay there until it returns or you run `fleetqueue evacuate`",
        ),
        "a timeout": (b"multiKueue: {workerLostTimeout: 5m}", "queued again after 300s"),
    },
)
def test_a_manager_is_told_what_becomes_of_a_lost_workers_jobs(text, want):
    assert want in usage.lost_worker_note(config.parse(text))
