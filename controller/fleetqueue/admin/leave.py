"""Removes a worker: what `join` made, and its place in every MultiKueueConfig."""

from collections.abc import Callable
from functools import partial

from fleetqueue.admin import AdminError, access, join
from fleetqueue.admin.changes import Changes, is_joined
from fleetqueue.admin.manager import Manager, errors_on, fill
from fleetqueue.api.objects import Json, annotations_of, dig, join_key, key_of, split_key
from fleetqueue.api.resources import MULTIKUEUE_CLUSTER, MULTIKUEUE_CONFIG, SECRET, WORKLOAD
from fleetqueue.kube.client import Client
from fleetqueue.kube.store import Store
from fleetqueue.multikueue.shared_workers import manager_of
from fleetqueue.scheduler import summary


async def leave(
    manager: Manager,
    worker: Client | None,
    name: str,
    say: Callable[[str], None],
    *,
    force: bool,
    dry_run: bool,
) -> list[str]:
    """Returns what is left for the administrator to do."""
    here = Changes(manager.client, "manager", dry_run, say)
    await here.ours(MULTIKUEUE_CLUSTER, name)
    secret_key = manager.key(join.secret_name(name))
    notes = annotations_of(await manager.client.get(SECRET, secret_key) or {})
    if worker and join.IDENTITY_ANNOTATION in notes:
        with errors_on("the worker"):
            if await join.identity_of(worker) != notes[join.IDENTITY_ANNOTATION]:
                raise AdminError(f'--worker-kubeconfig leads to another cluster than "{name}"')
    if not force:
        await _refuse_if_busy(manager, name)
    left = []
    for fleet, spec in (await manager.queue_config()).multikueue_configs.summaries.items():
        if name in spec.clusters:
            await here.edit(MULTIKUEUE_CONFIG, fleet, partial(_without, name))
        if spec.clusters == [name]:
            left.append(f'MultiKueueConfig "{fleet}" had no other worker, so its queues now wait')
    await here.remove(MULTIKUEUE_CLUSTER, name)
    account = notes.get(join.ACCOUNT_ANNOTATION, "")
    if worker:
        there = Changes(worker, "worker", dry_run, say)
        with errors_on("the worker"):
            account = account or await _find_account(manager, worker, name)
            for obj in access.for_account(account, []):
                resource = next(r for r in access.RESOURCES if r.describes(obj))
                await there.remove(resource, key_of(obj))
    elif account:
        left.append(
            f'the worker still grants access to "{split_key(account)[1]}"; '
            "run this again with --worker-kubeconfig"
        )
    await here.remove(SECRET, secret_key)  # last, because it says what there is to remove
    return left


def _without(name: str, config: Json | None) -> Json | None:
    """A MultiKueueConfig cannot be empty, so its last entry goes only with the whole of it."""
    others = [other for other in config["spec"]["clusters"] if other != name] if config else []
    if config and others:
        return {"spec": config["spec"] | {"clusters": others}}
    return None if config and is_joined(config) else config


async def _find_account(manager: Manager, worker: Client, name: str) -> str:
    """Find the ServiceAccount by its binding, on a second run when the Secret is gone."""
    uid = await join.identity_of(manager.client)
    usual, bare = access.account_names(manager.configuration, uid, name)
    binding = await worker.get(access.CLUSTER_ROLE_BINDING, bare)
    if binding is None:
        binding = await worker.get(access.CLUSTER_ROLE_BINDING, usual)
        bare = usual if manager_of(binding or {}) in (None, uid) else bare
    subjects = dig(binding, "subjects") or [{}]
    return join_key(subjects[0].get("namespace", manager.namespace), bare)


async def _refuse_if_busy(manager: Manager, name: str) -> None:
    store = Store(WORKLOAD, summary.summarize)
    await fill(manager.client, store)
    busy = sorted(
        k for k, info in store.summaries.items() if info.reservation and name in info.workers
    )
    if busy:
        more = f" and {len(busy) - 1} more" if busy[1:] else ""
        raise AdminError(
            f'worker "{name}" still has Workload "{busy[0]}"{more}; drain it first with '
            f"`kubectl annotate multikueuecluster {name} fleetqueue.io/drain=DrainRequired`, "
            "or use --force, which leaves them running there unwatched"
        )
