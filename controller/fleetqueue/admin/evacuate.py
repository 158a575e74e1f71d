"""Marks a worker as out of service, and follows its jobs until they have left."""

import asyncio
import difflib
from collections.abc import Callable

from fleetqueue.admin import AdminError
from fleetqueue.admin.manager import fill, serves
from fleetqueue.api.names import OUT_OF_SERVICE_ANNOTATION
from fleetqueue.api.objects import Json, annotations_of, dig
from fleetqueue.api.resources import MULTIKUEUE_CLUSTER, WORKLOAD
from fleetqueue.kube.client import Client
from fleetqueue.kube.informer import Informer
from fleetqueue.kube.store import Store
from fleetqueue.workload.model import Workload

Say = Callable[[str], None]

# The Secret that a placeholder for a deleted MultiKueueCluster names. Nobody makes it.
_NO_SECRET = "fleetqueue-evacuated"


async def evacuate(client: Client, name: str, say: Say, seconds: float, *, dry_run: bool) -> None:
    clusters = await _clusters(client)
    informer = Informer(Store(WORKLOAD, _worker_of, lambda worker: worker))
    await informer.sync(client)
    placed, cluster = sorted(informer.store.indexed(name)), clusters.get(name)
    if cluster is None and not placed:
        raise _not_found(name, clusters)
    if dry_run:
        for key in placed:
            say(f'Workload "{key}" would move')
        say(f'Worker "{name}" has {len(placed)} job(s). Nothing was changed.')
        return
    if cluster:
        await _annotate(client, name, "true")
    else:
        cluster = await client.create(MULTIKUEUE_CLUSTER, _placeholder(name))
    say(f'Worker "{name}" is out of service, and has {len(placed)} job(s) to move.')
    await _await_departures(client, informer, name, say, seconds)
    if dig(cluster, "spec", "clusterSource", "kubeConfig", "location") == _NO_SECRET:
        guard = {"preconditions": {"uid": cluster["metadata"]["uid"]}}
        await client.request("DELETE", MULTIKUEUE_CLUSTER.path(name), body=guard)
    else:
        say(f"It gets no jobs until you run `fleetqueue evacuate --undo {name}`.")


async def undo(client: Client, name: str, say: Say, *, dry_run: bool) -> None:
    clusters = await _clusters(client)
    if (cluster := clusters.get(name)) is None:
        raise _not_found(name, clusters)
    if OUT_OF_SERVICE_ANNOTATION not in annotations_of(cluster):
        say(f'Worker "{name}" is in service already.')
    elif dry_run:
        say(f'Worker "{name}" would be back in service. Nothing was changed.')
    else:
        await _annotate(client, name, None)
        say(f'Worker "{name}" is back in service.')


async def _await_departures(
    client: Client, informer: Informer, name: str, say: Say, seconds: float
) -> None:
    changed = asyncio.Event()

    def moved(key: str, old: str | None, new: str | None) -> None:
        if old == name != new:
            say(f'Workload "{key}" has left')
            changed.set()

    informer.store.listeners.append(moved)
    watch = asyncio.create_task(informer.run(client))
    try:
        async with asyncio.timeout(seconds):
            while informer.store.indexed(name):
                await changed.wait()
                changed.clear()
    except TimeoutError:
        left = informer.store.indexed(name)
        raise AdminError(
            f'worker "{name}" still has {len(left)} job(s), such as Workload "{min(left)}". The '
            "request stands; see that the operator is running, and run this again"
        ) from None
    finally:
        watch.cancel()
        await asyncio.wait([watch])


def _worker_of(obj: Json) -> str:
    workload = Workload(obj)
    return "" if workload.is_finished else workload.winner or ""


async def _clusters(client: Client) -> Store[bool]:
    if not await serves(client, MULTIKUEUE_CLUSTER):
        raise AdminError("this cluster has no MultiKueueCluster CRD; check --context")
    await fill(client, clusters := Store(MULTIKUEUE_CLUSTER, bool))
    return clusters


def _not_found(name: str, clusters: Store[bool]) -> AdminError:
    close = difflib.get_close_matches(name, clusters.summaries, n=1)
    remedy = f'did you mean "{close[0]}"?' if close else "check --context, and `fleetqueue status`"
    return AdminError(f'MultiKueueCluster "{name}" not found; {remedy}')


async def _annotate(client: Client, name: str, value: str | None) -> None:
    await client.request(
        "PATCH",
        MULTIKUEUE_CLUSTER.path(name),
        body={"metadata": {"annotations": {OUT_OF_SERVICE_ANNOTATION: value}}},
        content_type="application/merge-patch+json",
    )


def _placeholder(name: str) -> Json:
    """Make a MultiKueueCluster to annotate, in place of one that was deleted with jobs on it."""
    source = {"kubeConfig": {"locationType": "Secret", "location": _NO_SECRET}}
    return MULTIKUEUE_CLUSTER.new(
        name,
        metadata={"annotations": {OUT_OF_SERVICE_ANNOTATION: "true"}},
        spec={"clusterSource": source},
    )
