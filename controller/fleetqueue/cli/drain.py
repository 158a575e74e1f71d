"""`fleetqueue drain`, `undrain` and `evacuate`: taking nodes and workers out of service."""

from typing import Any

import click

from fleetqueue.cli.administration import carry_out, echo, seconds, together

_drain_options = together(
    click.argument("kind", type=click.Choice(["node", "cluster"]), metavar="node|cluster"),
    click.argument("names", nargs=-1, required=True, metavar="NAME..."),
    click.option("--wait", is_flag=True, help="Show progress until it is done."),
    click.option(
        "--timeout",
        metavar="DURATION",
        callback=seconds,
        help="Wait, but exit with 1 after this long, such as 30m. The request stands.",
    ),
    click.option("--kubeconfig", metavar="FILE", help="Default: $KUBECONFIG."),
    click.option("--context", metavar="NAME", help="Default: the kubeconfig's current one."),
)


@click.command()
@_drain_options
def drain(**options: Any) -> None:
    """Empty nodes or worker clusters for maintenance.

    They start in the order given, as their DrainPool allows. A drained member keeps its slot
    until `fleetqueue undrain`. Ask a node's own cluster, and a worker cluster's manager.
    """
    _request(drain=True, **options)


@click.command()
@_drain_options
def undrain(**options: Any) -> None:
    """Put nodes or worker clusters back in service.

    This also withdraws a request that is waiting, or a drain that is under way.
    """
    _request(drain=False, **options)


def _request(**options: Any) -> None:
    import asyncio

    from fleetqueue.admin import AdminError
    from fleetqueue.admin.drain import Request
    from fleetqueue.kube.client import KubeError
    from fleetqueue.kube.login import CannotLogIn

    try:
        asyncio.run(Request(say=echo, **options).run())
    except (AdminError, KubeError, CannotLogIn) as error:
        raise click.ClickException(str(error)) from None


@click.command()
@click.argument("name")
@click.option("--undo", is_flag=True, help="Put the worker back in service.")
@click.option("--dry-run", is_flag=True, help="List the jobs that would move, and change nothing.")
@click.option(
    "--timeout",
    metavar="DURATION",
    default="2m",
    show_default=True,
    callback=seconds,
    help="Exit with 1 if jobs have not left by then. The request stands.",
)
@click.option("--kubeconfig", metavar="FILE", help="The manager. Default: $KUBECONFIG.")
@click.option("--context", metavar="NAME", help="Its context. Default: the current one.")
def evacuate(**options: Any) -> None:
    """Declare a worker dead, so that its jobs move now.

    Make sure first that it runs nothing: a job that still runs there will run twice at once.
    To empty a worker that is healthy, use `fleetqueue drain cluster`.
    """
    carry_out(_evacuate(options))


async def _evacuate(options: dict[str, Any]) -> None:
    from fleetqueue.admin import evacuate as evacuation
    from fleetqueue.admin.manager import Login, errors_on

    name, dry_run = options["name"], options["dry_run"]
    async with Login("--kubeconfig", options["kubeconfig"], options["context"]).client() as client:
        with errors_on("the manager"):
            if options["undo"]:
                await evacuation.undo(client, name, echo, dry_run=dry_run)
            else:
                await evacuation.evacuate(client, name, echo, options["timeout"], dry_run=dry_run)
