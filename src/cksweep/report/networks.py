"""A network's time on each device, by layer and in total, and which layers the total leaves out."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from cksweep.devices.device import Device
from cksweep.problems.network import Coverage, Layer
from cksweep.report import cells
from cksweep.report.grid import Grid
from cksweep.report.layer_rows import row_name
from cksweep.store.schema import Record
from cksweep.support.groups import grouped
from cksweep.support.stats import Summary

NOT_SWEPT = "not in these results"
TOKEN_BOUND = (
    "Tokens a second are a bound, since the total also leaves out the gaps between launches, the "
    "writing of the cache, and sampling."
)


class Total(NamedTuple):
    """A network's time on one device."""

    device: Device
    time: Summary  # the sums of the layers' medians and of their bounds
    lacks: list[str]  # the layers that have no result on this device
    coverage: Coverage = Coverage(1.0, 0)
    cold: int = 0  # the layers that were timed with cold caches
    is_busy: bool = False  # whether any layer was timed on a busy machine

    @property
    def text(self) -> str:
        """Words the time, and says if it lacks a layer or was taken on a busy machine."""
        median = cells.marked(cells.duration(self.time.median), self.is_busy)
        return f"at least {median}" if self.lacks else median


class LeftOut(NamedTuple):
    """The layers of one kind that a network's total leaves out for one reason."""

    kind: str
    reason: str
    layers: int
    names: list[str]


class Timed(NamedTuple):
    """A network with its total on each device."""

    name: str
    layers: list[tuple[Layer, int]]  # each with its row in the whole grid
    totals: list[Total]
    left_out: list[LeftOut]
    flops_left_out: float  # as a share of all
    tokens: int = 0  # the new ones in one pass, if it is a language model's decoder

    def token_rate(self, total: Total) -> str:
        """Words the most tokens a second that a total allows. It is empty for any other network."""
        return f"at most {cells.figure(self.tokens / total.time.median)}" if self.tokens else ""


@lru_cache(maxsize=1)  # every kind of output asks
def timed_networks(grid: Grid) -> list[Timed]:
    """Adds up each network's time on each device, and in a study for each combination of levels by itself."""
    if not grid.basis.networks:
        return []
    whole = grid.whole
    found = {}
    for network in grid.basis.networks:
        keys = set(map(row_name, network.layers))
        measured = {cell: row_of for cell, row_of in whole.layer_rows.items() if not keys.isdisjoint(row_of)}
        for cell, row_of in (measured or {"": {}}).items():
            timed = _timed(
                whole, f"{network.name} ({cell})" if cell else network.name, network.layers, row_of
            )
            identity = timed.name, *(at for _, at in timed.layers)  # two machines may have swept one file
            found[identity] = timed._replace(tokens=network.tokens)
    return list(found.values())


def _timed(whole: Grid, name: str, layers: Sequence[Layer], row_of: Mapping[str, int]) -> Timed:
    """Adds up these rows on each device. A recorded device joins only if it has every one of them."""
    placed = [(layer, row_of[row_name(layer)]) for layer in layers if row_name(layer) in row_of]
    rest = [layer for layer in layers if row_name(layer) not in row_of]
    rows = [(layer, {r.task.device.id: r for r in whole.rows[at]}) for layer, at in placed]
    totals = []
    for device in whole.devices:
        total = _total(device, rows, layers)
        if total.time.median and not (total.lacks and whole.origin(device).recorded):
            totals.append(total)
    coverage = Coverage.of(layers, {layer.problem for layer, _ in placed})
    return Timed(name, placed, totals, _left_out(rest), 1 - coverage.share)


def _total(device: Device, rows: Sequence[tuple[Layer, dict[str, Record]]], layers: Sequence[Layer]) -> Total:
    own = [(layer, by_device.get(device.id)) for layer, by_device in rows]
    timed = [(layer, record.task, record.best) for layer, record in own if record and record.best]
    return Total(
        device,
        Summary(*(sum(layer.repeats * best.time[at] for layer, _, best in timed) for at in range(3))),
        lacks=[layer.name for layer, record in own if not (record and record.best)],
        coverage=Coverage.of(layers, {layer.problem for layer, _, _ in timed}),
        cold=sum(layer.repeats for layer, task, _ in timed if task.caches == "cold"),
        is_busy=any(best.is_busy for _, _, best in timed),
    )


def _left_out(layers: Sequence[Layer]) -> list[LeftOut]:
    groups = grouped(layers, lambda layer: (layer.kind, NOT_SWEPT if layer.problem else layer.left_out))
    return [
        LeftOut(kind, reason, sum(layer.repeats for layer in group), [layer.name for layer in group])
        for (kind, reason), group in groups.items()
    ]
