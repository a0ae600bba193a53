"""A device's measured limits, and how near a result comes to them."""

from collections.abc import Sequence
from typing import NamedTuple

from cksweep.store.models import Record


class Roofline(NamedTuple):
    gflops: float
    gbps: float
    latency_s: float

    def share(self, record: Record) -> float | None:
        """The least time that the limits allow, over the time taken. Caches and matrix units can pass 1."""
        problem = record.task.problem
        least = max(problem.flops / self.gflops / 1e9, problem.bytes_moved / self.gbps / 1e9, self.latency_s)
        return least / record.best.median_s if record.best else None


def rooflines(probes: Sequence[Record]) -> dict[str, Roofline]:
    """By device id, for each device that completed all of its probes."""
    result = {}
    for device in {record.task.device.id for record in probes}:
        own = sorted(
            (r for r in probes if r.task.device.id == device), key=lambda r: r.task.problem.bytes_moved
        )
        winners = [record.best for record in own if record.best]
        if len(winners) == len(own):
            result[device] = Roofline(max(w.gflops for w in winners), winners[-1].gbps, winners[0].median_s)
    return result
