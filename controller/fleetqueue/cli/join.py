"""`fleetqueue join`, `leave` and `doctor`."""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from fleetqueue.cli.administration import (
    carry_out,
    checked_name,
    echo,
    echo_list,
    on_cluster,
    seconds,
    together,
)
from fleetqueue.cli.run import read_configuration, reading
from fleetqueue.cli.takeover import examine as examine_kueue

if TYPE_CHECKING:
    from fleetqueue.admin.manager import Login, Manager

T = TypeVar("T")
SHORTEST_TOKEN = 600  # the API server's minimum


def _authority(_: click.Context, __: click.Parameter, path: str | None) -> bytes | None:
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import Encoding

    if path is None:
        return None
    with reading("--certificate-authority", path):
        content = Path(path).read_bytes()
    try:
        # Only the certificates, should the file also hold a key.
        found = x509.load_pem_x509_certificates(content)
    except ValueError:
        raise click.BadParameter(f"{path} holds no certificate in PEM") from None
    return b"".join(certificate.public_bytes(Encoding.PEM) for certificate in found)


_on_manager = on_cluster(
    "The manager", "the manager's operator", "That operator's configuration. Default: the chart's."
)
_on_worker = together(
    click.argument("name", callback=checked_name),
    click.option("--worker-kubeconfig", metavar="FILE", help="An administrator's, for the worker."),
    click.option("--worker-context", metavar="NAME", help="Its context. Default: the current one."),
    click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing."),
)


@click.command()
@_on_worker
@click.option("--server", metavar="URL", help="Where the manager reaches the worker, if elsewhere.")
@click.option(
    "--certificate-authority",
    metavar="FILE",
    callback=_authority,
    help="The PEM file that the manager should trust there, if another than your kubeconfig's.",
)
@click.option("--tls-server-name", metavar="NAME", help="The name in that server's certificate.")
@click.option(
    "--fleet",
    metavar="NAME",
    default="fleet",
    show_default=True,
    callback=checked_name,
    help="The MultiKueueConfig to list the worker in.",
)
@click.option(
    "--worker-namespace",
    metavar="NAME",
    default="kueue-system",
    show_default=True,
    callback=checked_name,
    help="Where to make the ServiceAccount.",
)
@click.option(
    "--queues/--no-queues",
    default=True,
    help="Derive flavors and a ClusterQueue from its nodes, if it has no queue. Default: yes.",
)
@click.option(
    "--nodes",
    type=click.Choice(["Fixed", "Autoscaled"], case_sensitive=False),
    help="Whether that quota is capped at the present nodes. Default: unless it has an autoscaler.",
)
@click.option(
    "--plugin-user",
    metavar="USER",
    help="Grant the rights to this user, whose tokens a credential plugin supplies.",
)
@click.option(
    "--token-lifetime",
    metavar="DURATION",
    default="720h",
    show_default=True,
    callback=seconds,
    help="Of a new token. The manager renews it half-way.",
)
@click.option(
    "--timeout",
    metavar="DURATION",
    default="60s",
    show_default=True,
    callback=seconds,
    help="How long to wait for the manager to connect.",
)
@_on_manager
def join(**options: Any) -> None:
    """Add a worker to the fleet. It is safe to run again."""
    from dataclasses import fields

    from fleetqueue.admin.join import Join, Request

    request = Request(**{field.name: options[field.name] for field in fields(Request)})
    if (login := _worker_login(options)) is None:
        raise click.UsageError("Name the worker with --worker-kubeconfig or --worker-context.")
    if request.token_lifetime < SHORTEST_TOKEN:
        raise click.BadParameter("it must be 10m or more", param_hint="--token-lifetime")

    async def work(manager: "Manager") -> list[str]:
        async with login.client() as worker:
            return await Join(manager, worker, request, echo).run()

    problems = _with_manager(options, work)
    outcome = "can join" if request.dry_run else "has joined, and is Active"
    echo(f'Worker "{request.name}" {outcome}.{" Before jobs can run:" if problems else ""}')
    echo_list(problems)


@click.command()
@_on_worker
@click.option("--force", is_flag=True, help="Even if jobs are running there.")
@_on_manager
def leave(name: str, force: bool, dry_run: bool, **options: Any) -> None:
    """Remove a worker and, given its kubeconfig, the manager's access to it."""
    from fleetqueue.admin.leave import leave

    login = _worker_login(options)

    async def work(manager: "Manager") -> list[str]:
        async with login.client() if login else nullcontext() as worker:
            return await leave(manager, worker, name, echo, force=force, dry_run=dry_run)

    left = _with_manager(options, work)
    echo(f'Worker "{name}" {"can leave" if dry_run else "is not in the fleet any more"}.')
    echo_list(left)


@click.command()
@_on_manager
def doctor(**options: Any) -> None:
    """Check the manager and every worker. Exits with 1 if something is wrong.

    Where Kueue is installed, list instead what is in use that `takeover` would not keep working.
    """
    from fleetqueue.admin.doctor import examine

    async def work(manager: "Manager") -> int:
        count = 0
        async for report in examine(manager):
            count += len(report.problems)
            verdict = "not checked in full" if report.unchecked else "ok"
            echo(f"{report.subject}: {'not ok' if report.problems else verdict}")
            echo_list([*report.problems, *(f"note: {note}" for note in report.notes)])
            echo_list([f"not checked: {report.unchecked}"] if report.unchecked else [])
        return count

    count = carry_out(examine_kueue(options))
    if count := _with_manager(options, work) if count is None else count:
        raise click.ClickException(f"found {count} problem{'s' * (count > 1)}")


def _worker_login(options: dict[str, Any]) -> "Login | None":
    from fleetqueue.admin.manager import Login

    path, context = options["worker_kubeconfig"], options["worker_context"]
    if path is None and context is None:
        return None
    return Login("--worker-kubeconfig", path or options["kubeconfig"], context)


def _with_manager(options: dict[str, Any], work: Callable[["Manager"], Awaitable[T]]) -> T:
    from fleetqueue.admin import manager

    configuration = read_configuration(options["config"]) if options["config"] else None
    login = manager.Login("--kubeconfig", options["kubeconfig"], options["context"])

    async def run() -> T:
        async with manager.opened(login, options["namespace"], configuration) as opened:
            return await work(opened)

    return carry_out(run())
