"""`hold`, `release` and `cancel`. They write with the user's own rights, never through the view."""

from collections.abc import Sequence

import click

from fleetqueue.api.objects import Json, dig, join_key, key_of, namespace_of
from fleetqueue.api.resources import POD, WORKLOAD
from fleetqueue.api.view import FINAL_STATES, RUN, RunState
from fleetqueue.cli.fleet import kinds, printing
from fleetqueue.cli.fleet.session import Failure, Session, split_job
from fleetqueue.integrations import registry
from fleetqueue.integrations.interface import PodGroups
from fleetqueue.integrations.serving import Deployment, parent_framework
from fleetqueue.kube.client import ApiError
from fleetqueue.visibility import runs
from fleetqueue.visibility.columns import printable
from fleetqueue.workload.model import GROUP_UID


async def set_active(
    session: Session, names: Sequence[str], selector: str, *, active: bool
) -> None:
    chosen = await _chosen(session, names, selector)
    for run in chosen:
        if await session.client.get(WORKLOAD, key_of(run)) is None:
            cause = run["status"].get("reason", "it has no Workload")
            raise Failure(f'"{runs.job_name(run)}" is not in its queue yet: {cause}')
        if not active:
            await _refuse_if_replaced(session, run, "scale that to zero")
    for run in chosen:
        # The UID cannot change, so naming it keeps the patch from a newer namesake.
        patch = {"metadata": {"uid": run["metadata"]["uid"]}, "spec": {"active": active}}
        await session.client.request(
            "PATCH",
            WORKLOAD.path(key_of(run)),
            body=patch,
            content_type="application/merge-patch+json",
        )
    for title in dict.fromkeys(_title(session, run) for run in chosen):
        click.echo(f"{title} {'released' if active else 'held'}")


async def cancel(session: Session, names: Sequence[str], selector: str) -> None:
    by_job: dict[str, tuple[str, list[tuple[str, str]]]] = {}
    for run in await _chosen(session, names, selector, deployments=True):
        objects = await _deletable(session, run)
        by_job[str(objects)] = _title(session, run), objects  # a job may have several runs
    for title, objects in by_job.values():
        for path, uid in objects:
            options = {"propagationPolicy": "Background", "preconditions": {"uid": uid}}
            try:
                await session.client.request("DELETE", path, body=options)
            except ApiError as error:
                if error.code != 404:
                    raise
        click.echo(f"{title} cancelled")


async def _deletable(session: Session, run: Json) -> list[tuple[str, str]]:
    job = run["spec"].get("job")
    if job is None:
        return [(WORKLOAD.path(key_of(run)), run["metadata"]["uid"])]
    await _refuse_if_replaced(session, run, "cancel deployment/NAME instead")
    parts = [job]
    if job["uid"] == GROUP_UID:
        workload = await session.client.get(WORKLOAD, key_of(run))
        parts = dig(workload, "metadata", "ownerReferences") or await _pods_in_group(session, run)
    resource = await kinds.resource_of(session, job)
    return [
        (resource.path(join_key(namespace_of(run), part["name"])), part["uid"])
        for part in parts
        if resource.describes(part)
    ]


async def _refuse_if_replaced(session: Session, run: Json, remedy: str) -> None:
    job = run["spec"].get("job") or {}
    if POD.describes(job) and job["uid"] != GROUP_UID:
        pod = await session.client.get(POD, join_key(namespace_of(run), job["name"]))
        if pod and parent_framework(pod) == Deployment.framework:
            raise Failure(f'Pod "{job["name"]}" would be replaced by its Deployment; {remedy}')


async def _pods_in_group(session: Session, run: Json) -> list[Json]:
    """For a group that has no Workload yet to name its pods."""
    [kind] = (kind for kind in registry.ALL if isinstance(kind, PodGroups))
    pods = await session.items(POD, namespace_of(run), labelSelector=kind.selector)
    typed = {"apiVersion": POD.api_version, "kind": POD.kind}
    return [typed | p["metadata"] for p in pods if kind.group_of(p) == run["metadata"]["name"]]


async def _chosen(
    session: Session, names: Sequence[str], selector: str, *, deployments: bool = False
) -> list[Json]:
    """Look up all the named runs first, so that a typing error changes nothing."""
    if bool(names) == bool(selector.strip()):
        raise Failure("Name the jobs, or choose them with -l, but not both")
    if names and not session.scope:
        raise Failure("A name needs its namespace; use -n instead of -A")
    if not names:
        listed = await session.items(RUN, session.scope, labelSelector=selector)
        unfinished = [run for run in listed if run["status"]["state"] not in FINAL_STATES]
        if not unfinished:
            printing.note(f"No unfinished job matches {selector}")
        return unfinished
    found = [
        run for name in dict.fromkeys(names) for run in await _named(session, name, deployments)
    ]
    for run in found:
        if run["status"]["state"] in FINAL_STATES:
            raise Failure(f'"{runs.job_name(run)}" has finished; remove it with kubectl delete')
    return found


async def _named(session: Session, name: str, deployments: bool) -> list[Json]:
    """With `deployments`, one stand-in takes the place of the runs of a Deployment's pods."""
    found, own_name = await session.find_all(name), split_job(name)[1]
    is_direct = any(own_name in (runs.job_name(run), run["metadata"]["name"]) for run in found)
    if deployments and not is_direct and (obj := await session.deployment(name)):
        job = {"apiVersion": obj["apiVersion"], "kind": obj["kind"], **obj["metadata"]}
        return [RUN.new(key_of(obj), spec={"job": job}, status={"state": RunState.RUNNING})]
    if not found:
        raise session.no_such(name)
    return found


def _title(session: Session, run: Json) -> str:
    namespace = "" if session.scope else namespace_of(run)
    return printable(join_key(namespace, runs.job_name(run)))
