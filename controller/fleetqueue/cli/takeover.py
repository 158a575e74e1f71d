"""`fleetqueue takeover`, and what `fleetqueue doctor` says before it."""

import shlex
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fleetqueue.cli.administration import carry_out, echo, echo_list, on_cluster

if TYPE_CHECKING:
    from fleetqueue.admin.takeover.steps import Step
    from fleetqueue.admin.takeover.survey import Kueue
    from fleetqueue.kube.client import Client


@click.command()
@click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing.")
@click.option("--force", is_flag=True, help="Even if something unsupported is in use.")
@click.option(
    "--values",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write Kueue's settings here, as values for our chart. Default: a temporary file.",
)
@on_cluster("The cluster", "Kueue", "Kueue's configuration. Default: its ConfigMap.")
def takeover(**options: Any) -> None:
    """Replace Kueue on a live cluster. It is safe to run again, also after an interruption.

    Running jobs go on. New queued jobs are refused until you have installed the chart.
    """
    carry_out(_take_over(options))


async def examine(options: dict[str, Any]) -> int | None:
    """Report on Kueue and return the number of problems, or None if it is not installed."""
    from fleetqueue.admin.takeover import survey

    async with _connected(options) as client:
        if not await survey.is_installed(client):
            return None
        kueue = await survey.survey(client, options["namespace"], _settings(options))
    _report(kueue)
    return len(kueue.problems)


async def _take_over(options: dict[str, Any]) -> None:
    from fleetqueue.admin.takeover import steps, survey

    async with _connected(options) as client:
        kueue = await survey.survey(client, options["namespace"], _settings(options))
        plan = await steps.Takeover(client, kueue, force=options["force"]).plan()
        if values := options["values"]:
            _write_values(values, kueue)
        if not plan:
            echo("Kueue has been replaced already; nothing is left to do.")
            return
        _report(kueue)
        if kueue.problems and not (options["force"] or options["dry_run"]):
            raise click.ClickException("nothing was changed; mend the above, or add --force")
        if not (values or options["dry_run"]):
            # Without them, the chart would queue kinds that Kueue left alone, and stop their jobs.
            _write_values(values := Path(tempfile.mkdtemp()) / "values.yaml", kueue)
        await _follow(plan, dry_run=options["dry_run"])
    if options["dry_run"]:
        echo(f"Nothing was changed.{' It needs --force.' if kueue.problems else ''}")
        return
    echo("Kueue is stopped, and its jobs go on. Now install fleetqueue, with your image:")
    flags = f"-n {kueue.namespace} --take-ownership --values {shlex.quote(str(values))}"
    echo(f"  helm install fleetqueue charts/fleetqueue {flags}")


async def _follow(plan: list["Step"], *, dry_run: bool) -> None:
    for number, step in enumerate(plan, 1):
        echo(f"[{number}/{len(plan)}] {step.text}{' (dry run)' if dry_run else ''}")
        try:
            if not dry_run:
                await step.run()
        except BaseException:
            echo("Stopped here. Nothing is lost; run the command again to go on.")
            raise


@asynccontextmanager
async def _connected(options: dict[str, Any]) -> AsyncIterator["Client"]:
    from fleetqueue.admin.manager import Login, errors_on

    async with Login("--kubeconfig", options["kubeconfig"], options["context"]).client() as client:
        with errors_on("the cluster"):
            yield client


def _report(kueue: "Kueue") -> None:
    echo(f"Kueue: {'uses what fleetqueue lacks' if kueue.problems else 'can be taken over'}")
    echo_list([*kueue.problems, *(f"note: {note}" for note in kueue.notes)])


def _settings(options: dict[str, Any]) -> bytes | None:
    try:
        return Path(options["config"]).read_bytes() if options["config"] else None
    except OSError as error:
        fault = f"--config: cannot read {options['config']}: {error.strerror}"
        raise click.ClickException(fault) from None


def _write_values(path: Path, kueue: "Kueue") -> None:
    import yaml

    if not kueue.settings and path.exists():
        return  # Kueue's ConfigMap may be gone by now, and the file edited
    try:
        path.write_text(yaml.safe_dump(kueue.values))
    except OSError as error:
        raise click.ClickException(f"--values: cannot write {path}: {error.strerror}") from None
