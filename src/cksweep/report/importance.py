"""Which parameters mattered: the share of the trials' spread in log time that each explains by itself."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from cksweep.report.grid import Grid
from cksweep.report.tables import Table
from cksweep.store.schema import Record, Trial
from cksweep.support.groups import grouped

SHOWN_EFFECTS = 4
CHOICE = "variant"  # the name under which the choice among variants counts as a parameter
LEAST_FREEDOM = 3  # trials that repeat a value; with fewer, any parameter seems to explain everything


class Effect(NamedTuple):
    """The share of the trials' variance in log time that one parameter explains."""

    variant: str  # empty for the choice among variants
    parameter: str
    share: float
    trials: int


class _Variance:
    """One-way analysis of variance, pooled over problems, each of which may prefer another value."""

    def __init__(self) -> None:
        self.total = self.within = 0.0
        self.trials = self.total_freedom = self.within_freedom = 0

    def add(self, values: Iterable[Hashable], logs: Sequence[float]) -> None:
        """Adds one problem's trials: each one's value of the parameter, and its log time less their mean."""
        groups: dict[Hashable, list[float]] = defaultdict(list)
        for value, log in zip(values, logs, strict=True):
            groups[value].append(log)
        if 1 < len(groups) < len(logs):
            squares = math.hypot(*logs) ** 2
            self.total += squares
            between = sum([sum(group) ** 2 / len(group) for group in groups.values()])
            self.within += squares - between
            self.trials += len(logs)
            self.total_freedom += len(logs) - 1
            self.within_freedom += len(logs) - len(groups)

    def share(self) -> float | None:
        """Returns Kelley's epsilon squared, which takes off what chance would explain."""
        if self.within_freedom < LEAST_FREEDOM or self.total < 1e-9:
            return None
        unexplained = (self.within / self.within_freedom) / (self.total / self.total_freedom)
        return min(1, max(0, 1 - unexplained))


def _centred(trials: Sequence[Trial]) -> list[float]:
    logs = [math.log(trial.median_s) for trial in trials if trial.median_s]
    mean = sum(logs) / (len(logs) or 1)
    return [log - mean for log in logs]


def effects(records: Iterable[Record]) -> list[Effect]:
    """Returns each parameter's effect, the largest first. The records are of one program on one device."""
    pools: dict[tuple[str, str], _Variance] = defaultdict(_Variance)
    for record in records:
        passed = [trial for trial in record.trials if trial.median_s]
        pools["", CHOICE].add([trial.variant for trial in passed], _centred(passed))
        for variant, own in grouped(passed, lambda trial: trial.variant).items():
            configs = [trial.config for trial in own]
            logs = _centred(own)
            for name in configs[0]:
                pools[variant, name].add([config.get(name) for config in configs], logs)
    found = []
    for (variant, parameter), pool in pools.items():
        share = pool.share()
        if share is not None:
            found.append(Effect(variant, parameter, share, pool.trials))
    return sorted(found, key=lambda effect: -effect.share)


@lru_cache(maxsize=1)  # both reports ask
def importance(grid: Grid) -> dict[tuple[str, str], list[Effect]]:
    """Returns the parameters' effects by device id and program."""
    groups = grouped(grid.records, lambda record: (record.task.device.id, record.task.problem.program))
    return {key: found for key, records in groups.items() if (found := effects(records))}


def effects_table(grid: Grid) -> Table:
    """Makes the table of the parameters that mattered most for each device and program."""

    def text(effect: Effect) -> str:
        return f"{effect.variant} {effect.parameter} {effect.share:.0%} ({effect.trials} trials)".lstrip()

    labels = {device.id: grid.label(device) for device in grid.devices}
    rows = [
        [labels[id_], program, ", ".join(map(text, found[:SHOWN_EFFECTS]))]
        for (id_, program), found in importance(grid).items()
    ]
    note = "The share of the trials' variance in log time that one parameter explains by itself."
    return Table("Parameters that mattered", ["device", "program", "parameters"], rows, note)
