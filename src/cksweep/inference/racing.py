"""Times a whole model, in turns with the library that it is compared with."""

import math
import statistics
from collections.abc import Callable
from typing import NamedTuple

from cksweep.devices.device import Device
from cksweep.devices.local.load import EVERY_CORE, cores_needed
from cksweep.tuning.timing.race import FINAL_ROUNDS, SURE_ROUNDS, Race

PATIENCE_S = 4.0
APART_PATIENCE_S = 0.5  # for a library on other hardware, which shares little of the model's noise
TURN_S = 0.05  # of runs in a turn, whose first half only warms up
MOST_RUNS = 24
LONG_S = 0.25  # a run this long warms its own caches
FAR_BEHIND = 10  # times the model's time
FEW_ROUNDS = 3  # for a library whose runs are long and far behind

Sampler = Callable[[int], list[float]]  # makes so many runs, and returns the seconds of each


class Times(NamedTuple):
    """A time for each round. The library's rounds are the model's first ones."""

    ours: list[float]
    theirs: list[float]
    ours_busy: bool
    theirs_busy: bool
    runs: list[float]  # each of the model's warm runs


def time_model(model: Sampler, library: Sampler | None, device: Device, *, briefly: bool) -> Times:
    """Races the two, or times the model alone. The library runs on the host's CPU."""
    sides = [_Side(sampler) for sampler in (model, library) if sampler]
    shares_the_cpu = cores_needed(device) == EVERY_CORE
    is_far_behind = sides[-1].first_s > max(LONG_S, FAR_BEHIND * sides[0].first_s)
    rounds = FEW_ROUNDS if is_far_behind else SURE_ROUNDS if briefly else FINAL_ROUNDS
    patience_s = APART_PATIENCE_S if library and not shares_the_cpu else PATIENCE_S
    race = Race(lambda at: sides[at].turn(), patience_s)
    times = race.final(range(len(sides)), rounds)
    ours_busy = race.was_busy(cores_needed(device))
    theirs_busy = bool(library) and (ours_busy or race.was_busy(EVERY_CORE))

    ours = times[0]
    if library and (is_far_behind or not shares_the_cpu) and len(ours) < FINAL_ROUNDS:
        alone = Race(lambda _: sides[0].turn(), PATIENCE_S)
        ours += alone.final([0], FINAL_ROUNDS - len(ours))[0]
        ours_busy |= alone.was_busy(cores_needed(device))
    return Times(ours, times.get(1, []), ours_busy, theirs_busy, sides[0].runs)


class _Side:
    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler
        self.runs: list[float] = []
        self.first_s = min(sampler(1))
        self._count = 1
        if self.first_s <= LONG_S:
            self._count = min(max(2, math.floor(TURN_S / min(self.first_s, *sampler(1)))), MOST_RUNS)

    def turn(self) -> float:
        """Takes one time, from the warm half of a few runs."""
        samples = self._sampler(self._count)
        warm = samples[len(samples) // 2 :]
        self.runs += warm
        return statistics.median(warm)
