"""Draws comparisons as SVG: a panel for each, and a bar for each size."""

from html import escape

from comparison import Comparison, size_name, time_name

COLUMNS = 2
PANEL_WIDTH, PANEL_HEIGHT = 460, 270
LEFT, RIGHT = 74, 14  # margins of the bars within a panel
BARS_TOP, BARS_BOTTOM = 72, 200
LINE_HEIGHT = 17
INK, FAINT, AHEAD, BEHIND = "#1f2328", "#59636e", "#1f6feb", "#d1743a"


def text(x: float, y: float, words: str, anchor: str = "middle", style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"{style}>{escape(words)}</text>'


def panel(comparison: Comparison) -> list[str]:
    speedups = comparison.speedups()
    unit_height = (BARS_BOTTOM - BARS_TOP) / max(1, *speedups)
    slot = (PANEL_WIDTH - LEFT - RIGHT) / len(speedups)
    faint = f' fill="{FAINT}"'
    shapes = [
        text(14, 24, comparison.title(), "start", ' font-size="14" font-weight="600"'),
        text(14, 42, comparison.summary(), "start", faint),
    ]
    for index, speedup in enumerate(speedups):
        middle, height = LEFT + slot * (index + 0.5), speedup * unit_height
        shapes.append(
            f'<rect x="{middle - slot * 0.3:.1f}" y="{BARS_BOTTOM - height:.1f}" '
            f'width="{slot * 0.6:.1f}" height="{height:.1f}" '
            f'fill="{AHEAD if speedup >= 1 else BEHIND}"/>'
        )
        label_y = BARS_BOTTOM - max(height, unit_height) - 5
        shapes.append(text(middle, label_y, f"{speedup:.{2 if speedup < 10 else 0}f}x"))

    level = BARS_BOTTOM - unit_height
    shapes.append(
        f'<path d="M{LEFT} {level:.1f}H{PANEL_WIDTH - RIGHT}" stroke="{INK}" stroke-dasharray="4"/>'
    )
    shapes.append(text(LEFT - 6, level + 4, "peer", "end", faint))

    rows = {
        "": [size_name(size) for size in comparison.sizes],
        "MCCL, µs": [time_name(time) for time in comparison.microseconds["MCCL"]],
        "peer, µs": [time_name(time) for time in comparison.best_peer()],
    }
    for line, (name, cells) in enumerate(rows.items(), start=1):
        y, style = BARS_BOTTOM + line * LINE_HEIGHT, faint if name else ""
        shapes.append(text(LEFT - 6, y, name, "end", style))
        shapes += [text(LEFT + slot * (i + 0.5), y, c, style=style) for i, c in enumerate(cells)]
    return shapes


def draw(comparisons: list[Comparison]) -> str:
    width = PANEL_WIDTH * min(len(comparisons), COLUMNS)
    height = PANEL_HEIGHT * -(-len(comparisons) // COLUMNS) + 2 * LINE_HEIGHT
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        f'font-family="Helvetica, Arial, sans-serif" font-size="12" fill="{INK}">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
    ]
    for index, comparison in enumerate(comparisons):
        row, column = divmod(index, COLUMNS)
        lines.append(f'<g transform="translate({column * PANEL_WIDTH} {row * PANEL_HEIGHT})">')
        lines += [*panel(comparison), "</g>"]
    machines = "; ".join(dict.fromkeys(comparison.machine for comparison in comparisons))
    notes = ["Higher is better. Float32; headings give geometric means.", machines]
    for line, note in enumerate(notes):
        y = height - (2 - line) * LINE_HEIGHT + 6
        lines.append(text(14, y, note, "start", f' fill="{FAINT}"'))
    return "\n".join([*lines, "</svg>", ""])
