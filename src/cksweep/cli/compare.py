"""`cksweep compare`."""

import json
from argparse import Namespace
from collections import Counter
from pathlib import Path

from cksweep.catalog.description import InputSpec
from cksweep.cli.arguments import Commands
from cksweep.errors import located
from cksweep.experiments.plan import Treatment
from cksweep.report import cells
from cksweep.report.output.terminal import show
from cksweep.report.tables import Table
from cksweep.reproduce.comparison import STEADY_EFFECT, UNSTEADY_EFFECT, Judgement, Row, compare_folders
from cksweep.store.folders import read_folder
from cksweep.support.groups import grouped
from cksweep.support.stats import EQUAL, Summary

WORDS = {"same": "the same", "failing": "newly failing"}


def add_commands(commands: Commands) -> None:
    add = commands.add(compare, "json", "device").add_argument
    add("old", type=Path, metavar="OLD", help="a results folder")
    add("new", type=Path, metavar="NEW", help="another")
    add(
        "--min-effect",
        metavar="PERCENT",
        help=f"the least change that counts (default {STEADY_EFFECT * 100:g}; "
        f"{UNSTEADY_EFFECT * 100:g} on CPUs and phones)",
    )


def compare(args: Namespace) -> int:
    """Say what is faster, slower or newly failing in NEW, and what changed. Exits 1 on a regression."""
    min_effect = None
    if args.min_effect is not None:
        with located(f"--min-effect {args.min_effect}"):
            percent = InputSpec(type="float", min=0, max=10_000).parse(args.min_effect.strip().rstrip("%"))
        min_effect = float(percent) / 100
    rows = compare_folders(read_folder(args.old), read_folder(args.new), args.device, min_effect)
    regressions = sum(row.is_regression for row in rows)
    if args.json:
        print(json.dumps({"regressions": regressions, "results": [r.model_dump() for r in rows]}, indent=1))
    else:
        show(_verdicts(rows), _changes(rows))
        counts = Counter(row.verdict for row in rows)
        print(", ".join(f"{count} {WORDS.get(verdict, verdict)}" for verdict, count in counts.items()))
    return int(regressions > 0)


def in_words(judgement: Judgement) -> str:
    """Words a judgement for a reader: "1.52x slower", or else the verdict with its reason."""
    verdict, ratio = judgement.verdict, judgement.ratio
    if ratio and verdict in ("slower", "faster"):
        return cells.relation(1 / ratio)
    if verdict == "same":
        return "the same"
    reason = " ".join(judgement.reason.split())[:200]
    return f"{WORDS.get(verdict, verdict)} ({reason})"


def _title(row: Row) -> str:
    parts = [row.program, row.problem, "" if row.dtype == "float32" else row.dtype]
    notes = [Treatment(factors=row.factors).cell, "unchecked" if row.unchecked else ""]
    return " ".join(filter(None, [*parts, *(f"({note})" for note in notes if note)]))


def _devices(row: Row) -> str:
    """Returns "OLD -> NEW" if the row pairs two devices, and otherwise its one device."""
    ids = filter(None, [row.old_device, row.new_device])
    return " -> ".join(dict.fromkeys(ids))


def _change(row: Row) -> str:
    if not (row.ratio and row.ratio_low and row.ratio_high):
        return ""
    speed = EQUAL.over(Summary(row.ratio, row.ratio_low, row.ratio_high))
    return f"{cells.relation(speed.median)} ({cells.span(speed)})"


def _verdicts(rows: list[Row]) -> Table:
    lines = [
        [
            _devices(row),
            _title(row),
            *(cells.duration(time) if time else "" for time in (row.old_median_s, row.new_median_s)),
            _change(row),
            row.verdict if row.verdict in ("slower", "faster") else in_words(row),
            ", ".join(dict.fromkeys(change.cause for change in row.changes)),
        ]
        for row in sorted(rows, key=lambda row: not row.is_regression)
    ]
    header = ["device", "problem", "old", "new", "new is (99% interval)", "verdict", "changed"]
    effects = " or ".join(sorted({f"{row.min_effect:.0%}" for row in rows if row.min_effect is not None}))
    note = ""
    if effects:
        note = f"A change counts if it is surely over {effects}; --min-effect sets another bar."
    return Table("Old against new", header, lines, note, {2, 3})


def _changes(rows: list[Row]) -> Table:
    changes = [(row, change) for row in rows for change in row.changes]
    lines = []
    for (device, change), group in grouped(changes, lambda pair: (_devices(pair[0]), pair[1])).items():
        problems = _title(group[0][0]) if len(group) == 1 else f"{len(group)} problems"
        lines.append([device, problems, change.cause, change.detail])
    return Table("What changed", ["device", "for", "what", "how"], lines)
