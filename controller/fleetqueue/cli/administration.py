"""What an administrator's commands have in common: options, errors and output."""

import re
from collections.abc import Callable, Coroutine, Iterable
from typing import TypeVar

import click

T = TypeVar("T")
Command = Callable[..., None]


def checked_name(_: click.Context, __: click.Parameter, text: str) -> str:
    if len(text) > 63 or not re.fullmatch(r"[a-z0-9]+((-+|\.)[a-z0-9]+)*", text):
        raise click.BadParameter(f"{text!r} is not up to 63 lower-case letters, digits, - and .")
    return text


def seconds(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    from fleetqueue.api.times import parse_duration

    try:
        return None if text is None else parse_duration(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def on_cluster(cluster: str, operator: str, config: str) -> Callable[[Command], Command]:
    return together(
        click.option("--kubeconfig", metavar="FILE", help=f"{cluster}. Default: $KUBECONFIG."),
        click.option("--context", metavar="NAME", help="Its context. Default: the current one."),
        click.option(
            "--namespace",
            metavar="NAME",
            default="kueue-system",
            show_default=True,
            callback=checked_name,
            help=f"The namespace of {operator}.",
        ),
        click.option("--config", metavar="FILE", help=config),
    )


def carry_out(work: Coroutine[None, None, T]) -> T:
    import asyncio
    import logging

    from fleetqueue.admin import AdminError

    logging.getLogger("kubernetes_asyncio.config").setLevel(logging.ERROR)  # we say it ourselves
    try:
        return asyncio.run(work)
    except AdminError as error:
        raise click.ClickException(_printable(str(error))) from None


def echo_list(lines: Iterable[str]) -> None:
    for line in lines:
        echo(f"  - {line}")


def echo(line: str) -> None:
    click.echo(_printable(line))


def _printable(text: str) -> str:
    """Replace control characters, so that a cluster's message cannot steer the terminal."""
    return "".join(c if c.isprintable() else " " for c in text)
