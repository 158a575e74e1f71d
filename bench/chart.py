"""Draws results as an SVG: a panel of bars for each measure, on a scale of its own."""

from collections.abc import Iterator, Mapping
from html import escape

COLOURS = {"fleetqueue": "#1f6feb", "Kueue": "#d29922", "No operator": "#8b949e"}
COLUMNS, PANEL_WIDTH, PANEL_HEIGHT = 2, 440, 104
LABEL_WIDTH, LONGEST_BAR, BAR_HEIGHT, MARGIN = 88, 270, 16, 16


def draw(panels: Mapping[str, Mapping[str, float]]) -> str:
    """`panels` holds each contender's value, by the title of the measure."""
    width, height = COLUMNS * PANEL_WIDTH, -(-len(panels) // COLUMNS) * PANEL_HEIGHT + MARGIN
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}"'
        ' font-family="system-ui, sans-serif" font-size="13" fill="#1f2328" role="img">',
        "<title>fleetqueue beside Kueue</title>",
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
    ]
    for number, (title, values) in enumerate(panels.items()):
        row, column = divmod(number, COLUMNS)
        place = f"{column * PANEL_WIDTH + MARGIN} {row * PANEL_HEIGHT + MARGIN}"
        lines += [f'<g transform="translate({place})">', *_panel(title, values), "</g>"]
    return "\n".join([*lines, "</svg>", ""])


def _panel(title: str, values: Mapping[str, float]) -> Iterator[str]:
    yield f'<text y="12" font-weight="600">{escape(title)}</text>'
    for number, (name, value) in enumerate(values.items()):
        top = 22 + number * (BAR_HEIGHT + 5)
        length = max(LONGEST_BAR * value / (max(values.values()) or 1), 1)
        yield f'<text y="{top + 13}">{escape(name)}</text>'
        yield (
            f'<rect x="{LABEL_WIDTH}" y="{top}" width="{length:.1f}" height="{BAR_HEIGHT}"'
            f' fill="{COLOURS[name]}"/>'
        )
        yield f'<text x="{LABEL_WIDTH + length + 6:.1f}" y="{top + 13}">{figure(value)}</text>'


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 1 else f"{value:.2f}"
