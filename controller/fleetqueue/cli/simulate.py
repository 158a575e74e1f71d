"""`fleetqueue simulate`: a trace of jobs on a fleet that need not exist."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from fleetqueue.cli.run import reading

if TYPE_CHECKING:
    from fleetqueue.api.objects import Json

MAX_UNFINISHED_SHOWN = 5
_FILE = click.Path(dir_okay=False, path_type=Path)


def _durations(context: click.Context, option: click.Parameter, text: str | None) -> list[float]:
    from fleetqueue.api.times import parse_duration

    try:
        return [parse_duration(each.strip()) for each in text.split(",")] if text else []
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command()
@click.argument("trace_file", metavar="TRACE", type=click.Path(dir_okay=False, allow_dash=True))
@click.option(
    "--layout",
    "layout_file",
    metavar="FILE",
    type=_FILE,
    required=True,
    help="The workers, and their nodes and queues, as for a sandbox.",
)
@click.option("--config", "config_file", metavar="FILE", type=_FILE, help="The Configuration.")
@click.option("--cluster", metavar="NAME", help="Submit to this worker alone, with no manager.")
@click.option(
    "--limits",
    metavar="1h,4h,1d",
    callback=_durations,
    help="Give each job without a time limit the shortest of these that it stays within.",
)
@click.option(
    "--pods",
    type=click.Choice(["spread", "packed"]),
    default="spread",
    show_default=True,
    help="How kube-scheduler places pods that no Topology pins.",
)
@click.option("--chart", "chart_file", metavar="FILE", type=_FILE, help="Write an SVG chart.")
@click.option("-o", "--output", type=click.Choice(["json", "yaml"]))
def simulate(
    trace_file: str,
    layout_file: Path,
    config_file: Path | None,
    cluster: str | None,
    limits: list[float],
    pods: str,
    chart_file: Path | None,
    output: str | None,
) -> None:
    """Replay a CSV file of jobs through the scheduler, on virtual time.

    TRACE needs the columns submitted, duration and gpus, or is what `fleetqueue history -o csv`
    prints. It is read from standard input if it is -.
    """
    from fleetqueue.api import config
    from fleetqueue.cli.fleet import printing
    from fleetqueue.sandbox import layout
    from fleetqueue.sandbox.replay import chart, clusters, report, trace
    from fleetqueue.sandbox.replay.engine import Replay

    with reading("--config", config_file):
        settings = config.parse(config_file.read_bytes() if config_file else b"")
    with reading("--layout", layout_file):
        every = clusters.of(layout.read(layout_file, "replayed"), settings)
    if not (chosen := [each for each in every[1:] if each.name == cluster] if cluster else every):
        listed = ", ".join(each.name for each in every[1:])
        raise click.ClickException(f"--cluster: the layout has no {cluster!r}, only {listed}")
    with reading("TRACE", trace_file), click.open_file(trace_file, "rb") as file:
        jobs, left_out = trace.read(file.read(trace.MAX_BYTES + 1))
        replay = Replay(trace.with_limits(jobs, limits), chosen, settings, packs=pods == "packed")
    if left_out:
        printing.note(f"Left out {left_out:,} row(s) with no GPUs, no start or no end")
    report.play(replay)
    found = report.of(replay, report.capacity(chosen))
    if output:
        printing.document(found, output)
    else:
        _print(found)
    try:
        if chart_file:
            chart_file.write_text(chart.draw(replay.samples, found))
    except OSError as error:
        raise click.ClickException(
            f"--chart: cannot write {chart_file}: {error.strerror}"
        ) from None


def _print(found: "Json") -> None:
    from fleetqueue.cli.fleet import printing
    from fleetqueue.visibility.columns import printable

    figures = "mean", "median", "p95", "max"
    printing.Table(["gpus", "jobs", "mean wait", *figures[1:]]).print(
        [name, str(each["jobs"]), *(f"{each[figure]:.2f}h" for figure in figures)]
        for name, each in found["waits"].items()
    )
    hours, left = found["gpuHours"], found["unfinished"]
    lines = {
        "Utilization": f"{found['utilization']:.1%} of {found['gpus']:,} GPUs",
        "Running": f"{hours['running']:,.1f} GPU-hours",
        "Reserved, not running": f"{hours['reservedNotRunning']:,.1f} GPU-hours",
        "Idle while jobs waited": f"{hours['idleWanted']:,.1f} GPU-hours",
        "Jobs by cluster": ", ".join(f"{name} {n:,}" for name, n in found["clusters"].items()),
        "Preemptions": f"{found['preemptions']:,}",
        "Stopped at their limit": f"{found['timedOut']:,}",
        "Estimated starts": _errors(found["estimates"]),
        "Reserved starts": _errors(found["reservations"]),
        "Never finished": f"{len(left):,}",
    }
    click.echo("\n" + "\n".join(f"{name + ':':24}{text}" for name, text in lines.items()))
    for job in left[:MAX_UNFINISHED_SHOWN]:
        click.echo(printable(f"  line {job['line']} {job['name'][:63]}: {job['message']}"))


def _errors(errors: "Json") -> str:
    if not errors["jobs"]:
        return "none was known"
    late = f"{errors['late']:,} started later"
    late += f", by up to {errors['mostLate']:.2f}h" if errors["late"] else ""
    return f"{errors['jobs']:,}, off by a median of {errors['medianError']:.2f}h; {late}"
