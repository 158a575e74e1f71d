"""A child that would run while its queued owner has no quota."""

from types import SimpleNamespace
from unittest.mock import AsyncMock

from fleetqueue.api.config import Configuration
from fleetqueue.api.objects import with_metadata
from fleetqueue.api.resources import NAMESPACE
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.controllers.children import ChildController
from fleetqueue.integrations import registry, templates
from tests.builders import a_job, a_jobset, a_workload
from tests.table import table

OWNER = a_jobset()
WAITING = a_workload(OWNER)
RUNS = a_job(queue=None, suspend=False)
MARKED = templates.started(a_job(queue=None), a_workload().admitted().build(), {})
UNQUEUED = a_jobset(queue=None)


@table(
    "child, owner, workload, is_suspended",
    {
        "its owner waits": (RUNS, OWNER, WAITING, True),
        "its owner has no Workload yet": (RUNS, OWNER, None, True),
        "its owner has quota": (RUNS, OWNER, WAITING.admitted(), False),
        "its owner is in no queue": (RUNS, UNQUEUED, None, False),
        "its owner made it while it ran": (MARKED, OWNER, WAITING, False),
    },
)
async def test_an_unlabelled_child(child, owner, workload, is_suspended):
    client = SimpleNamespace(update=AsyncMock(side_effect=lambda _, obj: obj), create=AsyncMock())
    local = LocalCluster(client, Configuration(), "kueue-system", registry.ALL)
    typed = {field: owner.obj[field] for field in ("apiVersion", "kind")}
    reference = typed | {"name": owner.obj["metadata"]["name"], "uid": owner.uid}
    obj = with_metadata(child.obj, uid="c", ownerReferences=[reference | {"controller": True}])
    namespace = NAMESPACE.new("ml", metadata={"uid": "n", "resourceVersion": "1"})
    for each in filter(None, (namespace, owner.obj, workload and workload.json(), obj)):
        next(s for s in local.stores if s.resource.describes(each)).observe("ADDED", each)
    controller, queued = ChildController(local), []
    controller.queue = SimpleNamespace(add_lazily=queued.append)
    await controller.start(None)
    for key in queued:
        await controller.reconcile(key)
    written = [call.args[1]["spec"]["suspend"] for call in client.update.await_args_list]
    assert written == [True] * is_suspended
