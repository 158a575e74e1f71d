"""Runs the benchmarks. Tables go to stdout as Markdown, progress to stderr."""

import argparse
import os
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import uvloop

from bench import chart, compare, history_burst, large_worker, nodes, racks, scale, workers
from bench.arena import arena
from bench.chart import figure
from bench.compare import FLOOR, OURS, RIVAL

Samples = dict[str, dict[str, list[float]]]
"""By measure and column, a value for each round."""


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument(
        "suite", choices=("compare", "burst", "backlog", "workers", "nodes", "racks", "history")
    )
    parser.add_argument("--rounds", type=int, default=3, help="figures are medians of this many")
    parser.add_argument("--chart", type=Path, default=Path("bench.svg"), help="for compare")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.suite == "compare":
        _draw(_compare(options.rounds, _rival(parser), only_bursts=False), options.chart)
    elif options.suite == "burst":
        _compare(options.rounds, _rival(parser), only_bursts=True)
    elif options.suite == "racks":
        samples = _collect(racks.play(options.rounds, _rival(parser)))
        _print_table(samples, [OURS, RIVAL], [(OURS, RIVAL)])
    elif options.suite == "history":
        plain, *kept = columns = history_burst.COLUMNS
        samples = _collect(history_burst.play(options.rounds))
        _print_table(samples, columns, [(each, plain) for each in kept])
    else:
        _scale(options.suite, options.rounds)


def _rival(parser: argparse.ArgumentParser) -> tuple[Path, Path] | None:
    binary, manifests = (os.environ.get(name) for name in ("KUEUE_BINARY", "KUEUE_MANIFESTS"))
    if not (binary or manifests):
        print("Set KUEUE_BINARY and KUEUE_MANIFESTS to measure Kueue too.", file=sys.stderr)
        return None
    if not (binary and Path(binary).is_file() and os.access(binary, os.X_OK)):
        parser.error(f"KUEUE_BINARY is {binary!r}; set it to the path of Kueue's controller")
    if not (manifests and Path(manifests, "components/crd").is_dir()):
        parser.error(f"KUEUE_MANIFESTS is {manifests!r}; set it to config/ in Kueue's source")
    return Path(binary).resolve(), Path(manifests)


def _compare(rounds: int, rival: tuple[Path, Path] | None, *, only_bursts: bool) -> Samples:
    samples = _collect(compare.play(rounds, rival, only_bursts=only_bursts))
    columns = [OURS, *([RIVAL] if rival else []), FLOOR]
    _print_table(samples, columns, [(OURS, other) for other in columns[1:]])
    return samples


def _draw(samples: Samples, picture: Path) -> None:
    columns = OURS, RIVAL, FLOOR
    medians = {
        measure: {name: statistics.median(values[name]) for name in columns if name in values}
        for measure, values in samples.items()
        if "CPU" not in measure and "Reads" not in measure
    }
    picture.write_text(chart.draw(medians))
    print(f"The chart is {picture}.", file=sys.stderr)


def _scale(suite: str, rounds: int) -> None:
    measure, sizes, unit = {
        "backlog": (scale.waiting_jobs, [500, 5000, 50_000], "waiting"),
        "workers": (workers.measure, workers.SIZES, "workers"),
        "nodes": (large_worker.measure, list(nodes.SIZES), "nodes"),
    }[suite]

    def play_round() -> Iterable[tuple[str, str, float]]:
        with arena(workers.API_SERVERS if suite == "workers" else 2) as servers:
            for size, figures in uvloop.run(measure(servers, sizes)).items():
                yield from ((name, f"{size:,} {unit}", value) for name, value in figures.items())

    *_, small, large = columns = [f"{size:,} {unit}" for size in sizes]
    samples = _collect(sample for _ in range(rounds) for sample in play_round())
    _print_table(samples, columns, [(large, small)])


def _collect(samples: Iterable[tuple[str, str, float]]) -> Samples:
    collected: Samples = defaultdict(lambda: defaultdict(list))
    for measure, column, value in samples:
        print(f"{column}: {measure}: {figure(value)}", file=sys.stderr)
        collected[measure][column].append(value)
    return dict(sorted(collected.items()))


def _print_table(samples: Samples, columns: Sequence[str], ratios: list[tuple[str, str]]) -> None:
    """Medians, with the range of the rounds. A ratio is taken within each round."""

    def cell(values: Sequence[float]) -> str:
        if not values:
            return ""
        low, median, high = map(figure, (min(values), statistics.median(values), max(values)))
        return median if low == high else f"{median} ({low}–{high})"  # noqa: RUF001

    def ratio(values: Mapping[str, list[float]], top: str, bottom: str) -> str:
        pairs = zip(values.get(top, ()), values.get(bottom, ()), strict=False)
        quotients = [a / b for a, b in pairs if b]
        return figure(statistics.median(quotients)) if quotients else ""

    header = ["Measure", *columns, *(f"{top} / {bottom}" for top, bottom in ratios)]
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for measure, values in samples.items():
        cells = [cell(values.get(column, ())) for column in columns]
        print(f"| {' | '.join([measure, *cells, *(ratio(values, *pair) for pair in ratios)])} |")


if __name__ == "__main__":
    main()
