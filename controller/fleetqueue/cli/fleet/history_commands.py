"""The flags and help of `history` and `usage`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from fleetqueue.cli.fleet import options

if TYPE_CHECKING:
    from fleetqueue.cli.fleet.session import Session


def _shared(since: str) -> options.Decorator:
    flags = (
        click.option("--since", metavar="TIME", help=f"Like 7d, 12h or 2026-03-01 (UTC). {since}"),
        click.option("--until", metavar="TIME", help="Default: now."),
        click.option("--user", metavar="NAME", help="Only the jobs that this user submitted."),
        click.option(
            "--team", metavar="NAMESPACE", help="With -A: also one that has been deleted."
        ),
        click.option("-q", "--queue", metavar="NAME", help="Only this LocalQueue."),
        click.option("--cluster-queue", metavar="NAME", help="Only this ClusterQueue."),
        click.option("--cluster", metavar="NAME", help="Only this worker."),
        click.option("--flavor", metavar="NAME", help="Only this ResourceFlavor."),
    )

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for flag in reversed(flags):
            command = flag(command)
        return command

    return decorate


@click.command()
@options.connected
@options.all_namespaces
@click.argument("job", required=False)
@options.selector
@_shared("By the time of admission.")
@click.option("--result", metavar="REASON", help="Such as Failed, Preempted or Running.")
@click.option(
    "--limit", type=click.IntRange(0), default=50, metavar="N", help="Default: 50; 0 is all."
)
@options.output("wide", "csv")
async def history(
    session: "Session", job: str | None, limit: int, output: str | None, **filters: str | None
) -> None:
    """List the attempts of jobs, the latest first, also of deleted jobs.

    JOB is a name, KIND/NAME, or the start of a name and a *.
    """
    from fleetqueue.cli.fleet import history

    await history.search(session, job, filters, limit, output)


@click.command()
@options.connected
@options.all_namespaces
@_shared("Default: 7d.")
@click.option(
    "--by",
    metavar="FIELDS",
    default="team",
    help="Any of team (the default), user, queue, clusterQueue, cluster, flavor and resource.",
)
@click.option("--step", metavar="DURATION", help="A row for each period, such as 1h or 1d.")
@options.output("csv")
async def usage(session: "Session", output: str | None, **asked: str | None) -> None:
    """Add up GPU-hours, and those lost to preemption.

    Without -n it counts every namespace or, if you may not see that, the context's.

    \b
      fleetqueue usage --since 7d --by team,user,flavor
    """
    from fleetqueue.cli.fleet import usage

    await usage.usage(session, asked, output)


COMMANDS = (history, usage)
