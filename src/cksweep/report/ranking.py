"""Compares each pair of devices over all the problems that the two share, and ranks them by that."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from cksweep.devices.device import Device
from cksweep.report import cells
from cksweep.report.grid import Grid
from cksweep.report.tables import Table, ranked_winners
from cksweep.store.schema import Measurement, Result
from cksweep.support.stats import EQUAL, Summary


class Pairing(NamedTuple):
    """How one device does against another, over the problems that both completed."""

    speed: Summary  # the geometric mean of how many times as fast it is, between the means of the bounds
    problems: int
    wins: int
    unlike: int  # the problems that the two did not measure alike
    unchecked: int
    unsteady: int  # the problems on which either's time is noisy or drifting
    total_s: float  # its own time for them all, with repeats counted

    @property
    def is_clear(self) -> bool:
        """Says whether the interval leaves no doubt which of the two is faster."""
        return not self.speed.low <= 1 <= self.speed.high


class _Result(NamedTuple):
    time: Summary
    total_s: float
    likeness: int
    is_checked: bool
    is_unsteady: bool


class Ranking:
    """Ranks a grid's devices. With `alike_only`, a pair is compared only where it was measured alike.

    The leader is the live device that loses to the fewest others, so it depends on no choice of baseline.
    """

    def __init__(self, grid: Grid, *, alike_only: bool = False) -> None:
        self.alike_only = alike_only
        whole = grid.whole
        self._results: dict[str, dict[int, _Result]] = {device.id: {} for device in whole.devices}
        for at, row in enumerate(whole.rows):
            repeats = row[0].task.problem.repeats
            for id_, best in comparable(row).items():
                is_unsteady = "noisy" in best.doubts or "drifting" in best.doubts
                likeness = whole.likeness[at][id_]
                self._results[id_][at] = _Result(
                    best.time, repeats * best.median_s, likeness, best.is_checked, is_unsteady
                )
        self._matches = {(a, b): self._compare(a, b) for a in self._results for b in self._results}
        busy = {r.task.device.id for r in grid.basis.records if r.is_busy and r.best}
        working = [device for device in grid.basis.devices if self._results[device.id] or device.id in busy]
        self.leader = max(working, key=lambda device: self._merit(device, working), default=None)
        live = {device.id for device in grid.basis.devices}
        # The live devices come first, and each kind in the order of its speed against the leader.
        self.order = sorted(whole.devices, key=lambda d: (d.id not in live, *self._distance(d)))
        self.rivals = [device for device in self.order if device in working and device != self.leader]

    def match(self, device: Device, other: Device | None) -> Pairing | None:
        """Returns how `device` does against `other`, or None if they have no problem in common."""
        return self._matches[device.id, other.id] if other else None

    def _compare(self, id_: str, other_id: str) -> Pairing | None:
        theirs = self._results[other_id]
        pairs = [(own, theirs[at]) for at, own in self._results[id_].items() if at in theirs]
        if self.alike_only:
            pairs = [(own, other) for own, other in pairs if own.likeness == other.likeness]
        if not pairs:
            return None
        speeds = [other.time.over(own.time) for own, other in pairs]
        return Pairing(
            speed=EQUAL if id_ == other_id else cells.mean(speeds),
            problems=len(pairs),
            wins=sum(speed.median > 1 for speed in speeds),
            unlike=sum(own.likeness != other.likeness for own, other in pairs),
            unchecked=sum(not own.is_checked for own, _ in pairs),
            unsteady=sum(own.is_unsteady or other.is_unsteady for own, other in pairs),
            total_s=sum(own.total_s for own, _ in pairs),
        )

    def _merit(self, device: Device, field: Sequence[Device]) -> tuple[int, ...]:
        matches = [match for other in field if other != device and (match := self.match(device, other))]
        losses = sum(match.speed.median < 1 for match in matches)
        return bool(matches), -losses, len(matches), len(self._results[device.id])

    def _distance(self, device: Device) -> tuple[bool, float]:
        match = self.match(device, self.leader)
        return device != self.leader, -match.speed.median if match else 0


@lru_cache(maxsize=2)  # every kind of output asks
def ranked(grid: Grid, alike_only: bool = False) -> Ranking:
    return Ranking(grid, alike_only=alike_only)


def comparable(row: Sequence[Result]) -> dict[str, Measurement]:
    """Returns a row's winners by device id, of those that may be ranked."""
    winners = set(map(id, ranked_winners(row)))
    return {r.task.device.id: r.best for r in row if r.best and id(r.best) in winners}


def ranking(grid: Grid) -> Table:
    """Makes the table of each device's speed against the leader. It is empty if there is only one device."""
    whole, standings = grid.whole, ranked(grid)
    leader = standings.leader
    header = ["device", "completed", "shared", "not alike", "total time", "speed", "95% interval"]
    if not leader or len(whole.devices) < 2:
        return Table("Ranking", header, [])
    matches = [standings.match(device, leader) for device in standings.order]
    rows = [_row(whole, device, match) for device, match in zip(standings.order, matches, strict=True)]
    note = (
        f"Each device against {whole.label(leader)}, over all the problems that the two share. Speed is the "
        "geometric mean, and the total counts repeats."
    )
    if any(match.unlike for match in matches if match):
        note += " Not alike: the kernels, seed, method or budget differ."
    if unchecked := max((match.unchecked for match in matches if match), default=0):
        note += f" In {unchecked} of them the answers are unchecked."
    if any(record.best.is_busy for record in whole.records if record.best):
        note += " Times that were taken on a busy machine are left out."
    return Table("Ranking", header, rows, note, set(range(1, len(header))))


def _row(grid: Grid, device: Device, match: Pairing | None) -> list[str]:
    records = grid.on(device)
    about = [grid.label(device), f"{sum(bool(record.best) for record in records)} of {len(records)}"]
    if not match:
        return [*about, "0", "", "", "", ""]
    counts = [str(match.problems), str(match.unlike or "")]
    speed = (
        ["baseline", ""]
        if match.speed is EQUAL
        else [cells.relation(match.speed.median), cells.span(match.speed)]
    )
    return [*about, *counts, cells.duration(match.total_s), *speed]
