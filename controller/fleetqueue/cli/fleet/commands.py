"""The commands' flags and help."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from fleetqueue.cli.fleet import options

if TYPE_CHECKING:
    from fleetqueue.cli.fleet.session import Session


@click.command()
@options.connected
@options.all_namespaces
@options.output("wide")
async def status(session: "Session", output: str | None) -> None:
    """Show the workers, their GPUs, the queues and a count of the jobs."""
    from fleetqueue.cli.fleet.status import status

    await status(session, output)


@click.command()
@options.connected
@click.argument("worker", required=False)
@options.output()
async def nodes(session: "Session", worker: str | None, output: str | None) -> None:
    """Show the GPUs of each node, and why the free ones are idle."""
    from fleetqueue.cli.fleet import gpus

    await gpus.nodes(session, worker, output)


@click.command()
@options.connected
@options.all_namespaces
@options.selector
@options.output("wide")
@click.option("-w", "--watch", is_flag=True, help="Go on, and print each change.")
async def jobs(session: "Session", selector: str, output: str | None, watch: bool) -> None:
    """List jobs: where each runs, or why it waits."""
    from fleetqueue.cli.fleet import listing

    await listing.jobs(session, selector, output, watch=watch)


@click.command()
@options.connected
@options.job
@options.output()
async def why(session: "Session", job: str, output: str | None) -> None:
    """Explain where a job is, or what it waits for."""
    from fleetqueue.cli.fleet import past_jobs
    from fleetqueue.cli.fleet.why import why

    if attempts := await past_jobs.unless_present(session, job, why(session, job, output)):
        past_jobs.why(attempts, output)


@click.command()
@options.connected
@click.argument("job", required=False, shell_complete=options.complete_job)
@options.selector
@click.option("-f", "--follow", is_flag=True, help="Wait for the start, and stream to the end.")
@click.option("--pod", metavar="NAME", help="Default: the one that failed, or the leading one.")
@click.option("--rank", type=click.IntRange(0), metavar="N", help="The pod of this rank.")
@click.option("--all-pods", is_flag=True, help="Every pod, with its name before each line.")
@click.option("--attempt", type=click.IntRange(1), metavar="N", help="Default: the latest.")
@click.option("-c", "--container", metavar="NAME", help="Default: the pod's default container.")
@click.option("--tail", type=click.IntRange(-1), metavar="LINES", help="Only the last lines.")
async def logs(
    session: "Session", job: str | None, selector: str, follow: bool, all_pods: bool, **given: Any
) -> None:
    """Print a job's log, from whichever worker runs it or has run it."""
    from fleetqueue.cli.fleet import logs, many_logs, past_jobs

    if bool(job) == bool(selector):
        raise click.UsageError("give either a JOB or -l")
    if all_pods + (given["pod"] is not None) + (given["rank"] is not None) > 1:
        raise click.UsageError("give only one of --pod, --rank and --all-pods")
    given["tailLines"] = given.pop("tail")
    chosen = {name: str(value) for name, value in given.items() if value not in (None, -1)}

    async def present() -> None:
        if job and not all_pods:
            return await (logs.follow if follow else logs.show)(session, job, chosen)
        found = await logs.selected(session, job, selector)
        return await many_logs.show(session, found, chosen, all_pods=all_pods, follow=follow)

    if not job:
        await past_jobs.logs_by_label(session, selector, present(), chosen, all_pods=all_pods)
    elif attempts := await past_jobs.unless_present(session, job, present()):
        await past_jobs.logs(session, attempts, chosen, all_pods=all_pods)


@click.command()
@options.connected
@options.jobs
@options.all_namespaces
@options.selector
async def hold(session: "Session", names: Sequence[str], selector: str) -> None:
    """Take jobs out of their queue, stopping any that run."""
    from fleetqueue.cli.fleet import steering

    await steering.set_active(session, names, selector, active=False)


@click.command()
@options.connected
@options.jobs
@options.all_namespaces
@options.selector
async def release(session: "Session", names: Sequence[str], selector: str) -> None:
    """Put held jobs back in their queue."""
    from fleetqueue.cli.fleet import steering

    await steering.set_active(session, names, selector, active=True)


@click.command()
@options.connected
@options.jobs
@options.all_namespaces
@options.selector
async def cancel(session: "Session", names: Sequence[str], selector: str) -> None:
    """Stop unfinished jobs and delete them."""
    from fleetqueue.cli.fleet import steering

    await steering.cancel(session, names, selector)


@click.command()
@options.connected
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8484,
    metavar="PORT",
    help="Default: 8484; 0 takes a free one.",
)
async def dashboard(session: "Session", port: int) -> None:
    """Serve a live, read-only page of the fleet on this machine.

    Without -n it shows every namespace or, if you may not see that, the context's.
    """
    from fleetqueue.api.view import RUN
    from fleetqueue.cli.fleet import printing
    from fleetqueue.dashboard import cache, server
    from fleetqueue.kube.client import ApiError

    namespace = session.target.namespace or ""
    try:
        await session.client.request("GET", RUN.collection(namespace), {"limit": "1"})
    except ApiError as error:
        if namespace or error.code != 403:
            raise session.absence(RUN, error) or error from None
        namespace = session.namespace
    if namespace and (missing := await session.missing_namespace()):
        printing.note(missing)
    try:
        await server.serve(
            cache.FleetCache(session.client, session.context, namespace),
            port,
            lambda url: click.echo(f"The dashboard is at {url} (Ctrl-C stops it)"),
        )
    except server.PortTaken as error:
        raise click.ClickException(f"--port: {error}; choose another, or 0") from None


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script for shell completion.

    \b
      source <(fleetqueue completion bash)
    """
    from click.shell_completion import shell_complete

    shell_complete(
        ctx.find_root().command, {}, "fleetqueue", "_FLEETQUEUE_COMPLETE", f"{shell}_source"
    )


COMMANDS = (status, nodes, jobs, why, logs, hold, release, cancel, dashboard, completion)
