"""Puts objects into a sandbox's clusters, and says when they have taken effect."""

import asyncio
from pathlib import Path

from fleetqueue.api import conditions
from fleetqueue.api.objects import Json, Resource, key_of
from fleetqueue.kube.client import Client, KubeError
from fleetqueue.sandbox import SandboxError, manifests
from fleetqueue.sandbox.plan import Files


async def apply(client: Client, objects: list[Json]) -> None:
    for obj in objects:
        try:
            await client.apply(manifests.resource_of(obj), obj, manager="fleetqueue-sandbox")
        except KubeError as error:
            raise SandboxError(f'cannot create {obj["kind"]} "{key_of(obj)}": {error}') from None


async def apply_file(files: Files, tools: Path, cluster: str, path: Path) -> None:
    """Apply a user's file with kubectl, so that it means here what it means anywhere."""
    kubectl = await asyncio.create_subprocess_exec(
        *(tools / "kubectl", f"--kubeconfig={files.kubeconfig}", f"--context={cluster}"),
        *(f"--cache-dir={files.state / cluster / 'kubectl'}", "apply", f"--filename={path.name}"),
        cwd=path.parent,
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
    )
    _, fault = await kubectl.communicate()
    if kubectl.returncode:
        cause = " ".join(fault.decode(errors="replace").split())[:1000]
        raise SandboxError(f'cannot apply {path}, the queues of "{cluster}": {cause}')


async def serves(client: Client, definitions: list[Json]) -> bool:
    wanted: dict[str, set[str]] = {}
    for spec in (definition["spec"] for definition in definitions):
        version = next(v["name"] for v in spec["versions"] if v["served"])
        wanted.setdefault(f"/apis/{spec['group']}/{version}", set()).add(spec["names"]["plural"])
    for path, plurals in wanted.items():
        if plurals - {kind["name"] for kind in (await client.request("GET", path))["resources"]}:
            return False
    return True


async def all_active(client: Client, *resources: Resource) -> bool:
    for resource in resources:
        listed = await client.request("GET", resource.collection())
        if not all(conditions.is_true(obj, conditions.ACTIVE) for obj in listed["items"]):
            return False
    return True
