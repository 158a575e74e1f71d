"""A replay as an SVG picture: the GPUs in use and wanted over time, and the waits by size."""

import bisect
import itertools
from collections.abc import Iterator, Sequence

from fleetqueue.api.objects import Json
from fleetqueue.sandbox.replay.engine import Sample

LEFT, WIDTH, HEIGHT, GAP, BAR = 96, 720, 130, 62, 22
COLUMNS = 360
_STYLE = (
    "text{font:12px sans-serif;fill:#333}.title{font-weight:bold;font-size:13px}"
    ".end{text-anchor:end}line{stroke:#ccc}"
)


def draw(samples: Sequence[Sample], report: Json) -> str:
    """It has none of the trace's text."""
    times = [sample.time for sample in samples]
    span = max(times[-1] - times[0], 1)
    running = _means(times, [sample.running for sample in samples], span)
    waiting = _means(times, [sample.waiting + sample.not_running for sample in samples], span)
    top = 2 * (HEIGHT + GAP) + 36
    parts = [
        *_area("GPUs in use", running, report["gpus"], span, 36, "#2f6fb3"),
        *_area("GPUs that waiting jobs ask for", waiting, max(waiting), span, 36 + HEIGHT + GAP),
        *_bars(report["waits"], top),
    ]
    size = f'width="{LEFT + WIDTH + 24}" height="{top + BAR * len(report["waits"]) + 12}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img"><title>Replay</title>'
        f'<style>{_STYLE}</style><rect width="100%" height="100%" fill="#fff"/>\n'
        + "\n".join(parts)
        + "</svg>\n"
    )


def _means(times: Sequence[float], values: Sequence[int], span: float) -> list[float]:
    """Over each of COLUMNS equal parts of the time."""
    lengths = (later - time for time, later in itertools.pairwise(times))
    sums = [0, *itertools.accumulate(v * n for v, n in zip(values, lengths, strict=False))]

    def until(time: float) -> float:
        index = bisect.bisect_right(times, time) - 1
        return sums[index] + values[index] * (time - times[index])

    edges = [until(times[0] + span * column / COLUMNS) for column in range(COLUMNS + 1)]
    return [(b - a) * COLUMNS / span for a, b in itertools.pairwise(edges)]


def _area(
    title: str, values: Sequence[float], most: float, span: float, top: int, fill: str = "#d9822b"
) -> Iterator[str]:
    most, bottom, step = max(most, 1), top + HEIGHT, WIDTH / COLUMNS
    steps = "".join(f"V{bottom - HEIGHT * value / most:.1f}h{step:g}" for value in values)
    yield f'<text class="title" x="{LEFT}" y="{top - 12}">{title}</text>'
    yield f'<path d="M{LEFT} {bottom}{steps}V{bottom}Z" fill="{fill}"/>'
    for y, value in ((top, most), (bottom, 0)):
        yield f'<line x1="{LEFT}" x2="{LEFT + WIDTH}" y1="{y}" y2="{y}"/>'
        yield f'<text class="end" x="{LEFT - 8}" y="{y + 4}">{value:,.0f}</text>'
    unit, seconds = ("d", 86400) if span > 4 * 86400 else ("h", 3600)
    for quarter in range(1, 5):
        x, label = LEFT + WIDTH * quarter / 4, f"{span * quarter / 4 / seconds:.3g} {unit}"
        yield f'<text class="end" x="{x:g}" y="{bottom + 16}">{label}</text>'


def _bars(waits: Json, top: int) -> Iterator[str]:
    yield f'<text class="title" x="{LEFT}" y="{top - 12}">Mean wait, by the GPUs of a job</text>'
    longest = max((each["mean"] for each in waits.values()), default=0) or 1
    for row, (name, each) in enumerate(waits.items()):
        y, width = top + row * BAR, (WIDTH - 170) * each["mean"] / longest
        label = f"{each['mean']:,.2f} h ({each['jobs']:,} jobs)"
        yield f'<text class="end" x="{LEFT - 8}" y="{y + 12}">{name}</text>'
        yield f'<rect x="{LEFT}" y="{y}" width="{width:.1f}" height="{BAR - 6}" fill="#2f6fb3"/>'
        yield f'<text x="{LEFT + width + 6:.1f}" y="{y + 12}">{label}</text>'
