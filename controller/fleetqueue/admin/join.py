"""Adds a worker. Running it again mends what is missing and changes nothing else."""

import asyncio
import time
from collections.abc import Callable
from contextlib import aclosing, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from fleetqueue.admin import AdminError, access, derive, doctor
from fleetqueue.admin.changes import Changes, marked
from fleetqueue.admin.manager import Manager, endpoint_in, errors_on, serves
from fleetqueue.api import conditions
from fleetqueue.api.documents import BadDocument
from fleetqueue.api.models.multikueue import MAX_CLUSTERS
from fleetqueue.api.names import MANAGER_ANNOTATION
from fleetqueue.api.objects import Json, annotations_of, dig, join_key, split_key, with_metadata
from fleetqueue.api.resources import (
    MULTIKUEUE_CLUSTER,
    MULTIKUEUE_CONFIG,
    NAMESPACE,
    SECRET,
    WORKLOAD,
)
from fleetqueue.clusters import kubeconfig, tokens
from fleetqueue.clusters.queue_cache import QueueConfigCache
from fleetqueue.kube.client import Client, Endpoint, KubeError
from fleetqueue.multikueue.shared_workers import manager_of

IDENTITY_ANNOTATION = "fleetqueue.io/cluster-uid"
"""On the Secret: which cluster it leads to, so that a slip cannot point a name at another."""
ACCOUNT_ANNOTATION = "fleetqueue.io/account"
"""On the Secret: the key of what was made on the worker, for `leave`."""
# After a change of credentials, Active speaks of the old ones until the manager has tried the new.
STATUS_LAG = 3


@dataclass(frozen=True)
class Request:
    name: str
    fleet: str
    server: str | None
    certificate_authority: bytes | None
    tls_server_name: str | None
    worker_namespace: str
    plugin_user: str | None
    token_lifetime: float
    timeout: float
    dry_run: bool
    queues: bool
    nodes: str | None
    """Fixed or Autoscaled, where the administrator says which."""


def secret_name(worker: str) -> str:
    return f"{worker}-kubeconfig"


async def identity_of(client: Client) -> str:
    return str(dig(await client.get(NAMESPACE, "kube-system"), "metadata", "uid"))


async def _accepting(routes: list[Endpoint], token: str) -> Endpoint | None:
    """Find the first route that takes the token. An authenticating proxy takes only its own."""
    for route in dict.fromkeys(replace(route, token=token) for route in routes):
        with suppress(KubeError):
            async with aclosing(Client.connect(route)) as client:
                await serves(client, WORKLOAD)
            return route
    return None


class Join:
    def __init__(
        self, manager: Manager, worker: Client, request: Request, say: Callable[[str], None]
    ) -> None:
        self._manager, self._worker, self._request = manager, worker, request
        self._here = Changes(manager.client, "manager", request.dry_run, say)
        self._say = say
        self._there = Changes(worker, "worker", request.dry_run, say)
        self._secret_key = manager.key(secret_name(request.name))
        self._account = ""

    async def run(self) -> list[str]:
        """Returns what still keeps jobs from running on the worker."""
        request, direct = self._request, self._direct_endpoint()
        from_manager = self._as_the_manager_sees_it(direct)
        secret = await self._here.ours(SECRET, self._secret_key)
        identity = await self._check_before_writing(secret)
        uid = await identity_of(self._manager.client)
        flavors, problems = (await self._manager.queue_config()).current, []
        with errors_on("the worker"):
            if request.queues:
                problems = await derive.derive(self._there, flavors, request.nodes or "")
            self._account = await self._account_for(secret, uid)
            await self._grant(uid)
            token = await self._token([direct, from_manager], endpoint_in(secret))
        if claims := tokens.claims_of(token):
            self._say_if_short(claims)
        await self._register(endpoint := replace(from_manager, token=token), identity)
        local = await self._manager.queue_config()
        if request.dry_run:
            fleet = await self._manager.client.get(MULTIKUEUE_CONFIG, request.fleet)
            listed = self._listed(fleet)["spec"]
            stamp = {"uid": "rehearsed", "resourceVersion": str(2**63)}
            local.multikueue_configs.observe(
                "MODIFIED", MULTIKUEUE_CONFIG.new(request.fleet, metadata=stamp, spec=listed)
            )
        else:
            if secret and endpoint_in(secret) != endpoint:
                await asyncio.sleep(STATUS_LAG)
            await self._until_active()
        problems += await doctor.kind_problems(self._manager)
        with errors_on("the worker"):
            real = token and not request.dry_run
            route = await _accepting([direct, from_manager], token) if real else None
            async with aclosing(Client.connect(route)) if route else nullcontext() as client:
                there = client or self._worker
                return problems + await doctor.worker_problems(
                    self._manager,
                    local,
                    request.name,
                    there,
                    QueueConfigCache(),
                    derives=request.queues,
                )

    def _say_if_short(self, claims: tokens.Claims) -> None:
        if (lifetime := claims.expires_at - claims.issued_at) < self._request.token_lifetime:
            self._say(
                f"worker: its token lasts only {lifetime / 3600:.3g}h, and is renewed half-way. "
                f"After an outage of over {lifetime / 7200:.3g}h you may have to run `join` again"
            )

    def _direct_endpoint(self) -> Endpoint:
        """Describe how this machine reaches the worker, without the administrator's credentials."""
        settings = self._worker.configuration
        if not settings.verify_ssl:
            raise AdminError(
                "--worker-kubeconfig sets insecure-skip-tls-verify, which the manager refuses; "
                "give it the worker's certificate authority"
            )
        return Endpoint(
            str(settings.host),
            Path(settings.ssl_ca_cert).read_bytes() if settings.ssl_ca_cert else b"",
            tls_server_name=settings.tls_server_name,
            proxy=settings.proxy,
        )

    def _as_the_manager_sees_it(self, direct: Endpoint) -> Endpoint:
        request, endpoint = self._request, replace(direct, proxy=None)
        if request.certificate_authority is not None:
            # It is another server's, for which the name in the kubeconfig does not hold either.
            endpoint = replace(
                endpoint, authority=request.certificate_authority, tls_server_name=None
            )
        endpoint = replace(
            endpoint,
            server=request.server or endpoint.server,
            tls_server_name=request.tls_server_name or endpoint.tls_server_name,
        )
        try:
            kubeconfig.parse(kubeconfig.render({"worker": endpoint}))
        except BadDocument as error:
            raise AdminError(f"the worker's address: {error}; see --server") from None
        plugins = self._manager.configuration.fleetqueue.credential_plugins
        servers = {plugin.server.rstrip("/") for plugin in plugins}
        if self._request.plugin_user and endpoint.server.rstrip("/") not in servers:
            raise AdminError(
                f"--plugin-user: the manager has no plugin for {endpoint.server}; "
                "add one to fleetqueue.credentialPlugins in its configuration"
            )
        return endpoint

    async def _check_before_writing(self, secret: Json | None) -> str:
        request, client = self._request, self._manager.client
        await self._here.ours(MULTIKUEUE_CLUSTER, request.name)
        self._listed(await client.get(MULTIKUEUE_CONFIG, request.fleet))
        with errors_on("the worker"):
            identity = await identity_of(self._worker)
            installed = await serves(self._worker, WORKLOAD)
            namespace = await self._worker.get(NAMESPACE, request.worker_namespace)
        if identity == await identity_of(client):
            raise AdminError("--worker-kubeconfig leads to the manager; see --worker-context")
        if annotations_of(secret or {}).get(IDENTITY_ANNOTATION, identity) != identity:
            raise AdminError(
                f'"{request.name}" is another cluster; choose another name, '
                f"or first run `fleetqueue leave {request.name}`"
            )
        if not installed:
            raise AdminError(
                f"the worker has no Workload CRD in {WORKLOAD.api_version}; "
                "install the chart or Kueue there"
            )
        if namespace is None:
            raise AdminError(
                f'the worker has no namespace "{request.worker_namespace}"; '
                "create it, or give another with --worker-namespace"
            )
        return identity

    async def _account_for(self, secret: Json | None, uid: str) -> str:
        request, configuration = self._request, self._manager.configuration
        name, other = access.account_names(configuration, uid, request.name)
        if known := annotations_of(secret or {}).get(ACCOUNT_ANNOTATION):
            _, name = split_key(known)
        elif (binding := await self._worker.get(access.CLUSTER_ROLE_BINDING, name)) is not None:
            name = name if manager_of(binding) == uid else other
        return join_key(request.worker_namespace, name)

    async def _grant(self, uid: str) -> None:
        rules = await self._manager.rules_on(self._worker)
        objects = access.for_account(self._account, rules)
        if user := self._request.plugin_user:
            _, name = split_key(self._account)
            objects = access.granted(name, rules, access.user(user))
        for obj in objects:
            resource = next(r for r in access.RESOURCES if r.describes(obj))
            mark = {MANAGER_ANNOTATION: uid}
            await self._there.ensure(resource, with_metadata(obj, annotations=mark))

    async def _token(self, routes: list[Endpoint], stored: Endpoint | None) -> str:
        if self._request.plugin_user:
            return ""
        claims = tokens.claims_of(stored.token) if stored else None
        ours = stored and claims and claims.account == self._account
        if stored and ours and await _accepting(routes, stored.token):
            return stored.token
        if self._request.dry_run:
            return "a new token"
        return await tokens.request(self._worker, self._account, self._request.token_lifetime)

    async def _register(self, endpoint: Endpoint, identity: str) -> None:
        name = self._request.name

        def with_access(found: Json | None) -> Json:
            secret = found or marked(SECRET.new(self._secret_key))
            notes = {IDENTITY_ANNOTATION: identity, ACCOUNT_ANNOTATION: self._account}
            secret = with_metadata(secret, annotations=annotations_of(secret) | notes)
            return (
                secret
                if endpoint_in(found) == endpoint
                else tokens.with_kubeconfig(secret, endpoint)
            )

        await self._here.edit(SECRET, self._secret_key, with_access)
        source = {"kubeConfig": {"location": secret_name(name), "locationType": "Secret"}}
        cluster = MULTIKUEUE_CLUSTER.new(name, spec={"clusterSource": source})
        await self._here.ensure(MULTIKUEUE_CLUSTER, cluster)
        await self._here.edit(MULTIKUEUE_CONFIG, self._request.fleet, self._listed)

    def _listed(self, found: Json | None) -> Json:
        name, fleet = self._request.name, self._request.fleet
        config = found or marked(MULTIKUEUE_CONFIG.new(fleet, spec={"clusters": []}))
        clusters = list(dict.fromkeys([*config["spec"]["clusters"], name]))
        if len(clusters) > MAX_CLUSTERS:
            raise AdminError(
                f'MultiKueueConfig "{fleet}" is full, with {MAX_CLUSTERS} workers; see --fleet'
            )
        return config | {"spec": config["spec"] | {"clusters": clusters}}

    async def _until_active(self) -> None:
        name, deadline = self._request.name, time.monotonic() + self._request.timeout
        while True:
            cluster = await self._manager.client.get(MULTIKUEUE_CLUSTER, name)
            state = conditions.state_of(cluster or {}, conditions.ACTIVE)
            if state and state.holds:
                return
            if time.monotonic() > deadline:
                break
            await asyncio.sleep(0.2)
        cause = "no operator has looked at it; run `fleetqueue doctor`"
        if state:
            cause = (
                f"{state.message}; if the manager must reach it at another address, as past an "
                "authenticating proxy, see --server and --certificate-authority"
            )
        raise AdminError(f'MultiKueueCluster "{name}" is not Active: {cause}')
