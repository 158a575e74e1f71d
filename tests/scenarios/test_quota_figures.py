"""What a waiting job is told of its team's quota, and what a team is told of its queues."""

import json
from types import SimpleNamespace

import pytest

from fleetqueue.api import names
from fleetqueue.api.models import view
from fleetqueue.api.objects import clone
from fleetqueue.api.resources import CLUSTER_QUEUE, LOCAL_QUEUE, WORKLOAD
from fleetqueue.cli.fleet import quota as printed
from fleetqueue.visibility.server import quotas
from tests.scenarios.gpu_lab import GpuLab, groups
from tests.scenarios.lab import merge
from tests.simulation import manifests
from tests.table import table


def figures(fleet, job, *, may_list=True):
    async def allows(_):
        return may_list

    feed = fleet.manager.operator.feed
    return fleet.time.run(quotas.of_run(job.workload_key, feed._local, feed.fleet, allows))


def rows(status, *fields):
    return {
        flavor["name"]: flavor.get("mismatch") or [flavor["resources"][0][f] for f in fields]
        for flavor in status["flavors"]
    }


def jobs(listing):
    return [each["job"] for each in listing["items"]]


@pytest.fixture
def lab():
    with GpuLab() as fleet:
        for team in ("vision", "nlp", "speech"):
            merge(fleet.manager, CLUSTER_QUEUE, team, cohortName=None, preemption={})
        fleet.settle()
        yield fleet


def test_a_job_is_told_what_it_lacks_who_holds_that_and_what_is_ahead(lab, capsys):
    lab.train("small", "nlp", 2, "h100")
    large = lab.train("large", "nlp", 4, "h100")
    lab.train("other-flavor", "nlp", 4, "a100")
    lab.train("other-team", "vision", 8, "h100")
    lab.train("early", "nlp", 8, "h100")
    mine = lab.train("mine", "nlp", 6, "h100")
    lab.train("urgent", "nlp", 8, "h100", priority="high")
    lab.train("late", "nlp", 8, "h100")
    status = figures(lab, mine)
    assert rows(status, "nominal", "reserved", "available", "requested", "missing") == {
        "a100": "flavor a100 doesn't match node affinity",  # only the workers' flavors know that
        "h100": ["8", "6", "2", "6", "4"],
    }
    assert (status["fit"], jobs(status["holders"])) == ("Later", ["large", "small"])
    assert (jobs(status["ahead"]), status["ahead"]["higherPriority"]) == (["urgent", "early"], 1)
    assert status["ahead"]["total"] + 1 == lab.runs()["mine"]["status"]["position"]

    printed.show(json.loads(json.dumps(status)), lab.manager.clock.now())
    text = " ".join(capsys.readouterr().out.split())
    assert "h100 nvidia.com/gpu 8 6 2 6 4 What is missing is held by 2 jobs:" in text
    assert "nlp west h100: nvidia.com/gpu=4" in text

    unseen = figures(lab, mine, may_list=False)
    assert unseen["holders"] == {"total": 2, "hidden": 2, "items": []}
    assert not any(name in json.dumps(unseen) for name in ("large", "small", "urgent", "early"))
    assert figures(lab, large) == {"reason": "The job is not waiting for quota"}


def test_a_job_that_waits_for_another_is_ahead_of_nobody_until_that_has_succeeded(lab):
    first = lab.train("first", "nlp", 1, "a100")
    lab.train("holder", "nlp", 8, "h100")
    after = {names.AFTER_ANNOTATION: "first", names.FLAVOR_ANNOTATION: "h100"}
    lab.add("second", queue="nlp", gpus=8, annotations=after)
    mine = lab.train("mine", "nlp", 8, "h100")

    def order():
        places = [lab.runs()[name]["status"].get("position") for name in ("second", "mine")]
        return jobs(figures(lab, mine)["ahead"]), places

    assert order() == ([], [None, 1])
    first.complete()
    assert order() == (["second"], [1, 2])


@table(
    "full, want",
    {
        "one is free": (["h100"], {"a100": ["8", "0", "Now"], "h100": ["8", "8", "Later"]}),
        "neither is": (["a100", "h100"], {f: ["8", "8", "Later"] for f in ("a100", "h100")}),
    },
)
def test_a_flavor_is_not_charged_for_a_pod_set_that_would_go_to_another(lab, full, want):
    for flavor in full:
        holder = lab.train(flavor, "nlp", 8, flavor)
    [pods] = clone(holder.workload()["spec"]["podSets"])
    pods["template"]["spec"].pop("nodeSelector", None)
    spec = {"queueName": "nlp", "podSets": [pods | {"name": name} for name in ("a", "b")]}
    lab.manager.create(WORKLOAD.new("ml/pair", spec=spec))
    lab.settle()
    status = figures(lab, SimpleNamespace(workload_key="ml/pair"))
    assert rows(status, "requested", "missing", "fit") == want
    assert (status["fit"], sorted(jobs(status["holders"]))) == ("Later", full)


def test_too_little_quota_is_told_from_too_few_nodes(lab):
    never = figures(lab, lab.train("pair", "nlp", 8, "a100", pods=2))
    assert (never["fit"], never["holders"]["total"]) == ("Never", 0)
    assert rows(never, "fit", "maximum")["a100"] == ["Never", "8"]
    for node in ("west-h100-1", "west-h100-2"):
        lab.cordon(node)
    status = figures(lab, lab.train("no-node", "vision", 8, "h100"))
    assert (status["fit"], rows(status, "missing")["h100"]) == ("Now", ["0"])


def test_quota_that_is_lent_names_its_borrowers_unless_a_limit_is_the_cause(lab):
    for team in ("nlp", "speech"):
        merge(lab.manager, CLUSTER_QUEUE, team, cohortName="pair")
    lab.settle()
    lab.train("borrower", "speech", 7, "a100", pods=2)
    mine = lab.train("mine", "nlp", 4, "a100")
    status = figures(lab, mine)
    assert rows(status, "reserved", "lent", "available", "missing")["a100"] == ["0", "6", "2", "2"]
    assert [(h["job"], h["clusterQueue"]) for h in status["holders"]["items"]] == [
        ("borrower", "speech")
    ]

    limited = groups({"a100": 1})
    limited[0]["flavors"][0]["resources"][0]["borrowingLimit"] = 3
    merge(
        lab.manager, CLUSTER_QUEUE, "vision", cohortName="pair", resourceGroups=groups({"a100": 99})
    )
    merge(lab.manager, CLUSTER_QUEUE, "nlp", resourceGroups=limited)
    lab.settle()
    assert jobs(figures(lab, lab.train("second", "nlp", 4, "a100"))["holders"]) == ["mine"]


def test_a_namespace_sees_the_quota_only_of_queues_that_take_its_jobs(lab):
    lab.train("runs", "nlp", 8, "h100")
    lab.train("waits", "nlp", 8, "h100")
    merge(lab.manager, CLUSTER_QUEUE, "vision", namespaceSelector={"matchLabels": {"a": "b"}})
    merge(lab.manager, LOCAL_QUEUE, "ml/speech", stopPolicy="Hold")
    lab.settle()
    closed = lab.train("closed", "vision", 1)
    local = lab.manager.operator.feed._local
    nlp, speech, vision = (each["status"] for each in quotas.of_queues(local, "ml"))
    assert (nlp["pending"], nlp["admitted"]) == (1, 1)
    assert [(q["flavor"], q["reserved"]) for q in nlp["quotas"]] == [("a100", "0"), ("h100", "8")]
    assert (speech["active"], speech["reason"]) == (False, "LocalQueue is stopped")
    assert vision["quotas"] == []
    assert figures(lab, closed) == {"reason": "ClusterQueue vision takes no jobs from namespace ml"}
    assert quotas.of_queues(local, "default") == []


def test_a_worker_without_an_active_queue_is_not_ready(lab):
    def east():
        lab.settle()
        lab.runs()
        return json.loads(lab.manager.operator.feed.workers.items["east"].raw)["status"]

    merge(lab["east"], CLUSTER_QUEUE, "gpus", stopPolicy="Hold")
    assert east()["health"] == "Inactive"
    assert "gpus: Can't admit new workloads: is stopped" in east()["reason"]
    lab["east"].create(manifests.cluster_queue("second", 1))
    assert east()["health"] == "Ready"


def test_explain_knows_every_field_that_is_served(lab):
    lab.train("runs", "nlp", 8, "h100")
    waits = lab.train("waits", "nlp", 8, "h100")
    lab.train("urgent", "vision", 8, "h100").complete()
    feed = lab.manager.operator.feed
    served = [
        *lab.runs().values(),
        *(json.loads(item.raw) for item in feed.workers.items.values()),
        *lab.time.run(feed.gpu_usages.items()),
        *quotas.of_queues(feed._local),
        {"kind": "RunQuota", "status": figures(lab, waits)},
    ]
    for obj in served:
        parts = {part: obj[part] for part in ("spec", "status") if part in obj}
        known = view.KINDS[obj["kind"]].model_validate(parts)
        assert known.model_dump(by_alias=True, exclude_unset=True) == parts
    assert len({obj["kind"] for obj in served}) == 5
