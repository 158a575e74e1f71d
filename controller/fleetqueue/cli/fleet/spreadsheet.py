"""CSV in which users' text stays text."""

import csv
import io
from collections.abc import Iterable, Sequence

import click

from fleetqueue.visibility.columns import printable

# Excel also takes their full-width forms.
_STARTS_A_FORMULA = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def print_rows(rows: Iterable[Sequence[str | float]]) -> None:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows(
        [_inert(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    click.echo(text.getvalue(), nl=False)


def _inert(text: str) -> str:
    # Where the separator is a semicolon, a spreadsheet starts a cell after one, quoted or not.
    parts = printable(text).split(";")
    return ";".join(f"'{p}" if p.lstrip(' "').startswith(_STARTS_A_FORMULA) else p for p in parts)
