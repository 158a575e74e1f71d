"""`fleetqueue drain` and `fleetqueue undrain`."""

from collections.abc import Callable
from typing import Any

import click

from fleetqueue.cli.administration import seconds


def _member_options(command: Callable[..., None]) -> Callable[..., None]:
    options = (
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
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@_member_options
def drain(**options: Any) -> None:
    """Empty nodes or worker clusters for maintenance.

    They start in the order given, as their DrainPool allows. A drained member keeps its slot
    until `fleetqueue undrain`. Ask a node's own cluster, and a worker cluster's manager.
    """
    from fleetqueue.cli.draining import Request

    Request(drain=True, **options).run()


@click.command()
@_member_options
def undrain(**options: Any) -> None:
    """Put nodes or worker clusters back in service.

    This also withdraws a request that is waiting, or a drain that is under way.
    """
    from fleetqueue.cli.draining import Request

    Request(drain=False, **options).run()
