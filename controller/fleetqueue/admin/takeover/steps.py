"""The steps that remain of a take-over. Each can be repeated, and a crash may follow any write."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import partial
from typing import NamedTuple

from fleetqueue.admin import AdminError
from fleetqueue.admin.changes import Changes
from fleetqueue.admin.takeover import migration, release, stored
from fleetqueue.admin.takeover.survey import API_SERVICE, DEPLOYMENT, Kueue, listed
from fleetqueue.api import crds
from fleetqueue.api.objects import Json, Resource, annotations_of, key_of, namespace_of
from fleetqueue.api.resources import (
    CRD,
    MUTATING_WEBHOOKS,
    POD,
    SECRET,
    VALIDATING_WEBHOOKS,
    WORKLOAD,
)
from fleetqueue.integrations import registry
from fleetqueue.integrations.scope import Scope
from fleetqueue.kube.client import Client
from fleetqueue.webhooks import takeover_hold

# API servers take up a changed policy or CRD within about a second, and do not say when.
SETTLE_SECONDS = 2.0
STOP_SECONDS = 120


class Step(NamedTuple):
    text: str
    run: Callable[[], Awaitable[object]]


class Takeover:
    def __init__(self, client: Client, kueue: Kueue, *, force: bool) -> None:
        self._client, self._kueue, self._force = client, kueue, force
        self._changes = Changes(client, "", dry_run=False, say=lambda _: None)
        self._ours = {key_of(crd): crd for crd in crds.definitions(kueue.namespace)}

    async def plan(self) -> list[Step]:
        keeping = [step async for step in self._keep()]
        return [*keeping, *[step async for step in self._stop()], *self._swap()]

    async def _keep(self) -> AsyncIterator[Step]:
        foreign = self._kueue.foreign
        marks = [annotations_of(crd) for crd in foreign]
        owners = {
            (mark["meta.helm.sh/release-namespace"], name)
            for mark in marks
            if (name := mark.get("meta.helm.sh/release-name"))
        }
        for namespace, name in sorted(owners):
            selector = f"owner=helm,name={name},status!=superseded"
            secrets = await listed(self._client, SECRET, namespace, labelSelector=selector)
            if not secrets:
                self._kueue.notes.append(
                    f'Helm release "{name}" is in no Secret, so it cannot be marked: '
                    "uninstalling it could still delete every Workload"
                )
            for marked in filter(None, map(release.keeping, secrets)):
                text = f'Mark the CRDs of Helm release "{name}" to outlast `helm uninstall`'
                yield Step(text, partial(self._client.update, SECRET, marked))

    async def _stop(self) -> AsyncIterator[Step]:
        kueue = self._kueue
        if kueue.foreign and not kueue.guarded:
            yield Step("Refuse new queued jobs until fleetqueue's operator is ready", self._hold)
        # Before Kueue stops, or its webhooks would refuse every Job and Pod.
        for obj in kueue.callers:
            kinds = MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS, API_SERVICE
            resource = next(kind for kind in kinds if kind.describes(obj))
            delete = partial(self._changes.edit, resource, key_of(obj), lambda _: None)
            yield Step(f'Delete {resource.kind} "{key_of(obj)}"', delete)
        for deployment in kueue.deployments:
            if deployment["spec"]["replicas"] or await self._pods_of(deployment):
                text = f'Scale Deployment "{key_of(deployment)}" to 0, and wait for its pods'
                yield Step(text, partial(self._scale_down, deployment))

    def _swap(self) -> Iterator[Step]:
        found = self._kueue.crds
        if older := [name for name, crd in found.items() if stored.needs_migration(crd)]:
            plurals = ", ".join(name.partition(".")[0] for name in older)
            yield Step(f"Store in {WORKLOAD.version}: {plurals}", partial(self._migrate, older))
        # Workloads come last, so their CRD tells whether a take-over is complete.
        for name in sorted(self._ours, key=lambda name: name == crds.name_of(WORKLOAD)):
            crd = found.get(name)
            if not (crd and stored.is_ours(crd) and crd["metadata"].get("managedFields")):
                text = f'{"Replace" if crd else "Create"} CRD "{name}"'
                yield Step(text, partial(self._replace, name))

    async def _hold(self) -> None:
        configuration = self._kueue.configuration
        scope = Scope.of(configuration, self._kueue.namespace)
        kinds, serving = registry.enabled(configuration), registry.enabled_serving(configuration)
        for resource, obj in takeover_hold.objects(kinds, serving, scope, self._kueue.defaulting):
            await self._client.apply(resource, obj)
        await asyncio.sleep(SETTLE_SECONDS)

    async def _pods_of(self, deployment: Json) -> list[Json]:
        labels = deployment["spec"]["selector"]["matchLabels"]
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        pods = await listed(self._client, POD, namespace_of(deployment), labelSelector=selector)
        return [pod for pod in pods if pod["status"]["phase"] not in ("Succeeded", "Failed")]

    async def _scale_down(self, deployment: Json) -> None:
        await self._edit(
            DEPLOYMENT, key_of(deployment), lambda d: d | {"spec": d["spec"] | {"replicas": 0}}
        )
        for _ in range(STOP_SECONDS * 4):
            if not (pods := await self._pods_of(deployment)):
                return
            await asyncio.sleep(0.25)
        raise AdminError(
            f'Pod "{key_of(pods[0])}" of Kueue has not stopped. See that nothing scales it up '
            "again, such as a GitOps tool"
        )

    async def _migrate(self, names: list[str]) -> None:
        for name in names:
            await self._edit(CRD, name, partial(stored.opened, ours=self._ours[name]))
        await asyncio.sleep(SETTLE_SECONDS)
        for name in names:
            ours = self._ours[name]
            schema = {} if self._force else stored.schema_of(ours)
            await migration.rewrite_all(self._client, stored.resource_of(ours), schema)
            await self._client.request(
                "PATCH",
                f"{CRD.path(name)}/status",
                body={"status": {"storedVersions": [WORKLOAD.version]}},
                content_type=migration.MERGE,
            )

    async def _replace(self, name: str) -> None:
        ours = self._ours[name]

        def swap(crd: Json | None) -> Json:
            return crd if crd and stored.is_ours(crd) else stored.swapped(crd or ours, ours)

        await self._changes.edit(CRD, name, swap)
        if name == crds.name_of(WORKLOAD):
            await migration.keep_order(self._client)  # now that no write needs Kueue's webhook
        await self._edit(CRD, name, stored.unowned)

    async def _edit(self, resource: Resource, key: str, edit: Callable[[Json], Json]) -> None:
        await self._changes.edit(resource, key, lambda found: found and edit(found))
