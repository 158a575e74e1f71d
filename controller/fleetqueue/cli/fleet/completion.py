"""Shell completion, for `fleetqueue` and for `kubectl fleet`."""

import sys
from typing import Any

import click
from click.shell_completion import ShellComplete

NO_FILES = 4  # a directive of kubectl's completion protocol


def job_names(flags: dict[str, Any], start: str) -> list[str]:
    from fleetqueue.api.view import RUN
    from fleetqueue.cli.fleet import session
    from fleetqueue.visibility import runs

    try:
        found = session.run(
            session.Target.take_from(dict(flags)), lambda s: s.items(RUN, s.namespace)
        )
    except click.ClickException:
        return []
    # An owner reference can hold any text, and what is completed goes into a shell's command line.
    names = filter(session.is_name, map(runs.job_name, found))
    return sorted({name for name in names if name.startswith(start)})


def for_kubectl() -> None:
    """The program `kubectl_complete-fleet`, which gets the words after `kubectl fleet`."""
    from fleetqueue.cli import main

    *words, start = sys.argv[1:] or [""]
    offers = ShellComplete(main, {}, "fleetqueue", "").get_completions(words, start)
    for offer in offers:
        if offer.type == "plain":
            click.echo(offer.value)
    click.echo(f":{0 if any(offer.type == 'file' for offer in offers) else NO_FILES}")
