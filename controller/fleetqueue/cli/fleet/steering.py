"""`hold`, `release` and `cancel`. They write with the user's own rights, never through the view."""

from collections.abc import Sequence

import click

from fleetqueue.api.objects import Json, dig, join_key, key_of, namespace_of
from fleetqueue.api.resources import POD, WORKLOAD
from fleetqueue.api.view import FINAL_STATES, RUN
from fleetqueue.cli.fleet import printing
from fleetqueue.cli.fleet.session import Failure, Session
from fleetqueue.integrations import registry
from fleetqueue.integrations.interface import PodGroups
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
    for run in chosen:
        # The UID cannot change, so naming it keeps the patch from a newer namesake.
        patch = {"metadata": {"uid": run["metadata"]["uid"]}, "spec": {"active": active}}
        await session.client.request(
            "PATCH",
            WORKLOAD.path(key_of(run)),
            body=patch,
            content_type="application/merge-patch+json",
        )
        _report(session, run, "released" if active else "held")


async def cancel(session: Session, names: Sequence[str], selector: str) -> None:
    runs = await _chosen(session, names, selector)
    for run, objects in [(run, await _deletable(session, run)) for run in runs]:
        for path, uid in objects:
            options = {"propagationPolicy": "Background", "preconditions": {"uid": uid}}
            try:
                await session.client.request("DELETE", path, body=options)
            except ApiError as error:
                if error.code != 404:
                    raise
        _report(session, run, "cancelled")


async def _deletable(session: Session, run: Json) -> list[tuple[str, str]]:
    job = run["spec"].get("job")
    if job is None:
        return [(WORKLOAD.path(key_of(run)), run["metadata"]["uid"])]
    parts = [job]
    if job["uid"] == GROUP_UID:
        workload = await session.client.get(WORKLOAD, key_of(run))
        parts = dig(workload, "metadata", "ownerReferences") or await _pods_in_group(session, run)
    for resource in (kind.resource for kind in registry.ALL if kind.resource.describes(job)):
        return [
            (resource.path(join_key(namespace_of(run), part["name"])), part["uid"])
            for part in parts
            if resource.describes(part)
        ]
    raise Failure(f'{job["kind"]} "{job["name"]}" is of an unknown kind; delete it with kubectl')


async def _pods_in_group(session: Session, run: Json) -> list[Json]:
    """For a group that has no Workload yet to name its pods."""
    [kind] = (kind for kind in registry.ALL if isinstance(kind, PodGroups))
    pods = await session.items(POD, namespace_of(run), labelSelector=kind.selector)
    typed = {"apiVersion": POD.api_version, "kind": POD.kind}
    return [typed | p["metadata"] for p in pods if kind.group_of(p) == run["metadata"]["name"]]


async def _chosen(session: Session, names: Sequence[str], selector: str) -> list[Json]:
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
    found = [await session.require(name) for name in dict.fromkeys(names)]
    for run in found:
        if run["status"]["state"] in FINAL_STATES:
            raise Failure(f'"{runs.job_name(run)}" has finished; remove it with kubectl delete')
    return found


def _report(session: Session, run: Json, done: str) -> None:
    namespace = "" if session.scope else namespace_of(run)
    click.echo(printable(f"{join_key(namespace, runs.job_name(run))} {done}"))
