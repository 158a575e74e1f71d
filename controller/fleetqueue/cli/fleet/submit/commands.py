"""The flags and help of `submit` and `rerun`."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from fleetqueue.cli.fleet import options

if TYPE_CHECKING:
    from fleetqueue.cli.fleet.session import Session

MAX_ARRAY = 1000

_SHARED = (
    click.option("--name", metavar="NAME", help="Default: the file's, else one is made up."),
    click.option("-q", "--queue", metavar="NAME", help="Default: the job's, else the only one."),
    click.option("--priority", metavar="CLASS", help="A WorkloadPriorityClass."),
    click.option("--label", multiple=True, metavar="KEY=VALUE", help="A label for the job."),
    click.option("--time", metavar="DURATION", help="Stop it after running this long, such as 4h."),
    click.option("--cluster", multiple=True, metavar="WORKER", help="Run only on such a worker."),
    click.option(
        "--after",
        multiple=True,
        metavar="JOB",
        shell_complete=options.complete_job,
        help="Queue it once this job or array has succeeded.",
    ),
    click.option("--wait", is_flag=True, help="Exit when the job ends: 0 if it succeeded, else 1."),
    click.option("--timeout", metavar="DURATION", help="With --wait: exit with 124 after this."),
    click.option(
        "--dry-run", is_flag=True, help="Check it, say when it would start, submit nothing."
    ),
    options.output("name"),
)


def _shared(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_SHARED):
        command = option(command)
    return command


@click.command()
@options.connected
@click.argument(
    "words", metavar="[FILE | -- COMMAND...]", nargs=-1, type=click.Path(readable=False)
)
@click.option(
    "-f", "--filename", type=click.Path(), help="Jobs of any queued kind; - is standard input."
)
@click.option("--image", metavar="IMAGE", help="Run COMMAND in this image.")
@click.option(
    "--script", type=click.Path(), help="With --image: run this file, with COMMAND as arguments."
)
@click.option("--pods", type=click.IntRange(1), metavar="N", help="With --image. Default: 1.")
@click.option("--gpus", metavar="[FLAVOR:]N", help="With --image, for each pod.")
@click.option("--cpu", metavar="QUANTITY", help="With --image, for each pod.")
@click.option("--memory", metavar="QUANTITY", help="With --image, for each pod.")
@click.option(
    "-e", "--env", multiple=True, metavar="NAME[=VALUE]", help="With --image. Default: your value."
)
@click.option(
    "-v",
    "--volume",
    multiple=True,
    metavar="SOURCE:PATH[:ro]",
    help="With --image. SOURCE is a claim, configmap/NAME or secret/NAME.",
)
@click.option(
    "--array",
    type=click.IntRange(1, MAX_ARRAY),
    metavar="N",
    help="With --image: N jobs, each with its FLEETQUEUE_ARRAY_INDEX.",
)
@_shared
async def submit(session: "Session", words: Sequence[str], **flags: Any) -> None:
    """Submit a file's jobs, or an image and a command.

    \b
      fleetqueue submit job.yaml
      fleetqueue submit --image busybox --gpus 2 --wait -- sleep 30
      fleetqueue submit --image python --gpus h100:8 --time 4h --script train.py
    """
    from fleetqueue.cli.fleet.submit import creation, image_job

    job_flags = image_job.JobFlags.take_from(flags)
    given = creation.gather(flags.pop("filename"), words, job_flags)
    await creation.submit(session, given, job_flags, **flags)


@click.command()
@options.connected
@options.job
@_shared
async def rerun(session: "Session", job: str, **flags: Any) -> None:
    """Submit a finished or held job again, under a new name. The old job stays."""
    from fleetqueue.cli.fleet.submit import creation, image_job, rerun

    copy, awaited = await rerun.copy_of(session, job)
    flags["after"] = flags["after"] or awaited
    await creation.submit(session, [copy], image_job.JobFlags(), **flags)


COMMANDS = (submit, rerun)
