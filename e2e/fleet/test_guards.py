"""Ways past a queue, by an edit, an owner or the operator's absence."""

import json
from contextlib import contextmanager

import pytest

from e2e.providers import Capability
from e2e.support import manifests
from e2e.support.cluster import Refused
from e2e.support.manifests import GPU, JOB, JOBSET, QUEUE_LABEL
from e2e.support.team import Submitted
from e2e.support.waiting import eventually
from fleetqueue.api import conditions, names
from fleetqueue.api.objects import Resource
from fleetqueue.api.resources import CRD, LOCAL_QUEUE, POD
from fleetqueue.integrations.child_jobs import record_applied

pytestmark = pytest.mark.together

ACCOUNT = Resource("v1", "ServiceAccount", "serviceaccounts")


def a_job(team, name, spec=None, **metadata):
    metadata.setdefault("labels", {QUEUE_LABEL: "q"})
    return JOB.new(team.key(name), metadata=metadata, spec=spec or manifests.job_spec())


def a_pod(team, cluster, name, **metadata):
    eventually(lambda: cluster.get(ACCOUNT, team.key("default")))
    main = manifests.container(resources={"requests": {"cpu": "100m"}})
    spec = {"restartPolicy": "Never", "containers": [main], "terminationGracePeriodSeconds": 1}
    return POD.new(team.key(name), metadata={"labels": {QUEUE_LABEL: "q"}, **metadata}, spec=spec)


@contextmanager
def refused(cause):
    with pytest.raises(Refused, match=cause):
        yield


def test_applying_a_manifest_again_neither_starts_nor_stops_its_job(team, east):
    def apply(name, suspend):
        obj = a_job(team, name, manifests.job_spec(suspend=suspend))
        done = east.kubectl("apply", "-f-", "-ojson", stdin=json.dumps(obj))
        assert done.returncode == 0, done.stderr
        return Submitted(team, east, JOB, json.loads(done.stdout)), done.stderr

    team.queue(east, gpus=1)
    apply("runs", suspend=True)[0].runs()
    apply("waits", suspend=False)
    for name, stated in (("runs", True), ("waits", False)):
        job, warning = apply(name, stated)
        assert job.created["spec"]["suspend"] is not stated
        assert "spec.suspend is set by the job's queue" in warning
    for name in ("waits", "runs"):
        east.delete(JOB, team.key(name))


def test_one_edit_cannot_take_a_job_past_its_queue(team, manager, east):
    def edit(job, queue, **spec):
        change = {"metadata": {"labels": {QUEUE_LABEL: queue}}, "spec": spec}
        return job.submitted_to.patch(JOB, job.key, change)["spec"]

    team.fleet(1, 0)
    running, waiting = team.submit("runs", east).runs(), team.submit("waits", east)
    for queue in (None, "other"):
        with refused("in the edit that unsuspends"):
            edit(waiting, queue, suspend=False)
    assert edit(running, "q", parallelism=2, completions=1)["suspend"] is False  # still one pod
    team.queue(manager, 0, "local")
    with refused("sends jobs to workers"):
        edit(team.submit("here", queue="local"), "q")


def test_nor_can_an_edit_that_gives_the_operators_name(team, east):
    def kubectl(*words):
        return east.kubectl(f"--namespace={team.name}", *words)

    team.queue(east, gpus=0)
    team.submit("waits", east)
    kubectl("create", "role", "jobs", "--verb=get,patch", "--resource=jobs")
    kubectl("create", "rolebinding", "jobs", "--role=jobs", "--user=researcher")
    start = "patch", "job/waits", '--patch={"spec": {"suspend": false}}', "--as=researcher"
    words = *start, "--field-manager=fleetqueue", "--output=jsonpath={.spec.suspend}"
    assert eventually(lambda: kubectl(*words).stdout) == "true"


def test_an_edit_to_the_spec_is_checked_as_a_new_job_is(team, east):
    team.queue(east, gpus=0)
    job = team.submit("set", east, kind=JOBSET, spec=manifests.jobset_spec(workers=1))
    with refused("cannot name a pod set"):
        east.patch(JOBSET, job.key, {"spec": manifests.jobset_spec(Not_A_Name=1)})


def test_an_edit_is_refused_while_it_would_not_reach_the_worker(team, manager, east):
    team.fleet(1)
    job = team.submit("train", activeDeadlineSeconds=600).runs(east)
    longer = {"spec": {"activeDeadlineSeconds": 3600}}
    with refused(f"spec.activeDeadlineSeconds: cannot change .* worker .*{east.name}"):
        manager.patch(JOB, job.key, longer)
    manager.patch(JOB, job.key, {"spec": {"ttlSecondsAfterFinished": 600}})
    job.set_active(False)
    eventually(lambda: not job.holds("QuotaReserved"))
    manager.patch(JOB, job.key, longer)
    job.set_active(True)
    assert job.runs(east).job(east)["spec"]["activeDeadlineSeconds"] == 3600


def test_so_is_an_edit_to_a_pod(team, manager, east, west):
    team.fleet(0, 0)
    eventually(lambda: all(each.get(ACCOUNT, team.key("default")) for each in (east, west)))
    obj = a_pod(team, manager, "p")
    del obj["spec"]["containers"][0]["resources"]
    pod = Submitted(team, manager, POD, team.make(manager, POD, obj))
    eventually(lambda: pod.status("phase"), "Running")
    with refused("spec.activeDeadlineSeconds: cannot change"):
        manager.patch(POD, pod.key, {"spec": {"activeDeadlineSeconds": 1}})
    manager.patch(POD, pod.key, {"metadata": {"labels": {"team": "a"}}})


def test_an_owner_without_quota_covers_nothing(team, east):
    def owned_by(job, **fields):
        reference = {field: job.created[field] for field in ("apiVersion", "kind")}
        reference |= {field: job.created["metadata"][field] for field in ("name", "uid")}
        return {"ownerReferences": [reference | {"controller": True, **fields}]}

    team.queue(east, gpus=0)
    job = team.submit("job", east)
    jobset = team.submit("set", east, kind=JOBSET, spec=manifests.jobset_spec(workers=1))
    with refused("its owner has no quota"):
        east.create(POD, a_pod(team, east, "child", **owned_by(job)))
    with refused("its owner has no quota"):
        east.create(JOB, a_job(team, "child", **owned_by(jobset)))
    orphan = a_job(team, "orphan", **owned_by(jobset, uid="only-its-name"))
    assert east.create(JOB, orphan)["spec"]["suspend"]
    child = Submitted(team, east, JOB, east.create(JOB, a_job(team, "child", **owned_by(job))))
    eventually(lambda: f"insufficient quota for {GPU}" in child.why())


def test_a_queued_pod_that_has_quota_cannot_be_resized(team, east):
    team.queue(east, quotas={team.flavor(east): {"cpu": 1}})
    obj = a_pod(team, east, "p")
    # The API server itself refuses to resize a pod that runs on a simulated node.
    obj["spec"]["schedulerName"] = "nobody"
    pod = Submitted(team, east, POD, team.make(east, POD, obj))
    eventually(lambda: pod.job()["spec"].get("schedulingGates"), None)
    more = [{"op": "replace", "path": "/spec/containers/0/resources/requests/cpu", "value": "2"}]
    with refused("the requests of a queued Pod cannot change"):
        east.request("PATCH", f"{POD.path(pod.key)}/resize", more, "application/json-patch+json")


def test_a_child_job_that_is_resumed_on_another_flavor_loses_the_first_selector(team, east):
    def started_on(**selector):
        metadata = {"labels": {names.POD_SET_LABEL: "main"}, "annotations": {}}
        template = {"metadata": metadata, "spec": {"nodeSelector": selector}}
        record_applied(template)
        return template

    first = started_on(gpu="a100")
    spec = manifests.job_spec(suspend=True, pod=first["spec"])
    spec["template"]["metadata"] = first["metadata"]
    team.make(east, JOB, a_job(team, "child", spec, labels={}))
    # A merge patch adds and never removes, as JobSet's controller does.
    job = east.patch(JOB, team.key("child"), {"spec": {"template": started_on(pool="spot")}})
    assert job["spec"]["template"]["spec"]["nodeSelector"] == {"pool": "spot"}


@pytest.mark.needs(Capability.SIGNAL_PROCESS)
def test_without_an_operator_only_jobs_that_would_be_queued_are_held_up(
    team, provider, restart, west
):
    def submit(namespace):
        job = JOB.new(f"{namespace}/unlabelled", spec=manifests.job_spec())
        return west.create(JOB, job, dryRun="All")["metadata"]["labels"].get(QUEUE_LABEL)

    def submit_older_mpijob(**labels):
        job = older.new("default/train", metadata={"labels": labels}, spec={})
        return west.create(older, job, dryRun="All")

    older = Resource("kubeflow.org/v1", "MPIJob", "mpijobs")
    team.make(west, CRD, manifests.job_crd(older))
    eventually(lambda: conditions.is_true(west.get(CRD, "mpijobs.kubeflow.org"), "Established"))
    with refused("use kubeflow.org/v2beta1"):
        submit_older_mpijob(**{QUEUE_LABEL: "q"})
    team.queue(west)
    spec = {"clusterQueue": team.cluster_queue()}
    team.make(west, LOCAL_QUEUE, LOCAL_QUEUE.new(team.key(names.DEFAULT_QUEUE), spec=spec))
    assert submit(team.name) == names.DEFAULT_QUEUE

    provider.stop_operator(west.name)
    try:
        with refused("the fleetqueue operator did not answer"):
            submit(team.name)
        assert submit("default") is None
        with refused("failed calling webhook"):
            submit_older_mpijob(**{QUEUE_LABEL: "q"})
        assert submit_older_mpijob()
    finally:
        restart(west)
