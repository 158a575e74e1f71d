"""Shows the demo: a live table in a terminal, plain lines in a pipe."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from fleetqueue.sandbox.demo.scene import Fate, Run, Scene
from fleetqueue.sandbox.layout import GPUS

_LOOKS = {
    Fate.NOT_SENT: (" ", ""),
    Fate.OFFERED: ("○", "yellow"),
    Fate.WITHDRAWN: ("·", "dim"),
    Fate.STARTING: ("◐", "cyan"),
    Fate.RUNNING: ("●", "bold cyan"),
    Fate.DONE: ("✓", "green"),
    Fate.PREEMPTED: ("↓", "magenta"),
    Fate.STALE: ("▲", "bold red"),
    Fate.STALE_REMOVED: ("✗", "magenta"),
}
_LINK_STYLES = {"connected": "green", "cut off": "bold white on red", "connecting": "yellow"}


class View(Protocol):
    def step(self, text: str) -> None:
        """Show a stage of the sandbox's start."""

    def show(self, scene: Scene) -> None: ...

    def check(self, text: str) -> None: ...

    def verdict(self, held: bool) -> None:
        """Show whether the latest check passed."""

    def note(self, text: str) -> None:
        """Show evidence for the latest check."""


@contextmanager
def open_view(console: Console) -> Iterator[View]:
    if not console.is_terminal or console.is_dumb_terminal:
        yield Lines(console)
        return
    with Live(console=console, refresh_per_second=8) as live:
        yield Screen(live)


class Lines:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._start = time.monotonic()
        self._shown: dict[str, str] = {}
        self._check = ""

    def step(self, text: str) -> None:
        self._console.out(f"{time.monotonic() - self._start:5.1f}s  {text}", highlight=False)

    def show(self, scene: Scene) -> None:
        facts = {worker: scene.link(worker) for worker in scene.workers}
        for run in scene.runs:
            facts[f"{run.name:14} manager"] = run.state
            facts |= {f"{run.name:14} {w}": run.fate(w).value for w in scene.workers}
        for subject, fact in facts.items():
            if fact and self._shown.get(subject) != fact:
                self.step(f"  {subject:24} {fact}")
        self._shown = facts

    def check(self, text: str) -> None:
        self._check = text

    def verdict(self, held: bool) -> None:
        self.step(f"{'ok' if held else 'FAILED'}: {self._check}")

    def note(self, text: str) -> None:
        self.step(f"    {text}")


class Screen:
    def __init__(self, live: Live) -> None:
        self._live = live
        self._table: RenderableType = ""
        self._verdicts: list[Text] = []
        self._check = ""
        self._spinner = Spinner("dots", style="cyan")

    def step(self, text: str) -> None:
        self._spinner.update(text=Text(text))
        self._live.update(self._spinner)

    def show(self, scene: Scene) -> None:
        self._table = _table(scene)
        self._draw()

    def check(self, text: str) -> None:
        self._check = text
        self._spinner.update(text=Text(text, "bold"))
        self._draw()

    def verdict(self, held: bool) -> None:
        mark = ("✓ ", "green") if held else ("✗ ", "bold red")
        self._verdicts.append(Text.assemble(mark, self._check))
        self._check = ""
        self._draw()

    def note(self, text: str) -> None:
        self._verdicts.append(Text(f"  {text}", "dim"))
        self._draw()

    def _draw(self) -> None:
        pending = [self._spinner] if self._check else []
        self._live.update(Group(self._table, "", *self._verdicts, *pending))


def _table(scene: Scene) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), border_style="dim")
    complete = sum(run.complete for run in scene.runs)
    table.add_column("job", width=13, no_wrap=True)
    table.add_column("GPUs", width=4, justify="right", style="dim")
    progress = (f"{complete} of {len(scene.runs)} complete", "not bold dim")
    table.add_column(Text.assemble("manager\n", progress), width=17, no_wrap=True)
    for worker in scene.workers:
        table.add_column(_heading(scene, worker), width=18, no_wrap=True)
    for run in scene.runs:
        cells = [_cell(run, worker) for worker in scene.workers]
        table.add_row(run.name, str(run.pods * run.gpus_per_pod), _on_manager(run), *cells)
    return table


def _heading(scene: Scene, worker: str) -> Text:
    link, used = scene.link(worker), scene.gpus_in_use(worker)
    return Text.assemble(
        f"{worker} ",
        (link, f"not bold {_LINK_STYLES[link]}"),
        ("\n" + "■" * used, "cyan"),
        ("□" * (GPUS - used) + f" {used}/{GPUS} GPUs", "not bold dim"),
    )


def _on_manager(run: Run) -> Text:
    if run.complete:
        return Text(run.state, "green")
    if run.past_winners:
        return Text(run.state, "bold magenta")
    return Text(run.state, "" if run.winner else "yellow" if run.has_quota else "dim")


def _cell(run: Run, worker: str) -> Text:
    fate = run.fate(worker)
    mark, style = _LOOKS[fate]
    return Text(f"{mark} {fate.value}", style)
