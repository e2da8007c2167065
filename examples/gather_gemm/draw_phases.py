#!/usr/bin/env python3
"""Draw gather_gemm's last overlapped run from its trace: draw_phases.py TRACE.json > phases.svg"""

import json
import sys
from pathlib import Path

Span = tuple[float, float]  # seconds

WIDTH, LEFT, RIGHT, ROW, GAP = 860, 130, 20, 20, 12
COMPUTE, TRANSFER = "#1f6feb", "#b4561b"


def read_last_run(path: Path) -> list[tuple[list[Span], list[Span]]]:
    """Each rank's multiplications and receives. The overlapped run is the last of each."""
    events = json.loads(path.read_text())["traceEvents"]
    processes = sorted({event["pid"] for event in events})
    ranks = []
    for process in processes:
        own = [event for event in events if event["pid"] == process]
        functions = [event for event in own if event["name"] == "function"]
        computing = [e for e in functions if e["tid"] == functions[-1]["tid"]][-len(processes) :]
        edges = [event["ts"] / 1e6 for event in own if event["name"] == "recv"]
        receives = list(zip(edges[::2], edges[1::2], strict=True))[1 - len(processes) :]
        ranks.append(([(e["ts"] / 1e6, (e["ts"] + e["dur"]) / 1e6) for e in computing], receives))
    return ranks


def draw(ranks: list[tuple[list[Span], list[Span]]]) -> str:
    start = min(phases[0][0] for phases, _ in ranks)
    seconds = max(phases[-1][1] for phases, _ in ranks) - start
    scale = (WIDTH - LEFT - RIGHT) / seconds
    shapes = []
    y = GAP
    for rank, (phases, receives) in enumerate(ranks):
        rows = ("receives", receives, 1, TRANSFER), ("multiplies", phases, 0, COMPUTE)
        for verb, spans, first_phase, colour in rows:
            shapes.append(f'<text x="8" y="{y + 14}">rank {rank} {verb}</text>')
            for phase, (begin, end) in enumerate(spans, first_phase):
                x, width = LEFT + (begin - start) * scale, max((end - begin) * scale - 1, 1)
                shapes.append(
                    f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{ROW - 2}" '
                    f'fill="{colour}"/><text x="{x + 4:.1f}" y="{y + 14}" fill="white">'
                    f"shard {(rank + phase) % len(ranks)}</text>"
                )
            y += ROW
        y += GAP
    for tick in range(6):
        time = seconds * tick / 5
        x = LEFT + time * scale
        shapes.append(f'<text x="{x:.0f}" y="{y + 6}" text-anchor="middle">{time:.2g} s</text>')
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y + ROW}" '
            f'width="{WIDTH}" font-family="Helvetica, Arial, sans-serif" font-size="12">',
            f'<rect width="{WIDTH}" height="{y + ROW}" fill="white"/>',
            *shapes,
            "</svg>",
        ]
    )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(draw(read_last_run(Path(sys.argv[1]))))
