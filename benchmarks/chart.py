"""Draws the ratios of one or more `peers.py --json` files as an SVG bar chart, on standard output."""

import json
import sys
from html import escape
from pathlib import Path

LEFT, UNIT, STEP, LONGEST = 260, 140, 22, 3.0  # pixels, pixels for 1x, pixels for a row, the longest bar


def chart(runs: list[dict]) -> str:
    marks, y = [], 10
    for run in runs:
        y += STEP
        marks.append(f'<text x="10" y="{y}" font-weight="bold">{escape(run["device"])}</text>')
        top = y + 6
        for line in run["ratios"]:
            y += STEP
            width, target = (UNIT * min(line[key], LONGEST) for key in ("ratio", "target"))
            colour = "#3b7dd8" if line["ratio"] >= line["target"] else "#d9822b"
            label = escape(f"{line['work']} / {line['peer']}")
            marks += [
                f'<text x="{LEFT - 8}" y="{y}" text-anchor="end">{label}</text>',
                f'<rect x="{LEFT}" y="{y - 12}" width="{width:.0f}" height="15" fill="{colour}"/>',
                f'<path d="M{LEFT + target:.0f} {y - 14}v19" stroke="#222" stroke-width="2"/>',
                f'<text x="{LEFT + max(width, target) + 8:.0f}" y="{y}">{line["ratio"]:.2f}x</text>',
            ]
        marks.append(f'<path d="M{LEFT + UNIT} {top}V{y + 8}" stroke="#888" stroke-dasharray="3"/>')
        y += 10
    legend = f"The peer's time over ours. Dashed: equal. Black: target. Bars end at {LONGEST:g}x."
    marks.append(f'<text x="10" y="{y + STEP}" fill="#555">{legend}</text>')
    size = f'width="{LEFT + UNIT * LONGEST + 70:.0f}" height="{y + STEP + 14}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *marks, "</svg>"])


if __name__ == "__main__":
    print(chart([json.loads(Path(name).read_text()) for name in sys.argv[1:]]))
