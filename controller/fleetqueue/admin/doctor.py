"""Finds what would keep a job from running on a worker."""

import asyncio
import math
import uuid
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from dataclasses import replace

from fleetqueue.admin import access
from fleetqueue.admin.manager import Manager, endpoint_in, fill, serves
from fleetqueue.api import conditions, crds, unsupported
from fleetqueue.api.conditions import ACTIVE
from fleetqueue.api.objects import dig, split_key
from fleetqueue.api.resources import (
    CRD,
    EVENT,
    LEASE,
    MUTATING_WEBHOOKS,
    NODE,
    SECRET,
    VALIDATING_WEBHOOKS,
    WORKLOAD,
)
from fleetqueue.api.versions import conversion
from fleetqueue.clusters import managed_by
from fleetqueue.clusters.queue_cache import QueueConfigCache
from fleetqueue.integrations import registry
from fleetqueue.kube import transport
from fleetqueue.kube.client import ApiError, Client, KubeError, Unreachable
from fleetqueue.kube.informer import Informer
from fleetqueue.kube.store import Store
from fleetqueue.nodes import mismatches
from fleetqueue.nodes.model import NodeInfo

LEASE_POLL_SECONDS = 0.25
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


class Report:
    def __init__(self, subject: str) -> None:
        self.subject = subject
        self.problems: list[str] = []
        self.notes: list[str] = []
        """The unsupported features that are in use."""
        self.unchecked = ""
        """Why some checks could not be made from here, if so."""
        self.queues = QueueConfigCache()
        """A worker's, if they could be read."""


async def examine(manager: Manager) -> AsyncIterator[Report]:
    local = await manager.queue_config()
    report = Report("manager")
    report.problems = [*[p async for p in _operator_problems(manager)], *_fleet_problems(local)]
    features, _ = unsupported.in_configuration(manager.configuration)
    report.notes = [*(use.message for use in features), *unsupported_in(local)]
    if local.clusters.summaries or any(c.is_multikueue for c in local.checks.summaries.values()):
        report.problems += await kind_problems(manager)
    if (nodes := await _nodes_of(manager.client)) is not None:
        config = replace(local.current, settings=manager.configuration)
        report.problems += mismatches.queues_without_check(config, nodes).values()
        report.problems += mismatches.flavors_without_nodes(config, nodes)
    names = sorted(local.clusters.summaries)
    transport.allow_more_open_files()
    workers = await asyncio.gather(*(_examine(manager, local, name) for name in names))
    queues = {name: worker.queues.current for name, worker in zip(names, workers, strict=True)}
    readable = {name: config for name, config in queues.items() if config.cluster_queues}
    report.problems += mismatches.flavors_without_workers(local.current, readable)
    for name, worker in zip(names, workers, strict=True):
        worker.notes += unsupported_in(worker.queues)
        worker.problems += mismatches.worker_without_flavors(local.current, readable, name)
    for each in (report, *workers):
        yield each


def unsupported_in(queues: QueueConfigCache) -> Iterator[str]:
    for name, queue in queues.cluster_queues.summaries.items():
        yield from (f'ClusterQueue "{name}": {note}' for note in queue.notes)


async def _nodes_of(client: Client) -> list[NodeInfo] | None:
    nodes = Store(NODE, NodeInfo.of, keeps_objects=False)
    await (informer := Informer(nodes, missing_on=[403])).sync(client)
    return None if informer.missing else list(nodes.summaries.values())


async def kind_problems(manager: Manager) -> list[str]:
    """List the problems of job kinds that this manager could send to no worker."""
    kinds = registry.enabled(manager.configuration)
    found = (managed_by.problem(manager.client, kind, manager.namespace) for kind in kinds)
    return list(filter(None, await asyncio.gather(*found)))


async def worker_problems(
    manager: Manager,
    local: QueueConfigCache,
    name: str,
    client: Client,
    there: QueueConfigCache,
    *,
    derives: bool = False,
) -> list[str]:
    """List a worker's problems. `client` has the manager's credentials, and fills `there`."""
    if not await serves(client, WORKLOAD):
        return [f"it does not serve {WORKLOAD.api_version}; install fleetqueue or Kueue there"]
    problems = [problem async for problem in _missing_rights(manager, client)]
    for kind in registry.enabled(manager.configuration):
        resource = kind.resource
        if await serves(manager.client, resource) and not await serves(client, resource):
            problems.append(f"the {resource.kind} CRD is missing; install it to run that kind")
    try:
        await fill(client, there.namespaces, there.local_queues, there.flavors, there.checks)
        await fill(client, there.cluster_queues)
    except ApiError as error:
        if error.code != 403:
            raise
        return problems  # which name the missing right
    if (nodes := await _nodes_of(client)) is not None:
        config = replace(there.current, settings=manager.configuration)
        problems += mismatches.flavors_without_nodes(config, nodes)
    creates = manager.configuration.fleetqueue.placement.create_namespaces
    return [*problems, *queue_problems(local, there, name, creates=creates, derives=derives)]


def queue_problems(
    local: QueueConfigCache, there: QueueConfigCache, name: str, *, creates: bool, derives: bool
) -> Iterator[str]:
    """`derives` says that `join` would give it a ClusterQueue if it has none."""
    queue_config, has_none = local.current, not there.cluster_queues.summaries
    queues = [
        queue for queue in queue_config.cluster_queues if name in queue_config.workers_of(queue)
    ]
    if not queues:
        yield (
            "no ClusterQueue sends jobs to it; give one an AdmissionCheck whose MultiKueueConfig "
            "lists it, as in examples/fleet/manager.yaml"
        )
    if queues and has_none and not derives:
        yield "it has no ClusterQueue; `fleetqueue join` derives one from its nodes"
        return
    for key in sorted(key for queue in queues for key in queue_config.feeders.get(queue, ())):
        namespace, _ = split_key(key)
        if local_queue := there.local_queues.get(key):
            state = conditions.state_of(local_queue, ACTIVE)
            if state is None:
                yield f'LocalQueue "{key}" has no status; is fleetqueue or Kueue running there?'
            elif not state.holds:
                yield f'LocalQueue "{key}" is inactive: {state.message}'
        elif creates and (
            has_none or there.current.counterpart(queue_config.local_queues[key].cluster_queue)
        ):
            continue
        elif namespace in there.namespaces.summaries:
            yield f'LocalQueue "{key}" is missing; create it there'
        else:
            yield f'namespace "{namespace}" is missing; create it, and LocalQueue "{key}", there'


async def _examine(manager: Manager, local: QueueConfigCache, name: str) -> Report:
    report = Report(f'worker "{name}"')
    state = conditions.state_of(local.clusters.get(name) or {}, ACTIVE)
    if not (state and state.holds):
        report.problems.append(f"it is not Active: {state.message if state else 'no status yet'}")
    elif state.reason == conditions.PARTLY_WATCHED:
        report.problems.append(f"it is Active only in part: {state.message}")
    elif local.current.clusters[name].out_of_service:
        report.problems.append(f"it is out of service; run `fleetqueue evacuate --undo {name}`")
    source = local.clusters.summaries[name].cluster_source.kube_config
    if source is None or source.location_type != "Secret":
        report.unchecked = "its kubeconfig is not in a Secret"
        return report
    endpoint = endpoint_in(await manager.client.get(SECRET, manager.key(source.location)))
    if endpoint is None or not (endpoint.token or endpoint.certificate):
        report.unchecked = f'Secret "{source.location}" has no credentials of its own'
        return report
    try:
        async with aclosing(Client.connect(endpoint)) as client:
            report.problems += await worker_problems(manager, local, name, client, report.queues)
    except (Unreachable, OSError) as error:
        report.unchecked = f"from this machine, {error}"
    except KubeError as error:
        report.problems.append(f"it refuses the manager ({error}); run `fleetqueue join` again")
    return report


async def _missing_rights(manager: Manager, client: Client) -> AsyncIterator[str]:
    async def allowed(right: access.Right) -> bool:
        resource, _, subresource = right.resource.partition("/")
        asked = right._asdict() | {"resource": resource, "subresource": subresource}
        reply = await client.request("POST", _REVIEWS, body={"spec": {"resourceAttributes": asked}})
        return bool(reply["status"]["allowed"])

    rights = list(access.rights(await manager.rules_on(client)))
    denied = defaultdict(list)
    for right, answer in zip(rights, await asyncio.gather(*map(allowed, rights)), strict=True):
        if not answer:
            denied[right.resource].append(right.verb)
    for resource, verbs in denied.items():
        yield f"the manager may not {', '.join(verbs)} {resource}; run `fleetqueue join` again"


async def _operator_problems(manager: Manager) -> AsyncIterator[str]:
    elects = manager.configuration.leader_election.leader_elect
    if elects and (cause := await _why_no_leader(manager)):
        yield cause
    for resource in (MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS):
        found = await manager.client.get(resource, "fleetqueue")
        if found is None:
            yield f'{resource.kind} "fleetqueue" is missing; install the chart'
        elif not all(dig(hook, "clientConfig", "caBundle") for hook in found.get("webhooks", ())):
            yield f'{resource.kind} "fleetqueue" has no caBundle; see the operator\'s log'
    for name in map(crds.name_of, conversion.CONVERTED):
        target = dig(await manager.client.get(CRD, name), "spec", "conversion", "webhook")
        if not dig(target, "clientConfig", "caBundle"):
            yield f'CRD "{name}" has no caBundle, so v1beta1 fails; see the operator\'s log'


async def _why_no_leader(manager: Manager) -> str | None:
    """Wait to see the Lease renewed: it names its last holder for ever, and clocks differ."""
    election = manager.configuration.leader_election
    key = manager.key(election.resource_name)
    first = dig(await manager.client.get(LEASE, key), "spec") or {}
    # Counted, not timed, so that a slow answer cannot use up the wait.
    looks = math.ceil(election.renew_deadline / LEASE_POLL_SECONDS)
    for _ in range(looks if first.get("holderIdentity") else 0):
        await asyncio.sleep(LEASE_POLL_SECONDS)
        now = dig(await manager.client.get(LEASE, key), "spec") or {}
        if now.get("holderIdentity") and now.get("renewTime") != first.get("renewTime"):
            return None
    # A dry run never reaches etcd, and so would not show that it is full.
    event = EVENT.new(
        manager.key(f"fleetqueue-doctor.{uuid.uuid4().hex}"),
        involvedObject={
            "kind": LEASE.kind,
            "namespace": manager.namespace,
            "name": election.resource_name,
        },
        type="Warning",
        reason="NoLeader",
        message="fleetqueue doctor found that no operator renews this Lease",
    )
    remedy = "look at the pods in that namespace"
    try:
        await manager.client.create(EVENT, event)
    except ApiError as error:
        if error.code >= 500:
            remedy = f"the API server cannot store anything ({error}), so mend etcd first"
    return f'no operator holds Lease "{key}"; {remedy}'


def _fleet_problems(local: QueueConfigCache) -> Iterator[str]:
    for name, fleet in local.multikueue_configs.summaries.items():
        for worker in fleet.clusters:
            if worker not in local.clusters.summaries:
                yield f'MultiKueueConfig "{name}" lists "{worker}", which has not joined'
    for store in (local.checks, local.cluster_queues):
        for name in store.summaries:
            state = conditions.state_of(store.get(name) or {}, ACTIVE)
            if state and not state.holds and state.reason != "Stopped":
                yield f'{store.resource.kind} "{name}" is inactive: {state.message}'
