"""`fleetqueue sandbox`: a fleet on this machine."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fleetqueue.cli.administration import echo
from fleetqueue.cli.run import reading

if TYPE_CHECKING:
    from fleetqueue.sandbox.handle import Sandbox
    from fleetqueue.sandbox.layout import Layout, NodeKind

MAX_WORKERS = 16
_ABOUT = {
    "simulated": "The control planes are real. Nodes are simulated: pods go through their\n"
    "phases without running anything.",
    "real": "The control planes and the nodes are real, but their GPUs are only a count.\n"
    "They have the image busybox; `fleetqueue sandbox load ARCHIVE` adds others.",
}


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
    """Yield a sandbox whose errors end the command with one line."""
    from fleetqueue.sandbox import SandboxError
    from fleetqueue.sandbox.handle import Sandbox

    try:
        yield Sandbox(directory)
    except SandboxError as error:
        raise click.ClickException(str(error)) from None


@click.group()
def sandbox() -> None:
    """Run a fleet on this machine, with simulated or real nodes."""


@sandbox.command()
@click.option(
    "--workers",
    metavar="N",
    type=click.IntRange(1, MAX_WORKERS),
    help="How many worker clusters, with one node each. Default: 2.",
)
@click.option(
    "--layout",
    "layout_file",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="The workers, and their nodes, GPU types, racks and queues.",
)
@click.option(
    "--nodes",
    type=click.Choice(["simulated", "real"]),
    default="simulated",
    show_default=True,
    help="Real nodes run containers, and need containerd.",
)
@click.option(
    "--config",
    "config_file",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="The Configuration of every operator.",
)
@_directory
def up(
    workers: int | None,
    layout_file: Path | None,
    nodes: "NodeKind",
    config_file: Path | None,
    directory: Path,
) -> None:
    """Start a manager and its workers, and leave them running."""
    from fleetqueue.sandbox import configuration, manifests

    layout = _layout(workers, layout_file, nodes)
    with reading("--config", config_file):
        config = configuration.read(config_file.read_bytes() if config_file else b"")
    with opened(directory) as box:
        box.up(
            layout,
            nodes=nodes,
            config=config,
            detach=True,
            report=lambda step: click.secho(step, dim=True, err=True),
        )
        plan = box.plan
    job = manifests.examples() / ("pi.yaml" if nodes == "real" else "job.yaml")
    shown = job.relative_to(Path.cwd()) if job.is_relative_to(Path.cwd()) else job
    where = "" if directory == _default_directory() else f" --dir {shlex.quote(str(directory))}"
    click.secho(f"\nThe sandbox is up, with the contexts {', '.join(plan.clusters)}.", bold=True)
    click.echo(
        f"{_ABOUT[nodes]}\n\n"
        f"  export KUBECONFIG={shlex.quote(str(box.files.kubeconfig))}\n"
        f'  export PATH={shlex.quote(str(plan.tools))}:"$PATH"\n'
    )
    if layout.manager.queues:  # then the example's queue may not exist
        click.echo("Then see its queues and workers with `fleetqueue status`.")
    else:
        click.echo(
            "Then submit a job, and see where it runs:\n\n"
            f"  kubectl create -f {shlex.quote(str(shown))}\n"
            "  kubectl get workloads --watch\n"
        )
    click.echo(f"Stop it with `fleetqueue sandbox down{where}`.")


def _layout(workers: int | None, file: Path | None, nodes: "NodeKind") -> "Layout":
    from fleetqueue.sandbox import layout

    if file is None:
        return layout.plain(workers or 2)
    if workers:
        raise click.UsageError("The layout lists the workers; leave out --workers.")
    with reading("--layout", file):
        return layout.read(file, nodes)


@sandbox.command()
@click.argument("archive", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@_directory
def load(archive: Path, directory: Path) -> None:
    """Give the real nodes the images of a `docker save` or OCI archive."""
    with opened(directory) as box:
        for name in box.load(archive):
            echo(f"Loaded {name}")


@sandbox.group()
def node() -> None:
    """Make a node fail, and bring it back."""


@node.command()
@click.argument("name")
@_directory
def stop(name: str, directory: Path) -> None:
    """Cut a node's power. Its pods get no signal."""
    with opened(directory) as box:
        box.stop_node(name)
    echo(f'Node "{name}" is stopped.')


@node.command()
@click.argument("name")
@_directory
def start(name: str, directory: Path) -> None:
    """Boot a stopped node."""
    with opened(directory) as box:
        box.start_node(name)
    echo(f'Node "{name}" is running.')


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
    on_purpose = {f"node-{name}" for name in state.stopped_nodes}
    stopped = [name for name, pid in state.processes.items() if not (pid or name in on_purpose)]
    rows = [("CLUSTER", "API SERVER", "OPERATOR", "RESTARTS", "LINK", "NODES")]
    for name, cluster in plan.clusters.items():
        operator = cluster.operator_url if state.processes.get(f"{name}-operator") else "stopped"
        restarts = str(state.restarts.get(f"{name}-operator", 0))
        nodes = f"{len(cluster.nodes)} {plan.nodes}" if cluster.nodes else "none"
        rows.append((name, cluster.server, operator, restarts, state.links.get(name, "-"), nodes))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("   ".join(map(str.ljust, row, widths)).rstrip())
    if state.stopped_nodes:
        click.echo(f"\nStopped nodes: {', '.join(state.stopped_nodes)}")
    click.echo(f"\nKubeconfig: {box.files.kubeconfig}\nLogs:       {box.files.logs}")
    if not state.ready:
        raise click.ClickException("the sandbox is still starting")
    if stopped:
        returning = {f"{name}-operator" for name in plan.clusters}.issuperset(stopped)
        then = "wait for the restart" if returning else "take the sandbox down and up"
        raise click.ClickException(f"not running: {', '.join(stopped)}; read the logs, then {then}")
