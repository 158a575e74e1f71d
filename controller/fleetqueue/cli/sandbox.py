"""`fleetqueue sandbox`: a fleet on this machine."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from fleetqueue.sandbox.handle import Sandbox

MAX_WORKERS = 16


def _default_directory() -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return state / "fleetqueue" / "sandbox"


_directory = click.option(
    "--dir",
    "directory",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    default=_default_directory,
    help="Where the kubeconfig, data and logs are. Default: ~/.local/state/fleetqueue/sandbox.",
)


@contextmanager
def opened(directory: Path) -> Iterator["Sandbox"]:
    """A handle whose errors end the command with one line."""
    from fleetqueue.sandbox import SandboxError
    from fleetqueue.sandbox.handle import Sandbox

    try:
        yield Sandbox(directory)
    except SandboxError as error:
        raise click.ClickException(str(error)) from None


@click.group()
def sandbox() -> None:
    """Run a fleet on this machine, with simulated nodes."""


@sandbox.command()
@click.option(
    "--workers",
    metavar="N",
    type=click.IntRange(1, MAX_WORKERS),
    default=2,
    show_default=True,
    help="How many worker clusters.",
)
@_directory
def up(workers: int, directory: Path) -> None:
    """Start a manager and its workers, and leave them running."""
    from fleetqueue.sandbox import manifests, nodes

    with opened(directory) as box:
        box.up(workers, detach=True, report=lambda step: click.secho(step, dim=True, err=True))
        plan = box.plan
    job = manifests.examples() / "job.yaml"
    shown = job.relative_to(Path.cwd()) if job.is_relative_to(Path.cwd()) else job
    where = "" if directory == _default_directory() else f" --dir {shlex.quote(str(directory))}"
    click.secho(f"\nThe sandbox is up, with the contexts {', '.join(plan.clusters)}.", bold=True)
    click.echo(
        f"The control planes are real. Nodes are simulated: each worker has {nodes.GPUS} GPUs,\n"
        "and its pods go through their phases without running anything.\n\n"
        f"  export KUBECONFIG={shlex.quote(str(box.files.kubeconfig))}\n"
        f'  export PATH={shlex.quote(str(plan.tools))}:"$PATH"\n\n'
        "Then submit a job, and see where it runs:\n\n"
        f"  kubectl create -f {shlex.quote(str(shown))}\n"
        "  kubectl get workloads --watch\n\n"
        f"Stop it with `fleetqueue sandbox down{where}`."
    )


@sandbox.command()
@_directory
def down(directory: Path) -> None:
    """Stop the sandbox and delete its clusters. The logs stay."""
    with opened(directory) as box:
        if box.down():
            click.echo(f"The sandbox is down. Its logs are in {box.files.logs}.")
        else:
            click.echo(f"No sandbox is running in {box.files.root}.")


@sandbox.command()
@_directory
def status(directory: Path) -> None:
    """Show the clusters. Fails unless every process is running."""
    with opened(directory) as box:
        state, plan = box.status(), box.plan
    stopped = [name for name, pid in state.processes.items() if pid is None]
    rows = [("CLUSTER", "API SERVER", "OPERATOR", "LINK", "NODES")]
    for name, cluster in plan.clusters.items():
        operator = cluster.operator_url if state.processes.get(f"{name}-operator") else "stopped"
        link, nodes = (state.links[name], "simulated") if name in state.links else ("-", "none")
        rows.append((name, cluster.server, operator, link, nodes))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("   ".join(map(str.ljust, row, widths)).rstrip())
    click.echo(f"\nKubeconfig: {box.files.kubeconfig}\nLogs:       {box.files.logs}")
    if not state.ready:
        raise click.ClickException("the sandbox is still starting")
    if stopped:
        raise click.ClickException(
            f"not running: {', '.join(stopped)}; read the logs, then take the sandbox down and up"
        )
