"""Output: aligned columns, with colour and shortening only on a terminal."""

import os
import shutil
import sys
from collections.abc import Iterable, Sequence

import click
import orjson
import yaml

from fleetqueue.api.objects import Json
from fleetqueue.visibility.columns import printable

GAP = "   "
SHORTEST_LAST_COLUMN = 30
_COLOURS = {
    **dict.fromkeys(("Running", "Ready"), "green"),
    **dict.fromkeys(("Pending", "Held", "Draining", "DrainComplete", "Waiting"), "yellow"),
    **dict.fromkeys(("Placing", "Starting", "Stopping"), "cyan"),
    **dict.fromkeys(("Failed", "Unreachable", "Inactive", "never"), "red"),
}


class Table:
    """Columns only widen, so that the rows of a watch stay under their headings."""

    def __init__(self, headings: Iterable[str], *, shorten: bool = True) -> None:
        self._unprinted = [[heading.upper() for heading in headings]]
        self._widths = [0] * len(self._unprinted[0])
        self._shorten = shorten and sys.stdout.isatty()

    def print(self, rows: Iterable[Sequence[str]]) -> None:
        lines = [*self._unprinted, *([printable(cell) for cell in row] for row in rows)]
        self._unprinted = []
        for line in lines:
            self._widths = [max(w, len(cell)) for w, cell in zip(self._widths, line, strict=True)]
        click.echo("\n".join(map(self._format, lines)))

    def _format(self, cells: list[str]) -> str:
        # A dash keeps the number of fields the same for awk and cut.
        *first, last = [*(cell or "-" for cell in cells[:-1]), cells[-1]]
        padded = [
            coloured(c) + " " * (w - len(c)) for c, w in zip(first, self._widths, strict=False)
        ]
        if self._shorten:
            used = sum(self._widths[:-1]) + len(GAP) * len(first)
            room = max(shutil.get_terminal_size().columns - used, SHORTEST_LAST_COLUMN)
            last = last if len(last) <= room else f"{last[: room - 1]}…"
        return GAP.join([*padded, last]).rstrip()


def coloured(word: str) -> str:
    """Colour the text. click leaves the colour out in a pipe."""
    colour = None if os.environ.get("NO_COLOR") else _COLOURS.get(word)
    return click.style(word, fg=colour) if colour else word


def note(text: str) -> None:
    click.echo(printable(text), err=True)


def document(obj: Json, output: str) -> None:
    if output == "yaml":
        click.echo(yaml.safe_dump(obj, sort_keys=False), nl=False)
    else:
        # orjson leaves the controls above ASCII as they are, and some terminals obey them.
        text = orjson.dumps(obj, option=orjson.OPT_INDENT_2).decode()
        click.echo(text.translate({code: f"\\u{code:04x}" for code in range(0x7F, 0xA0)}))


def as_list(items: list[Json]) -> Json:
    return {"apiVersion": "v1", "kind": "List", "items": items}
