"""A device's measured limits, and how near a result comes to them."""

from collections.abc import Sequence
from typing import NamedTuple

from cksweep.store.schema import Record
from cksweep.support.groups import grouped

SLACK = 1.1  # a result this many times a limit is past it, and not merely lucky
READING = 2  # the probe copies; where a write first fetches its line, reading alone can be this much faster
TOO_LOW = "probe too low"
SHARE = (
    "A share of the limit is the least time that the device's measured plain float32 rate, main memory and "
    "launch time allow, over the time taken. It passes 100% where the data stays in a cache, or where matrix "
    "units, a narrower type or Winograd's method do the arithmetic."
)
DOUBT = (
    "Plain kernels ran faster than this, so the device was busy while it was probed. "
    "The next sweep that measures anything on it probes it again."
)
BUSY = "The machine was busy while it was probed. The next sweep on a quiet machine probes it again."


class Roofline(NamedTuple):
    """A device's measured peak arithmetic, memory bandwidth and launch time."""

    gflops: float
    gbps: float
    latency_s: float
    doubt: str = ""  # why these are not to be trusted

    def share(self, record: Record) -> float | None:
        """Returns the least time that the limits allow, over the time taken.

        Caches and matrix units can take it past 1.
        """
        problem = record.task.problem
        arithmetic_s = problem.flops / self.gflops / 1e9
        memory_s = problem.bytes_moved / self.gbps / 1e9
        least = max(arithmetic_s, memory_s, self.latency_s)
        return least / record.best.median_s if record.best else None

    def share_note(self, record: Record) -> str:
        """Says why the share is in doubt, or how it can be over 100%."""
        if not record.best:
            return ""
        if self.doubt:
            return TOO_LOW
        share = self.share(record) or 0
        if record.best.gflops > SLACK * self.gflops:
            return "other arithmetic"
        if share > SLACK:
            return "from cache, or probe too low"
        return "within the probe's noise" if round(share, 2) > 1 else ""


class Probes(NamedTuple):
    """The records that give one device's limits."""

    peak: Record
    bandwidth: Record
    launch: Record

    def refuted(self, records: Sequence[Record]) -> list[Record]:
        """Returns the probes that one of these results beats, with no cache or matrix unit to explain it."""
        peak, bandwidth = self.peak.best, self.bandwidth.best
        assert peak and bandwidth
        probe_bytes = self.bandwidth.task.problem.bytes_moved
        found = {}
        for record in records:
            best, task = record.best_plain, record.task
            if not best or task.device.id != self.peak.task.device.id:
                continue
            if task.problem.dtype == "float32" and best.gflops > SLACK * peak.gflops:
                found["peak"] = self.peak
            uncached = task.caches == "cold" or task.problem.bytes_moved >= probe_bytes
            if uncached and best.gbps > READING * SLACK * bandwidth.gbps:
                found["bandwidth"] = self.bandwidth
        return list(found.values())


def probes_by_device(probes: Sequence[Record]) -> dict[str, Probes]:
    """Sorts out the probes of each device that completed all of its own."""
    result = {}
    for device, own in grouped(probes, lambda record: record.task.device.id).items():
        own.sort(key=lambda record: record.task.problem.bytes_moved)
        rates = [record.best.gflops for record in own if record.best]
        if len(rates) == len(own):
            fastest = own[rates.index(max(rates))]
            result[device] = Probes(peak=fastest, bandwidth=own[-1], launch=own[0])
    return result


def rooflines(probes: Sequence[Record], records: Sequence[Record] = ()) -> dict[str, Roofline]:
    """Returns each device's limits by its id. `records` are the results to hold them against."""
    result = {}
    for device, own in probes_by_device(probes).items():
        peak, bandwidth, launch = (record.best for record in own)
        if peak and bandwidth and launch and peak.gflops and bandwidth.gbps:
            doubt = DOUBT if own.refuted(records) else ""
            if any(probe.is_busy for probe in own):
                doubt = BUSY
            result[device] = Roofline(peak.gflops, bandwidth.gbps, launch.median_s, doubt)
    return result
