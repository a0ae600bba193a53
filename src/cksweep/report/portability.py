"""How each winner does on the other devices, and which single configurations lose least."""

import statistics
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from cksweep.catalog.candidate import config_text
from cksweep.report import cells
from cksweep.report.grid import Grid
from cksweep.report.tables import Table, some_names
from cksweep.store.folders import shape
from cksweep.store.records import families
from cksweep.store.schema import Record, Transferred
from cksweep.support.groups import grouped

TRANSFER_COLUMNS = """
    program problem dtype tuned_on run_on variant config arithmetic status median_s slowdown slowdown_low
    slowdown_high message doubts
""".split()
HEADER = ["variant", "configuration", "at worst", "on average"]


MOST_IN_PAIRS = 3  # with more devices, a sentence sums up a winner on all the others


class Compromise(NamedTuple):
    """One configuration for several devices or shapes, with its slowdowns against their own winners."""

    worst: float
    mean: float  # geometric
    transferred: Transferred


def compromise(grid: Grid, records: Sequence[Record]) -> Compromise | None:
    """Returns the configuration whose worst slowdown is least, of those that passed for all the records."""
    targets = [grid.transfers[record.task.key] for record in records]
    found = []
    for name, candidate in targets[0].items():
        runs = [target[name] for target in targets if name in target]
        ratios = [run.slowdown.median for run in runs if run.slowdown]
        if len(ratios) == len(records):
            found.append(Compromise(max(ratios), statistics.geometric_mean(ratios), candidate))
    return min(found, key=lambda each: (each.worst, each.mean), default=None)


@lru_cache(maxsize=1)  # every table of transfers asks
def shared(grid: Grid) -> list[list[Record]]:
    """Returns the winning records of each problem whose winners one sweep transferred between devices."""

    def sweep_and_shape(record: Record) -> tuple[str, str]:
        return grid.origin(record.task.device).name, shape(record.task.problem)

    won = ([record for record in row if record.best] for row in grid.rows)
    rows = (alike for row in won for alike in grouped(row, sweep_and_shape).values())
    return [row for row in rows if len(row) > 1 and any(r.task.key in grid.visits for r in row)]


@lru_cache(maxsize=1)
def visits(grid: Grid) -> list[tuple[Record, list[tuple[Record, Transferred]]]]:
    """Lists each winner's record, with each device's record and how that winner did on the device."""
    found = []
    for row in shared(grid):
        targets = [(record, grid.transfers[record.task.key]) for record in row]
        for source in row:
            name = source.best.name if source.best else ""
            found.append((source, [(target, known[name]) for target, known in targets if name in known]))
    return found


def _hosts(grid: Grid) -> list[str]:
    """Names the devices that ran each other's winners."""
    return [*dict.fromkeys(grid.label(record.task.device) for row in shared(grid) for record in row)]


@lru_cache(maxsize=1)
def in_words(grid: Grid) -> list[str]:
    """Says what it costs to use each device's winners on the others, and which devices that leaves out."""
    hosts = _hosts(grid)
    elsewhere = "the other devices" if len(hosts) > MOST_IN_PAIRS else ""
    trips: dict[tuple[str, str], list[Transferred]] = {}
    for source, transfers in visits(grid):
        name = grid.label(source.task.device)
        for target, run in transfers:
            if target is not source and not run.is_busy:
                trips.setdefault((name, elsewhere or grid.label(target.task.device)), []).append(run)
    sentences = [_trip(source, target, runs) for (source, target), runs in trips.items()]
    if busy := sum(run.is_busy for _, transfers in visits(grid) for _, run in transfers):
        sentences.append(f"The machine was busy during {cells.counted(busy, 'run')}, left out here.")
    if absent := [name for name in map(grid.label, grid.devices) if name not in hosts]:
        sentences.append(
            f"No other device has run the winners of {some_names(absent)}, since winners move only between "
            "the devices of one sweep."
        )
    return sentences


def _trip(source: str, target: str, runs: Sequence[Transferred]) -> str:
    ratios = [run.slowdown.median for run in runs if run.slowdown]
    if not ratios:
        return f"No winner of {source} passes on {target}."
    mean, worst = cells.relation(1 / statistics.geometric_mean(ratios)), cells.relation(1 / max(ratios))
    text = f"On {target}, the winners of {source} run {mean}"
    if worst != mean:
        text += f", and {worst} at worst"
    text += f" ({cells.counted(len(ratios), 'run')})."
    if failed := len(runs) - len(ratios):
        text += f" Another {failed} failed or cannot run there."
    return text


def transfer_rows(grid: Grid) -> Iterator[tuple[object, ...]]:
    """Yields a row for each winner on each device, in the order of TRANSFER_COLUMNS."""
    for source, transfers in visits(grid):
        problem = source.task.problem
        _, first = transfers[0]
        tuned = problem.program, problem.label, problem.dtype, source.task.device.id
        candidate = first.variant, config_text(first.config)
        for target, run in transfers:
            slowdown = run.slowdown.median if run.slowdown else None
            low, high = run.interval or (None, None)
            outcome = run.arithmetic, run.status, run.median_s, slowdown, low, high
            remarks = " ".join(run.message.split()), " ".join(run.doubts)
            yield *tuned, target.task.device.id, *candidate, *outcome, *remarks


def transfer_matrix(grid: Grid) -> Table:
    """Makes the table of each device's winners' slowdowns on every device."""
    rows, hosts = [], _hosts(grid)
    for source, transfers in visits(grid):
        texts = {}
        for target, run in transfers:
            text = cells.relation(1 / run.slowdown.median) if run.slowdown else run.outcome
            texts[grid.label(target.task.device)] = text
        variant = cells.arithmetic(source.best or transfers[0][1])
        about = [cells.title(source), grid.label(source.task.device), variant]
        rows.append([*about, *(texts.get(host, "") for host in hosts)])
    header = ["problem", "winner of", "variant", *(f"on {host}" for host in hosts)]
    note = "One device's winner on another, against that device's own winner."
    return Table("Transfer", header, rows, " ".join([*in_words(grid), note]), set(range(3, len(header))))


def across_devices(grid: Grid) -> Table:
    """Makes the table of each problem's best single configuration for the devices of one sweep."""
    rows, hosts = [], _hosts(grid)
    for row in shared(grid):
        names = [grid.label(record.task.device) for record in row]
        devices = str(len(hosts)) if len(names) == len(hosts) else some_names(names)
        rows.append([cells.title(row[0]), devices, *_cells(grid, row)])
    note = f"Of the winners of {', '.join(hosts)}, the one whose slowdown on its worst device is least."
    return Table("One configuration for several devices", ["problem", "devices", *HEADER], rows, note, {4, 5})


def across_shapes(grid: Grid) -> Table:
    """Makes the table of each device's best single configuration for all shapes of a program."""
    rows = []
    for family in families(
        [record for record in grid.records if record.best and record.task.key in grid.visits]
    ):
        task = family[0].task
        if len(family) > 1:
            program = f"{task.problem.program} {task.problem.dtype}, {len(family)} shapes"
            rows.append([grid.label(task.device), program, *_cells(grid, family)])
    note = "Of those run on every shape, the one whose slowdown on its worst shape is least."
    return Table("One configuration for all shapes", ["device", "program", *HEADER], rows, note, {4, 5})


def _cells(grid: Grid, records: Sequence[Record]) -> list[str]:
    if any(run.is_busy for record in records for run in grid.transfers[record.task.key].values()):
        return ["unknown: the machine was busy", "", "", ""]
    best = compromise(grid, records)
    if not best:
        return ["none passes on all", "", "", ""]
    return [
        cells.arithmetic(best.transferred),
        config_text(best.transferred.config),
        cells.relation(1 / best.worst),
        cells.relation(1 / best.mean),
    ]
