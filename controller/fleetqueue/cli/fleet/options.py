"""kubectl's flags, and running a command with the connection that they describe."""

import functools
from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_CONNECTION_FLAGS = ("--kubeconfig", "--context", "--namespace", "-n")


class Group(click.Group):
    """As with kubectl, the connection's flags may also come before the command."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        start = 0
        while start < len(args) and args[start].partition("=")[0] in _CONNECTION_FLAGS:
            start += 1 if "=" in args[start] else 2
        return super().parse_args(
            ctx, [*args[start : start + 1], *args[:start], *args[start + 1 :]]
        )


def connected(command: Callable[..., Any]) -> Callable[..., Any]:
    """Turn a coroutine function that takes a Session into a command with kubectl's flags."""

    @click.option("-n", "--namespace", metavar="NAME", help="Default: the context's.")
    @click.option("--context", metavar="NAME", help="The manager's context in the kubeconfig.")
    @click.option("--kubeconfig", type=click.Path(), metavar="FILE", help="Default: $KUBECONFIG.")
    @functools.wraps(command)
    def run(**flags: Any) -> None:
        from fleetqueue.cli.fleet import session

        target = session.Target.take_from(flags)
        session.run(target, lambda opened: command(opened, **flags))

    return run


def output(*formats: str) -> Decorator:
    return click.option(
        "-o", "--output", type=click.Choice(["json", "yaml", *formats]), help="The format."
    )


def complete_job(ctx: click.Context, _: click.Parameter, start: str) -> list[str]:
    from fleetqueue.cli.fleet import completion

    return completion.job_names(ctx.params, start)


all_namespaces = click.option("-A", "--all-namespaces", is_flag=True, help="In every namespace.")
selector = click.option(
    "-l", "--selector", metavar="LABELS", default="", help="Only jobs with these labels."
)
job = click.argument("job", shell_complete=complete_job)
jobs = click.argument("names", metavar="[JOB]...", nargs=-1, shell_complete=complete_job)
