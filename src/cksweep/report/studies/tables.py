"""The tables of a study: factors, variants and libraries across devices, and time against an objective."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cksweep.catalog.candidate import Setting, config_text
from cksweep.devices.device import Device
from cksweep.libraries.lookup import TIMING
from cksweep.report import cells
from cksweep.report.cells import Figure
from cksweep.report.grid import Grid
from cksweep.report.studies.bests import VariantBest, against_library, library_runs, variant_bests
from cksweep.report.tables import Table, ranked_winners, row_title, shared_rows
from cksweep.store.folders import shape
from cksweep.store.objective import contenders, cost, value_of
from cksweep.store.schema import Record, Trial, Winner
from cksweep.support.stats import Summary

MOST_ROWS = 1000


class FactorEffect(NamedTuple):
    """How many times as fast one level of a factor is as its first, where all else is equal."""

    factor: str
    level: str
    against: str
    device: Device
    speed: Summary
    pairs: int
    is_checked: bool


def study_summary(grid: Grid) -> list[Table]:
    """Returns the tables that the terminal shows too. Outside a study they have no rows."""
    return [libraries(grid), factors(grid), trade_off(grid)]


def factor_effects(grid: Grid) -> Iterator[FactorEffect]:
    """Yields the effect of each level on each device that has any pair of results to show it."""
    levels: dict[str, dict[Setting, None]] = {}
    for record in grid.records:
        for name, level in record.task.treatment.factors.items():
            levels.setdefault(name, {})[level] = None
    for name, (first, *others) in levels.items():
        columns = [(device, _matched(grid.on(device), name)) for device in grid.devices]
        for level, (device, groups) in itertools.product(others, columns):
            pairs = [(group[level], group[first]) for group in groups if level in group and first in group]
            if pairs:
                speed = cells.mean(other.time.over(own.time) for own, other in pairs)
                is_checked = all(best.is_checked for pair in pairs for best in pair)
                about = name, str(level) or "none", str(first) or "none"
                yield FactorEffect(*about, device, speed, len(pairs), is_checked)


def factors(grid: Grid) -> Table:
    """Makes the table of the factors' effects."""
    texts: dict[tuple[str, ...], dict[str, str]] = {}  # by row and device id
    for effect in factor_effects(grid):
        row = texts.setdefault((effect.factor, effect.level, effect.against), {})
        pairs = cells.counted(effect.pairs, "pair")
        row[effect.device.id] = cells.compared(effect.speed, pairs, "" if effect.is_checked else "unchecked")
    rows = [[*about, *(own.get(device.id, "") for device in grid.devices)] for about, own in texts.items()]
    note = (
        "One level against the other: the geometric mean over the pairs of results that differ in nothing "
        "else. In brackets: the bounds that their intervals allow."
    )
    header = ["factor", "level", "against", *map(grid.label, grid.devices)]
    return Table("Factors", header, rows, note, set(range(3, len(header))))


def _matched(records: Sequence[Record], factor: str) -> list[dict[Setting, Winner]]:
    """Groups the winners that differ only in this factor, by its level."""
    groups: dict[object, dict[Setting, Winner]] = {}
    for record in records:
        levels = dict(record.task.treatment.factors)
        if record.best and not record.best.is_busy and factor in levels:
            level = levels.pop(factor)
            all_else = shape(record.task.problem), frozenset(levels.items())
            groups.setdefault(all_else, {})[level] = record.best
    return list(groups.values())


def variants(grid: Grid) -> Table:
    """Makes the table of how each variant's best did on each device, for the problems that have several."""
    rows: list[list[str]] = []
    for shared in shared_rows(grid):
        texts: dict[str, dict[str, str]] = {}  # by the variant's name and the device's id
        for device in grid.devices if len(rows) < MOST_ROWS else ():
            records = [record for row in shared for record in row if record.task.device.id == device.id]
            for name, text in _variant_cells(records):
                texts.setdefault(name, {})[device.id] = text
        if len(texts) > 1:
            title = row_title(grid, shared[0])
            rows += ([title, name, *(own.get(d.id, "") for d in grid.devices)] for name, own in texts.items())
    note = "Each variant's best against the device's winner, as the two did in the search."
    note += " A blank means that the device did not try the variant."
    if len(rows) >= MOST_ROWS:
        note += " These are only the first problems; variants.csv has them all."
    return Table("Variants", ["problem", "variant", *map(grid.label, grid.devices)], rows, note)


def _variant_cells(records: Sequence[Record]) -> Iterator[tuple[str, str]]:
    """Yields the name and the cell of each variant that these records of one device tried."""
    fastest_s = min((best.median_s for best in ranked_winners(records)), default=None)
    for record in records:
        problem, bests = record.task.problem, variant_bests(record)
        for variant, status in {trial.variant: trial.status for trial in record.trials}.items():
            text: str = status if status != "ok" else "wrong"  # in another repetition
            if record.best and (best := bests.get(variant)):
                text = _variant_cell(best, record.best, fastest_s).noted(best.result.check)
            yield f"{problem.program} {variant}" if problem.solves else variant, text


def _variant_cell(best: VariantBest, winner: Winner, fastest_s: float | None) -> Figure:
    """`fastest_s` is the least time of the winners of all the programs that solve the problem."""
    if best.result.is_busy or winner.is_busy or not fastest_s:
        return cells.marked(cells.duration(best.time.median), is_busy=True)
    speed = fastest_s / winner.median_s / best.slowdown
    if speed != 1:
        return cells.relation(speed)
    if best.result.variant == winner.variant:
        return Figure(f"winner, {cells.duration(winner.median_s)}", {"speed": 1, "(s)": winner.median_s})
    is_tied = any(tie.variant == best.result.variant for tie in winner.ties)
    return cells.relation(1).noted("tied" if is_tied else "but lost the final")


def libraries(grid: Grid) -> Table:
    """Makes the table of each library's time beside the winner's."""
    rows = []
    absences: dict[str, None] = {}
    for record in grid.records:
        for run in library_runs(record):
            if run.status == "unsupported":
                absences[f" Not timed with {run.name}: {run.message}."] = None
                continue
            row = [cells.title(record), grid.label(record.task.device), f"{run.name} {run.version}".strip()]
            if not run.time:
                rows.append([*row, "", "", "", "", f"{run.status}: {run.message}"])
                continue
            notes = [f"tolerance x{run.tolerance:g}"] if run.tolerance != 1 else []
            if run.timing < TIMING:
                notes.append("timed by an earlier method")
            if record.best and cells.variant(record.best) != record.best.variant:
                notes.append(f"the winner is {cells.variant(record.best)}")
            times = [
                cells.duration(seconds) if seconds else "" for seconds in (run.time.median, run.winner_s)
            ]
            rows.append(
                [*row, *times, against_library(record, run), cells.error(run.error), "; ".join(notes)]
            )
    header = [
        "problem",
        "device",
        "library",
        "its time",
        "winner's time",
        "the winner is",
        "its error",
        "note",
    ]
    note = "Both sides are timed alike and in turns, with the cost of a call. In brackets: the 95% interval."
    if not rows:
        return Table("Libraries", ["note"], [[absence.strip()] for absence in absences])
    return Table("Libraries", header, rows, note + "".join(absences), {3, 4, 5, 6}, ends_in_message=True)


def pareto_front(record: Record) -> list[Trial]:
    """Returns the trials that no other beats in both time and the objective, from the fastest on."""
    treatment = record.task.treatment
    wrong = record.disproved
    front = []
    least = math.inf
    for trial in sorted(contenders(record.trials), key=lambda t: (t.median_s, cost(t, treatment))):
        if cost(trial, treatment) < least and trial.name not in wrong:
            least = cost(trial, treatment)
            front.append(trial)
    return front


def trade_off(grid: Grid) -> Table:
    """Makes the table of what each objective costs in time."""
    rows = []
    for record in grid.records:
        objective = record.task.treatment.objective
        for trial in pareto_front(record) if objective != "time" else ():
            value = value_of(trial, objective)
            text = cells.energy(value) if objective == "energy" else Figure(f"{value:.4g}", {"": value or 0})
            notes = ["winner" if record.best and record.best.name == trial.name else "", trial.check]
            notes += trial.doubts
            about = [
                cells.title(record),
                grid.label(record.task.device),
                f"{trial.variant} {config_text(trial.config)}",
            ]
            rows.append([*about, cells.duration(trial.median_s or 0), text, ", ".join(filter(None, notes))])
    note = "The trials that no other beats in both: from the fastest to the best by the objective."
    return Table(
        "Time against the objective",
        ["problem", "device", "configuration", "time", "objective", "note"],
        rows,
        note,
        {3, 4},
    )
