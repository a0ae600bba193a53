"""Picks the fastest of a few contestants by timing them in turns, and then times it afresh."""

import random
import statistics
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from cksweep.devices.local.load import LoadWatch, Needed
from cksweep.support.stats import slowdown

Times = dict[int, list[float]]  # by contestant, a time for each round

SURE_ROUNDS = 6  # the fewest that give a 95% interval
FINAL_ROUNDS = 17  # here the interval covers 95.1%, with next to nothing to spare
HEAT_ROUNDS = 100
OUT = 1.03  # a contestant that is surely this much slower leaves the heats
LEVEL = 1.01  # and one that is not surely this much slower ties


class RaceResult(NamedTuple):
    """The winner, its times in the final, and the contestants that tie with it."""

    winner: int
    samples: list[float]
    ties: list[int]


class Race:
    """Times contestants in turns, in a random order within each round.

    Contestants are numbers, and `turn(contestant)` takes one time. Each stage ends early once it has taken
    `patience_s`. The race also watches the machine's other load, for `was_busy` to tell.
    """

    def __init__(
        self,
        turn: Callable[[int], float],
        patience_s: float,
        now: Callable[[], float] = time.monotonic,
        *,
        watches_load: bool = True,
    ) -> None:
        self._turn, self._patience_s, self._now = turn, patience_s, now
        self._order = random.Random(0)
        # Since the start, and since the start of the last final.
        self._watches = [LoadWatch()] if watches_load else []

    def was_busy(self, cores_needed: Needed) -> bool:
        """Says whether other load can have changed times that need these cores. Ask right after the race.

        The final is judged by itself too, since long and quiet heats would hide a load in it.
        """
        return any(watch.was_busy(cores_needed) for watch in reversed(self._watches))

    def decide(self, count: int) -> RaceResult:
        """Runs the heats and the final among `count` contestants.

        If the final shows another to be surely faster, that one takes over and the final is run again. The
        samples are never those that chose the winner, which are lucky.
        """
        winner, finalists = self._heats(count)
        for attempts_left in (2, 1, 0):
            times = self.final(finalists)
            others = {at: slowdown(times[at], times[winner]) for at in finalists if at != winner}
            faster = [at for at, ratio in others.items() if ratio.high * LEVEL < 1]
            if not (faster and attempts_left):
                break
            winner = min(faster, key=others.__getitem__)
        ties = [at for at, ratio in others.items() if ratio.low <= LEVEL]
        return RaceResult(winner, times[winner], ties)

    def final(self, field: Iterable[int], rounds: int = FINAL_ROUNDS) -> Times:
        """Times these contestants for so many rounds, or for fewer if time is short."""
        times: Times = {at: [] for at in field}
        self._watches[1:] = [LoadWatch()] if self._watches else []
        deadline = self._now() + self._patience_s
        for done in range(rounds):
            if done >= SURE_ROUNDS and self._now() > deadline:
                break
            self._round(times)
        return times

    def _heats(self, count: int) -> tuple[int, list[int]]:
        """Returns the leader, and all that may be as fast."""
        times: Times = {at: [] for at in range(count)}
        deadline = self._now() + self._patience_s
        leader = 0
        for done in range(HEAT_ROUNDS):
            if len(times) == 1 or (done >= SURE_ROUNDS // 2 and self._now() > deadline):
                break
            self._round(times)
            rounds = zip(*times.values(), strict=True)
            pace = [statistics.median(one_round) for one_round in rounds]
            leader = min(times, key=lambda at: (slowdown(times[at], pace).median, min(times[at])))
            if done + 1 >= SURE_ROUNDS:
                ratios = {at: slowdown(own, times[leader]) for at, own in times.items()}
                times = {at: own for at, own in times.items() if ratios[at].low <= OUT}
                if all(ratios[at].high <= ratios[at].low * LEVEL for at in times):
                    break  # more rounds would tell nothing that matters
        return leader, list(times)

    def _round(self, times: Times) -> None:
        for at in self._order.sample(list(times), len(times)):
            times[at].append(self._turn(at))
