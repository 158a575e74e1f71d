"""StatefulSets and LeaderWorkerSets, which are queued through their pods."""

import pytest

from e2e.controllers import controllers, jobs
from e2e.controllers.jobs import GPUS, NODES, everywhere
from e2e.support.cluster import Refused
from e2e.support.manifests import GPU, QUEUE_LABEL
from e2e.support.waiting import consistently, eventually
from fleetqueue.api.objects import clone, dig, is_deleting, key_of
from fleetqueue.api.resources import EVENT, POD, WORKLOAD
from fleetqueue.integrations import serving
from tests.integrations.samples import example

pytestmark = pytest.mark.together


class Served:
    """The kind's example, in the team's namespace."""

    def __init__(self, team, kind, across):
        self.team, self.kind, self.east = team, kind, team.workers[0]
        self.home = jobs.queues(team, across)
        [self.obj] = example(f"kinds/{kind.resource.kind.lower()}")
        self.obj["metadata"]["namespace"] = team.name
        self.obj["metadata"]["labels"][QUEUE_LABEL] = "q"
        self.size = kind.groups(self.obj) * sum(p.size for p in kind.pod_sets(self.obj, 0))
        eventually(lambda: team.is_active(self.home))

    def create(self):
        self.team.make(self.home, self.kind.resource, self.obj)

    def patch(self, **spec):
        self.home.patch(self.kind.resource, key_of(self.obj), {"spec": spec})

    def edited(self, **container):
        """Its spec, with these fields in every container."""
        spec = clone(self.obj["spec"])
        for pod in jobs.pod_specs(spec):
            pod["containers"][0] |= container
        return spec

    def pods(self):
        """Those that have been given a node."""
        found = filter(jobs.is_ours, self.east.list(POD, self.team.name))
        return [pod for pod in found if pod["spec"].get("nodeName") and not is_deleting(pod)]

    def runs(self, image=None):
        def running():
            pods = (pod for pod in self.pods() if pod["status"]["phase"] == "Running")
            return sum(image in (None, pod["spec"]["containers"][0]["image"]) for pod in pods)

        eventually(running, self.size, 120)
        return {pod["metadata"]["uid"] for pod in self.pods()}

    def is_charged_for_its_pods(self):
        wanted = str(jobs.requested(self.pods())[GPU])
        return self.team.reserved(self.home).get(GPU) == wanted


@pytest.fixture(params=serving.ALL[1:], ids=lambda kind: kind.resource.kind)
def kind(request):
    if isinstance(request.param, serving.LeaderWorkerSet):
        controllers.LWS.skip_unless_given()
    return request.param


@everywhere
def test_it_is_preempted_comes_back_and_leaves_nothing(team, kind, across):
    served = Served(team, kind, across)
    served.create()
    served.runs()
    eventually(served.is_charged_for_its_pods)
    assert [pod["spec"]["nodeSelector"] for pod in served.pods()] == [NODES] * served.size
    urgent = team.priority(served.home, 10)
    rival = team.submit("rival", served.home, labels=urgent, gpus=GPUS).runs(served.east)
    assert served.pods() == []
    rival.succeed(served.east)
    served.runs()
    served.home.delete(kind.resource, key_of(served.obj))
    served.home.delete(rival.kind, rival.key)
    eventually(lambda: served.east.list(WORKLOAD, team.name) + served.pods(), [])


def test_created_again_over_its_orphans_it_rolls_out_on_their_quota(team, kind):
    served = Served(team, kind, across=False)
    served.create()
    before = served.runs()
    workloads = {w["metadata"]["uid"] for w in served.home.list(WORKLOAD, team.name)}
    name = f"{kind.resource.plural}/{served.obj['metadata']['name']}"
    assert served.home.kubectl("delete", name, "-n", team.name, "--cascade=orphan").stdout
    consistently(served.runs, before, seconds=2)
    served.create()
    consistently(served.runs, before, seconds=2)
    served.patch(**served.edited(image="busybox:1.36"))
    served.runs("busybox:1.36")
    assert {w["metadata"]["uid"] for w in served.home.list(WORKLOAD, team.name)} == workloads
    eventually(served.is_charged_for_its_pods)


def test_a_partition_starts_no_pod_of_a_larger_revision(team, kind):
    served = Served(team, kind, across=False)
    rival = team.submit("rival", served.home, gpus=GPUS).runs()
    smaller, replicas = served.obj["spec"], served.obj["spec"]["replicas"]
    served.obj["spec"] = served.edited(resources={"limits": {GPU: "2"}}) | {"replicas": 0}
    served.create()
    eventually(lambda: "status" in served.home.get(kind.resource, key_of(served.obj)))
    partition = replicas
    for key in reversed(kind.partition[1:]):
        partition = {key: partition}
    with pytest.raises(Refused, match="partition: the pods below it"):
        served.patch(**smaller | partition)

    served.patch(**smaller)
    eventually(lambda: len(served.home.list(POD, team.name)) > 1)
    served.patch(**partition)
    leaders = serving.StatefulSet.resource, key_of(served.obj)
    eventually(lambda: dig(served.home.get(*leaders), *serving.StatefulSet.partition), replicas)
    served.home.delete(POD, f"{key_of(served.obj)}-0")
    eventually(
        lambda: any(
            "an earlier revision" in e["message"] for e in served.home.list(EVENT, team.name)
        )
    )
    rival.succeed(served.east)
    assert all(jobs.requested([pod])[GPU] <= 1 for pod in served.pods())
