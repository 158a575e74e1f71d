"""A worker whose CRD lacks fields that the manager's has."""

from contextlib import contextmanager

from e2e.support import manifests
from e2e.support.manifests import JOBSET
from e2e.support.waiting import eventually
from fleetqueue.api.objects import dig, key_of
from fleetqueue.api.resources import CRD

ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
OLDER = {
    "type": "object",
    "properties": {
        "suspend": {"type": "boolean"},
        "replicatedJobs": {"type": "array", "items": ANYTHING},
    },
}
NEWER = ANYTHING | {"properties": {"restartStrategy": {"type": "string", "default": "Recreate"}}}


@contextmanager
def jobset_schema(cluster, spec):
    def dry_run():
        empty = JOBSET.new("default/empty", spec={"unknown": 1})
        return cluster.create(JOBSET, empty, dryRun="All")["spec"]

    def install(crd, old_answer):
        cluster.patch(CRD, key_of(crd), {"spec": crd["spec"]})
        eventually(lambda: dry_run() != old_answer)

    crd = manifests.job_crd(JOBSET)
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] = {"spec": spec}
    install(crd, dry_run())
    try:
        yield
    finally:
        install(manifests.job_crd(JOBSET), dry_run())


def test_a_job_goes_only_to_a_worker_that_keeps_what_its_user_wrote(team, manager, east, west):
    team.fleet(8, 0)
    spec = manifests.jobset_spec(workers=1)
    with jobset_schema(east, OLDER), jobset_schema(manager, NEWER):
        plain = team.submit("plain", kind=JOBSET, spec=spec)
        picky = team.submit("picky", kind=JOBSET, spec=spec | {"restartStrategy": "InPlace"})
        eventually(lambda: plain.job(east))
        eventually(lambda: 'unknown field "spec.restartStrategy"; upgrade' in picky.why())
        assert picky.job(east) is None
        team.set_gpus(west, 8)
        eventually(lambda: dig(picky.job(west), "spec", "restartStrategy"), "InPlace")
