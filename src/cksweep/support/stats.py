"""What can be said of a series of times, assuming no distribution."""

import itertools
import math
import statistics
from collections.abc import Sequence
from typing import Literal, NamedTuple

Doubt = Literal["busy", "noisy", "drifting", "overflow", "underflow", "unchecked", "untuned"]
STEADY = 0.05  # the most that an interval's half-width, or a drift, may be of the median


class Summary(NamedTuple):
    """A median, and the bounds of its 95% interval."""

    median: float
    low: float
    high: float

    @property
    def is_noisy(self) -> bool:
        return self.high - self.low > 2 * STEADY * self.median

    def over(self, other: "Summary") -> "Summary":
        """Returns the ratio to another, between the extremes that the two intervals allow."""
        return Summary(self.median / other.median, self.low / other.high, self.high / other.low)


EQUAL = Summary(1.0, 1.0, 1.0)


def summarise(samples: Sequence[float]) -> Summary:
    """Returns the median and its 95% interval from order statistics.

    With fewer than six samples the interval is their range, which covers less.
    """
    ordered = sorted(samples)
    n = len(samples)
    drop = 0  # samples left out at each end
    tail = 1 + n  # over 2^n, the chance that at most drop + 1 samples lie below the true median
    while tail / 2**n <= 0.025:
        drop += 1
        tail += math.comb(n, drop + 1)
    return Summary(statistics.median(ordered), ordered[drop], ordered[-1 - drop])


def tails(samples: Sequence[float]) -> dict[str, float]:
    """Returns p90 and p99 by the nearest rank, and the number of samples, as a model's record names them."""
    ordered = sorted(samples)
    ranks = {f"p{percent}_s": math.ceil(percent * len(ordered) / 100) for percent in (90, 99)}
    return {name: ordered[rank - 1] for name, rank in ranks.items()} | {"runs": len(ordered)}


def slowdown(times: Sequence[float], base: Sequence[float]) -> Summary:
    """Summarises the ratios of two series taken in turns. Noise that a pair shares cancels in its ratio."""
    return summarise([time / other for time, other in zip(times, base, strict=True)])


def doubts(samples: Sequence[float]) -> list[Doubt]:
    """Lists the reasons to distrust a series: a wide interval, or a trend."""
    found: list[Doubt] = []
    if summarise(samples).is_noisy:
        found.append("noisy")
    if _drifts(samples):
        found.append("drifting")
    return found


def _drifts(samples: Sequence[float]) -> bool:
    """Says whether Mann and Kendall's test finds a trend at 1%, and the halves differ enough to matter."""
    n = len(samples)
    pairs = list(itertools.combinations(samples, 2))
    rises = sum(later > earlier for earlier, later in pairs)
    falls = sum(later < earlier for earlier, later in pairs)
    deviation = math.sqrt(n * (n - 1) * (2 * n + 5) / 18)  # of rises - falls, where there is no trend
    if abs(rises - falls) <= 2.58 * deviation:
        return False
    first_half = statistics.median(samples[: n // 2])
    second_half = statistics.median(samples[n // 2 :])
    return abs(second_half / first_half - 1) > STEADY
