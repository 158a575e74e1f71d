"""`nodes`, and the GPUs in `status`."""

from collections.abc import Sequence

import click

from fleetqueue.api.objects import Json, key_of
from fleetqueue.api.view import GPU_USAGE
from fleetqueue.cli.fleet import printing
from fleetqueue.cli.fleet.session import Failure, Session, checked_name
from fleetqueue.kube.client import ApiError

_COUNTS = ("total", "reserved", "running", "other", "free")


async def nodes(session: Session, cluster: str | None, output: str | None) -> None:
    chosen = (
        {"fieldSelector": f"metadata.name={checked_name('WORKER', cluster)}"} if cluster else {}
    )
    try:
        usages = await session.items(GPU_USAGE, **chosen)
    except ApiError as error:
        if error.code != 403:
            raise
        raise Failure(
            "You may not see nodes; ask for the ClusterRole fleetqueue-fleet-viewer"
        ) from None
    if cluster and not usages:
        raise Failure(f'There is no worker "{cluster}"; list them with `fleetqueue status`')
    if output:
        printing.document(printing.as_list(usages), output)
        return
    _print(usages, "nodes", ("name", "flavor"), ("Node", "Flavor"))
    if not by_flavor(usages):
        printing.note("No node has GPUs")


def by_flavor(usages: Sequence[Json]) -> bool:
    """False if there was nothing to print."""
    printed = _print(usages, "flavors", ("flavor", "nodes", "quota"), ("Flavor", "Nodes", "Quota"))
    unknown = [usage for usage in usages if "reason" in usage["status"]]
    for usage in unknown:
        printing.note(
            f'The GPUs of worker "{key_of(usage)}" are unknown: {usage["status"]["reason"]}'
        )
    return printed or bool(unknown)


def _print(usages: Sequence[Json], part: str, fields: Sequence[str], names: Sequence[str]) -> bool:
    rows = [(key_of(usage), row) for usage in usages for row in usage["status"][part]]
    if len({row["resource"] for _, row in rows}) > 1:
        fields, names = (*fields, "resource"), (*names, "Resource")
    if rows:
        headings = ("Cluster", *names, "GPUs", *_COUNTS[1:], "Why idle")
        printing.Table(headings, shorten=False).print(
            (cluster, *(str(row.get(field, "")) for field in (*fields, *_COUNTS)), _why(row))
            for cluster, row in rows
        )
        click.echo()
    return bool(rows)


def _why(row: Json) -> str:
    idle = row.get("idle", ())
    return "; ".join(f"{each['gpus']}: " * (len(idle) > 1) + each["message"] for each in idle)
