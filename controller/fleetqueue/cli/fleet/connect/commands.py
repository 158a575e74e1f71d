"""The flags and help of the commands that reach into a job's pods."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from fleetqueue.cli.fleet import options

if TYPE_CHECKING:
    from fleetqueue.cli.fleet.session import Session


def _which_pod(command: Callable[..., Any]) -> Callable[..., Any]:
    rank = click.option("--rank", type=click.IntRange(0), metavar="N", help="The pod of this rank.")
    pod = click.option("--pod", metavar="NAME", help="Default: the first that runs.")
    return rank(pod(command))


_container = click.option(
    "-c", "--container", metavar="NAME", help="Default: the pod's default container."
)


@click.command("exec")
@options.connected
@options.job
@click.argument("command", metavar="[-- COMMAND...]", nargs=-1)
@click.option("-i", "--stdin", is_flag=True, help="Pass standard input to the command.")
@click.option("-t", "--tty", is_flag=True, help="Give the command a terminal.")
@_which_pod
@_container
async def exec_(
    session: "Session", job: str, command: Sequence[str], stdin: bool, tty: bool, **which: Any
) -> None:
    """Run a command in a job's pod, or open a shell there.

    \b
      fleetqueue exec train
      fleetqueue exec train --rank 3 -- nvidia-smi
    """
    from fleetqueue.cli.fleet.connect import pod, terminal

    target = await pod.Pod.of(session, job, **which)
    raise click.exceptions.Exit(await terminal.run(target, command, stdin=stdin, tty=tty))


@click.command("port-forward")
@options.connected
@options.job
@click.argument("ports", metavar="[LOCAL:]PORT...", nargs=-1, required=True)
@click.option(
    "--address", default="127.0.0.1", metavar="IP", help="Where to listen. Default: 127.0.0.1."
)
@_which_pod
async def port_forward(
    session: "Session", job: str, ports: Sequence[str], address: str, **which: Any
) -> None:
    """Reach ports of a job's pod from this machine.

    \b
      fleetqueue port-forward train 6006
      fleetqueue port-forward train 9000:8888 :8265    # ":" takes a free port
    """
    from fleetqueue.cli.fleet.connect import forwarding, pod

    pairs = list(map(forwarding.parse, ports))
    await forwarding.serve(await pod.Pod.of(session, job, **which), pairs, address)


@click.command()
@options.connected
@click.argument("source", type=click.Path(readable=False))
@click.argument("destination", type=click.Path(readable=False))
@_which_pod
@_container
async def cp(session: "Session", source: str, destination: str, **which: Any) -> None:
    """Copy a file or directory out of a job's pod, or into it. The image must have tar.

    \b
      fleetqueue cp train:/out/model.pt .
      fleetqueue cp config.yaml train:/work/
    """
    from fleetqueue.cli.fleet.connect import copying

    await copying.copy(session, source, destination, which)


COMMANDS = (exec_, port_forward, cp)
