"""Finds what there is of Kueue on a cluster. It only reads."""

import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

import orjson

from fleetqueue.admin import AdminError
from fleetqueue.admin.takeover import stored, usage
from fleetqueue.api import config, crds, names, unsupported
from fleetqueue.api.config import Configuration
from fleetqueue.api.documents import BadDocument, read_mapping
from fleetqueue.api.objects import Json, Resource, dig, join_key, key_of, labels_of, namespace_of
from fleetqueue.api.resources import (
    CONFIG_MAP,
    CRD,
    LEASE,
    LOCAL_QUEUE,
    MULTIKUEUE_CLUSTER,
    MUTATING_WEBHOOKS,
    VALIDATING_WEBHOOKS,
    WORKLOAD,
)
from fleetqueue.api.times import parse_time
from fleetqueue.integrations import registry
from fleetqueue.kube.client import ApiError, Client
from fleetqueue.kube.listing import LIST_TIMEOUT, PAGE_SIZE
from fleetqueue.webhooks import takeover_hold

API_SERVICE = Resource("apiregistration.k8s.io/v1", "APIService", "apiservices")
DEPLOYMENT = Resource("apps/v1", "Deployment", "deployments")
_CONFIG_GROUP = "config.kueue.x-k8s.io"
_CONFIG_KEY = "controller_manager_config.yaml"


@dataclass
class Kueue:
    """What is left of Kueue on a cluster. A take-over may have been interrupted."""

    namespace: str
    crds: dict[str, Json]
    """Those that we replace, by name, whoever's they are now."""
    callers: list[Json] = field(default_factory=list)
    """Its webhook configurations and APIServices."""
    deployments: list[Json] = field(default_factory=list)
    settings: Json = field(default_factory=dict)
    configuration: Configuration = field(default_factory=Configuration)
    is_manager: bool = False
    defaulting: set[str] = field(default_factory=set)
    """The namespaces with a LocalQueue named "default"."""
    guarded: bool = False
    """Something of ours already sees to new jobs."""
    problems: list[str] = field(default_factory=list)
    """What would stop working."""
    notes: list[str] = field(default_factory=list)

    @property
    def foreign(self) -> list[Json]:
        return [crd for crd in self.crds.values() if not stored.is_ours(crd)]

    @property
    def values(self) -> Json:
        """Kueue's settings, as values for our chart."""
        return {"config": usage.carried(self.settings, self.configuration)}


async def pages(
    client: Client, resource: Resource, namespace: str = "", **params: str
) -> AsyncIterator[list[Json]]:
    params["limit"] = str(PAGE_SIZE)
    typed = {"apiVersion": resource.api_version, "kind": resource.kind}
    while True:
        path = resource.collection(namespace)
        page = await client.request("GET", path, params, timeout=LIST_TIMEOUT)
        yield [typed | item for item in page["items"]]
        if not (token := page["metadata"].get("continue")):
            return
        params["continue"] = token


async def listed(
    client: Client, resource: Resource, namespace: str = "", **params: str
) -> list[Json]:
    return [obj async for page in pages(client, resource, namespace, **params) for obj in page]


async def is_installed(client: Client) -> bool:
    """True until the Workload CRD, which is the last to be swapped, is ours."""
    crd = await client.get(CRD, crds.name_of(WORKLOAD))
    return crd is not None and not stored.is_ours(crd)


async def survey(client: Client, namespace: str, settings: bytes | None) -> Kueue:
    """`settings` is Kueue's configuration file, if it is not in a ConfigMap."""
    found = [await client.get(CRD, key_of(crd)) for crd in crds.definitions()]
    kueue = Kueue(namespace, {key_of(crd): crd for crd in found if crd})
    if crds.name_of(WORKLOAD) not in kueue.crds:
        raise AdminError("this cluster has no Kueue; install the chart instead")
    maps = [m for m in await listed(client, CONFIG_MAP, namespace) if _CONFIG_GROUP in _text(m)]
    _read_settings(kueue, settings or (_text(maps[0]).encode() if maps else None))
    kueue.deployments = await _deployments(client, namespace, maps)
    kueue.callers = await _callers(client)
    installed = await client.get(MUTATING_WEBHOOKS, crds.SERVICE) is not None
    kueue.guarded = (
        installed or await client.get(takeover_hold.BINDING, takeover_hold.NAME) is not None
    )
    if kueue.foreign:
        if not (kueue.deployments or installed) and await _is_leading(client, kueue):
            raise AdminError(
                f'Kueue is running, but has no Deployment in namespace "{namespace}"; stop it first'
            )
        await _look_at_objects(client, kueue)
        if kueue.is_manager:
            kueue.notes.append(usage.lost_worker_note(kueue.configuration))
    return kueue


def _text(config_map: Json) -> str:
    return dig(config_map, "data", _CONFIG_KEY) or ""


def _read_settings(kueue: Kueue, data: bytes | None) -> None:
    if data is None:
        kueue.notes.append("its configuration was not found; give it with --config")
        return
    try:
        # An older version's keys are either the same, or refused by name.
        settings = {k: v for k, v in read_mapping(data).items() if k != "apiVersion"}
        settings = usage.with_kueues_defaults(settings)
        kueue.settings, kueue.configuration = settings, config.parse(orjson.dumps(settings))
    except BadDocument as error:
        kueue.problems.append(f"its configuration: {error}. Give a mended copy with --config")
    for use in unsupported.in_configuration(kueue.configuration)[0]:
        if use.feature.handling is unsupported.Handling.BLOCKS:
            kueue.problems.append(f"its configuration: {use.message}")
        else:
            kueue.notes.append(use.message)
    served = registry.frameworks(kueue.configuration)
    lacking = [f for f in kueue.configuration.integrations.frameworks or () if f not in served]
    ignored = usage.ignored(kueue.configuration)
    for what, which in (
        ("settings will have no effect", ignored),
        ("kinds will not be queued", lacking),
    ):
        if which:
            kueue.notes.append(f"these {what}: {', '.join(which)}")


async def _deployments(client: Client, namespace: str, maps: list[Json]) -> list[Json]:
    def is_kueue(deployment: Json) -> bool:
        volumes = dig(deployment, "spec", "template", "spec", "volumes") or ()
        mounted = {join_key(namespace_of(deployment), dig(v, "configMap", "name")) for v in volumes}
        named = labels_of(deployment).get("app.kubernetes.io/name") == "kueue"
        return named or not mounted.isdisjoint(map(key_of, maps))

    managers = await listed(client, DEPLOYMENT, labelSelector="control-plane=controller-manager")
    found = list(filter(is_kueue, managers))
    for elsewhere in {namespace_of(deployment) for deployment in found} - {namespace}:
        raise AdminError(f'Kueue runs in namespace "{elsewhere}"; give that with --namespace')
    return found


async def _callers(client: Client) -> list[Json]:
    def is_kueues(hook: Json) -> bool:
        target = hook["clientConfig"]
        return "-kueue-x-k8s-io-" in (dig(target, "service", "path") or target.get("url", ""))

    webhooks = [
        o for r in (MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS) for o in await listed(client, r)
    ]
    return [obj for obj in webhooks if any(map(is_kueues, obj.get("webhooks", ())))] + [
        service
        for service in await listed(client, API_SERVICE)
        if service["spec"].get("group") == f"visibility.{names.KUEUE_GROUP}"
        and dig(service, "spec", "service", "name") != crds.SERVICE
    ]


async def _is_leading(client: Client, kueue: Kueue) -> bool:
    election = kueue.configuration.leader_election
    lease = await client.get(LEASE, join_key(kueue.namespace, election.resource_name))
    spec = dig(lease, "spec") or {}
    held = spec.get("holderIdentity") and spec.get("renewTime")
    return bool(held) and time.time() < parse_time(spec["renewTime"]) + election.lease_duration


async def _look_at_objects(client: Client, kueue: Kueue) -> None:
    findings = usage.Findings(registry.enabled(kueue.configuration))
    ours = {key_of(crd): stored.schema_of(crd) for crd in crds.definitions()}
    for crd in kueue.foreign:
        resource = stored.resource_of(crd)
        try:
            async for page in pages(client, resource):
                for obj in page:
                    findings.look_at(stored.upgraded(obj), ours[key_of(crd)])
                    kueue.is_manager |= MULTIKUEUE_CLUSTER.describes(obj)
                    if LOCAL_QUEUE.describes(obj) and obj["metadata"]["name"] == "default":
                        kueue.defaulting.add(namespace_of(obj))
        except ApiError as error:
            if error.code not in (429, 500):
                raise
            kueue.notes.append(f"{resource.plural} were not checked: only Kueue can convert them")
    kueue.problems += findings.lines()
