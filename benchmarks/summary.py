"""Prints the ratios of one or more `peers.py --json` files as Markdown, with a table for each device."""

import json
import re
import sys
from pathlib import Path
from typing import Any

from workloads import WORKLOADS

Run = Line = dict[str, Any]


def lines_by_device(runs: list[Run]) -> dict[str, list[Line]]:
    """Puts the lines in the order of the workloads. Of two for one work and peer, the later run's counts."""
    latest: dict[str, dict[tuple[str, str], Line]] = {}
    for run in runs:
        for line in run["ratios"]:
            latest.setdefault(run["device"], {})[line["work"], line["peer"]] = line
    names = [workload.name for workload in WORKLOADS]

    def place(line: Line) -> int:
        return names.index(line["work"]) if line["work"] in names else len(names)

    return {device: sorted(lines.values(), key=place) for device, lines in latest.items()}


def table(lines: list[Line]) -> str:
    rows = ["| work | peer | speed-up | by events | on the worst shape | which is |", "|---" * 6 + "|"]
    previous = None
    for line in lines:
        title = "" if line["title"] == previous else line["title"]
        worst = re.sub(r" (bias|direction|scale|scale_mode|out_type)=\S+", "", line["worst"])
        figures = " | ".join(f"{line[key]:.2f}" for key in ("ratio", "by_events", "least"))
        rows.append(f"| {title} | {line['peer']} | {figures} | {worst} |")
        previous = line["title"]
    return "\n".join(rows)


def read_runs(names: list[str]) -> list[Run]:
    return [json.loads(Path(name).read_text()) for name in names]


if __name__ == "__main__":
    for device, lines in lines_by_device(read_runs(sys.argv[1:])).items():
        print(f"## {device}\n\n{table(lines)}\n")
