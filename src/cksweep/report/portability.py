"""What travels: each winner on the other devices, and the single configurations that lose least."""

import itertools
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cksweep.report import cells
from cksweep.report.tables import Grid, Table
from cksweep.stats import EQUAL
from cksweep.store.models import Candidate, Guest, Record, Winner, config_text
from cksweep.store.records import families

TRANSFER_COLUMNS = """
    program problem dtype tuned_on run_on variant config arithmetic status median_s slowdown slowdown_low
    slowdown_high message
""".split()
HEADER = ["variant", "configuration", "worst slowdown", "mean slowdown"]


class Compromise(NamedTuple):
    worst: float
    mean: float  # geometric
    guest: Guest | Winner


def guest(grid: Grid, record: Record, candidate: Candidate) -> Guest | None:
    """How the candidate did on the record's device and problem, if it has been run there."""
    if record.best and record.best.name == candidate.name:
        return Guest(**record.best.model_dump(), status="ok", slowdown=EQUAL)
    return next((g for g in grid.visits.get(record.task.key, ()) if g.name == candidate.name), None)


def compromise(grid: Grid, records: Sequence[Record]) -> Compromise | None:
    """Of the configurations that passed for all of these records, the one whose worst slowdown is least."""
    first, found = records[0], []
    known: list[Guest | Winner] = [*filter(None, [first.best]), *grid.visits.get(first.task.key, ())]
    for candidate in known:
        ratios = [g.slowdown.median for r in records if (g := guest(grid, r, candidate)) and g.slowdown]
        if len(ratios) == len(records):
            found.append(Compromise(max(ratios), statistics.geometric_mean(ratios), candidate))
    return min(found, key=lambda each: each[:2], default=None)


def shared(grid: Grid) -> list[list[Record]]:
    """The winning records of each problem that has winners on several devices."""
    rows = ([record for record in row if record.best] for row in grid.rows)
    return [row for row in rows if len(row) > 1 and any(record.task.key in grid.visits for record in row)]


def transfer_rows(grid: Grid) -> Iterator[dict[str, object]]:
    for row in shared(grid):
        problem = row[0].task.problem
        for source, target in itertools.product(row, repeat=2):
            if source.best and (visit := guest(grid, target, source.best)):
                yield {
                    **problem.model_dump(include={"program", "dtype"}),
                    **visit.model_dump(),
                    **dict(
                        zip(("slowdown", "slowdown_low", "slowdown_high"), visit.slowdown or (), strict=False)
                    ),
                    "problem": problem.label,
                    "tuned_on": source.task.device.id,
                    "run_on": target.task.device.id,
                    "config": config_text(visit.config),
                    "message": " ".join(visit.message.split()),
                }


def transfer_matrix(grid: Grid) -> Table:
    def cell(visit: Guest | None) -> str:
        return (
            "" if not visit else f"{cells.figure(visit.slowdown.median)}x" if visit.slowdown else visit.status
        )

    rows = []
    for row in shared(grid):
        on = {record.task.device.id: record for record in row}
        for source in row:
            if best := source.best:
                visits = [guest(grid, on[d.id], best) if d.id in on else None for d in grid.devices]
                rows.append(
                    [cells.title(source), source.task.device.id, cells.arithmetic(best), *map(cell, visits)]
                )
    header = ["problem", "winner of", "variant", *(f"on {device.id}" for device in grid.devices)]
    note = "The time of one device's winner on another, as a multiple of that device's own winner's."
    return Table("Transfer", header, rows, note, set(range(3, len(header))))


def across_devices(grid: Grid) -> Table:
    rows = [[cells.title(row[0]), *_cells(compromise(grid, row))] for row in shared(grid)]
    note = "Of the winners, the one whose slowdown on its worst device is least."
    return Table("One configuration for all devices", ["problem", *HEADER], rows, note, {3, 4})


def across_shapes(grid: Grid) -> Table:
    rows = []
    for family in families([record for record in grid.records if record.best]):
        task = family[0].task
        if len(family) > 1 and task.key in grid.visits:
            program = f"{task.problem.program} {task.problem.dtype}, {len(family)} shapes"
            rows.append([task.device.id, program, *_cells(compromise(grid, family))])
    note = "Of those run on every shape, the one whose slowdown on its worst shape is least."
    return Table("One configuration for all shapes", ["device", "program", *HEADER], rows, note, {4, 5})


def _cells(best: Compromise | None) -> list[str]:
    if not best:
        return ["none passes on all", "", "", ""]
    return [
        cells.arithmetic(best.guest),
        config_text(best.guest.config),
        f"{cells.figure(best.worst)}x",
        f"{cells.figure(best.mean)}x",
    ]
