"""`fleetqueue evacuate`."""

from typing import Any

import click

from fleetqueue.cli.administration import carry_out, echo, seconds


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
    from fleetqueue.admin.manager import Login, blaming

    name, dry_run = options["name"], options["dry_run"]
    async with Login("--kubeconfig", options["kubeconfig"], options["context"]).client() as client:
        with blaming("the manager"):
            if options["undo"]:
                await evacuation.undo(client, name, echo, dry_run=dry_run)
            else:
                await evacuation.evacuate(client, name, echo, options["timeout"], dry_run=dry_run)
