"""Ranks the devices over the problems that they share, for the tables and for the page."""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cksweep.devices.device import Device
from cksweep.report import cells
from cksweep.report.grid import Grid, differences
from cksweep.report.tables import Table
from cksweep.store.models import Record, Winner
from cksweep.support.stats import EQUAL, Summary


class Standing(NamedTuple):
    """One device's place in a ranking."""

    device: Device
    done: int  # how many of the ranking's problems it completed
    is_ranked: bool  # whether that is all of them
    slowdown: Summary | None  # the geometric mean over those, between the means of their bounds
    total_s: float  # with repeats counted
    wins: int


class Ranking:
    """Ranks a grid's devices over some of its rows."""

    def __init__(self, grid: Grid, rows: Sequence[Sequence[Record]]) -> None:
        self._grid = grid
        self._winners = [_winners(row) for row in rows]
        self._repeats = [row[0].task.problem.repeats for row in rows]
        self._fastest = [min(best.median_s for best in winners.values()) for winners in self._winners]

    def against_fastest(self) -> list[Standing]:
        """Holds each time against the fastest live device's on that problem."""
        live = {device.id for device in self._grid.basis.devices}
        bases = {}
        for at, winners in enumerate(self._winners):
            fastest = min(best.median_s for id_, best in winners.items() if id_ in live)
            bases[at] = Summary(fastest, fastest, fastest)
        return self._standings(bases)

    def against(self, baseline: Device) -> list[Standing]:
        """Holds each time against the baseline's, on the problems that it completed."""
        return self._standings(self._times(baseline), baseline)

    def is_surely_faster(self, device: Device, other: Device, baseline: Device) -> bool:
        """Says whether one ranked device's intervals lie below another's, in the geometric mean."""
        own, others = self._times(device), self._times(other)
        return statistics.geometric_mean(others[at].low / own[at].high for at in self._times(baseline)) > 1

    def _times(self, device: Device) -> dict[int, Summary]:
        """Returns the device's time on each problem that it completed, by the row's index."""
        times = {}
        for at, winners in enumerate(self._winners):
            if best := winners.get(device.id):
                times[at] = Summary(best.median_s, best.ci_low_s, best.ci_high_s)
        return times

    def _standings(self, bases: dict[int, Summary], baseline: Device | None = None) -> list[Standing]:
        """Lists the fastest first. A device that lacks some of the problems comes after the others."""
        standings = []
        for device in self._grid.whole.devices:
            times = {at: time for at, time in self._times(device).items() if at in bases}
            slowdown = None
            if times:
                slowdown = EQUAL if device is baseline else _mean((times[at], bases[at]) for at in times)
            total_s = sum(time.median * self._repeats[at] for at, time in times.items())
            wins = sum(time.median == self._fastest[at] for at, time in times.items())
            is_ranked = bool(times) and len(times) == len(bases)
            standings.append(Standing(device, len(times), is_ranked, slowdown, total_s, wins))
        return sorted(
            standings, key=lambda s: (not s.is_ranked, s.slowdown.median if s.slowdown else math.inf)
        )


def _mean(pairs: Iterable[tuple[Summary, Summary]]) -> Summary:
    """Returns the geometric mean of each time over its base, and the bounds that their intervals allow."""
    ratios = [(time.median / base.median, time.low / base.high, time.high / base.low) for time, base in pairs]
    return Summary(*map(statistics.geometric_mean, zip(*ratios, strict=True)))


def common_rows(grid: Grid) -> list[list[Record]]:
    """Returns the rows of the whole grid that every working live device completed."""
    working = {record.task.device.id for record in grid.basis.records if record.best}
    return [row for row in grid.whole.rows if working and working <= _winners(row).keys()]


def _winners(row: Sequence[Record]) -> dict[str, Winner]:
    """Returns a row's winners by device id. An unchecked one is no result beside a checked one."""
    winners = {record.task.device.id: record.best for record in row if record.best}
    return {id_: best for id_, best in winners.items() if best.is_checked} or winners


def ranking(grid: Grid) -> Table:
    """Makes the table of the ranking against each problem's fastest live device."""
    whole = grid.whole
    common = common_rows(grid)
    rows = [_row(whole, standing, len(common)) for standing in Ranking(grid, common).against_fastest()]
    kind = "working" if whole is grid.basis else "working live"
    note = (
        f"Over the problems that every {kind} device completed ({len(common)}). The total counts repeats; "
        f"relative time is the geometric mean against each problem's fastest {kind} device."
    )
    if unlike := sum(bool(differences(row)) for row in common):
        note += f" In {unlike} of these problems the kernels, seed, method or budget differ between devices."
    if unchecked := sum(any(not best.is_checked for best in _winners(row).values()) for row in common):
        note += f" In {unchecked} of them the answers are unchecked."
    header = ["device", "name", "completed", "total time", "relative time", "interval"]
    return Table("Ranking", header, rows, note, {2, 3, 4, 5})


def _row(grid: Grid, standing: Standing, problems: int) -> list[str]:
    device = standing.device
    records = grid.on(device)
    completed = sum(bool(record.best) for record in records)
    name = ", ".join(filter(None, [device.name, grid.origin(device).hardware]))
    about = [grid.label(device), name, f"{completed} of {len(records)}"]
    if not standing.slowdown:
        return [*about, "", "", ""]
    if standing.is_ranked:
        total = cells.duration(standing.total_s)
    else:
        total = f"has only {standing.done} of {problems}"
    median, low, high = map(cells.figure, standing.slowdown)
    return [*about, total, f"{median}x", f"{low} to {high}"]
