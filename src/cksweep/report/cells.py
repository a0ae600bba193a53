"""Numbers and names as a reader sees them."""

import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Self

from cksweep.catalog.candidate import config_text
from cksweep.devices.device import Device
from cksweep.experiments.experiment import Budget
from cksweep.problems.problem import Problem
from cksweep.store.schema import Measurement, ModelRecord, Result, Transferred, Winner
from cksweep.support.stats import EQUAL, Summary

NO_LIMIT_S = 1e6  # the time of a budget that has only trials
# What drivers add to a name, and a reader does not need.
CLUTTER = re.compile(r"^(pthread|basic|cpu(-[a-z0-9-]+)?)-|\((R|TM)\)| CPU @ .*| \d+-Core Processor")


class Figure(str):
    """A cell's text with the numbers behind it, by which a table is sorted, and which a saved table holds.

    Each number's name follows its column's, as in "median low (s)".
    """

    numbers: Mapping[str, float | str]

    def __new__(cls, text: str, numbers: Mapping[str, float | str]) -> Self:
        figure = super().__new__(cls, text)
        figure.numbers = numbers
        return figure

    def noted(self, *notes: str) -> "Figure":
        """Adds whichever of these warnings are not empty."""
        note = ", ".join(filter(None, notes))
        return Figure(f"{self}, {note}", {**self.numbers, "note": note}) if note else self


def duration(seconds: float) -> Figure:
    """Formats a time in s, ms or µs."""
    return Figure(_with_prefix(seconds, "s"), {"(s)": seconds})


def _with_prefix(value: float, unit: str) -> str:
    if not value:
        return f"0 {unit}"
    if value >= 1:
        return f"{figure(value)} {unit}"
    if value >= 1e-3:
        return f"{figure(value * 1e3)} m{unit}"
    return f"{figure(value * 1e6)} µ{unit}"


def marked(shown: Figure, is_busy: bool) -> Figure:
    """Adds the mark of a time that was taken on a busy machine."""
    return Figure(f"{shown} (busy)", {**shown.numbers, "note": "busy"}) if is_busy else shown


def time(best: Measurement, repeats: int = 1) -> Figure:
    """Formats a winner's time for so many repeats, with its mark if it has one."""
    return marked(duration(repeats * best.median_s), best.is_busy)


def interval(best: Measurement) -> Figure:
    """Formats the 95% interval of a winner's time."""
    return Figure(bounds(best.time, duration), {"low (s)": best.ci_low_s, "high (s)": best.ci_high_s})


def figure(value: float) -> str:
    """Formats a number to three significant digits, without an exponent."""
    if value >= 99.95:
        return f"{value:,.0f}"
    if value >= 9.995:
        return f"{value:.1f}"
    if value >= 0.1:
        return f"{value:.2f}"
    return f"{value:,.4f}"


def bounds(summary: Summary, format_: Callable[[float], str] = figure) -> str:
    """Formats the interval of a ratio, or with another `format_` that of anything else."""
    return f"{format_(summary.low)} to {format_(summary.high)}"


def relation(speed: float, other: str = "") -> Figure:
    """Words how many times as fast something is, as in "1.16x faster", or "1.09x slower than" the `other`."""
    times = figure(max(speed, 1 / speed))
    text, joint = (
        (f"{times}x {'faster' if speed > 1 else 'slower'}", "than") if times != "1.00" else ("as fast", "as")
    )
    return Figure(f"{text} {joint} {other}" if other else text, {"speed": speed})


def span(speed: Summary) -> str:
    """Words a speed's interval in the sense of its `relation`: times faster, or else times slower."""
    return bounds(speed if speed.median >= 1 else EQUAL.over(speed))


def compared(speed: Summary, *warnings: str) -> Figure:
    """Words a speed with its interval, and with whatever casts doubt on it."""
    numbers = {"speed": speed.median, "speed low": speed.low, "speed high": speed.high}
    doubt = "too close to call" if speed.low <= 1 <= speed.high else ""
    return Figure(f"{relation(speed.median)} ({span(speed)})", numbers).noted(doubt, *warnings)


def mean(ratios: Iterable[Summary]) -> Summary:
    """Returns the geometric mean of ratios, between those of their bounds."""
    return Summary(*map(statistics.geometric_mean, zip(*ratios, strict=True)))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def budget(limits: Budget) -> str:
    seconds = f" or {limits.seconds:,.10g} s" if limits.seconds < NO_LIMIT_S else ""
    return f"up to {counted(limits.trials, 'trial')}{seconds}"


def speed(best: Measurement) -> str:
    """Formats the rate that bounds the problem: GFLOP/s, or GB/s if there is little arithmetic a byte."""
    if not (best.gflops or best.gbps):  # a command need not say what it does
        return "no rate"
    return f"{figure(best.gflops)} GFLOP/s" if best.gflops > 2 * best.gbps else f"{figure(best.gbps)} GB/s"


def energy(joules: float | None) -> str:
    """Formats an energy in J, mJ or µJ."""
    return Figure(_with_prefix(joules, "J"), {"(J)": joules}) if joules else "unknown"


def error(relative: float | None) -> str:
    """Formats a relative error. There is none without a reference."""
    return "unknown" if relative is None else Figure(f"{relative:.1e}", {"": relative})


def size(nbytes: int) -> Figure:
    amount, unit = (nbytes / 2**20, "MiB") if nbytes >= 2**20 else (nbytes / 2**10, "KiB")
    return Figure(f"{figure(amount)} {unit}", {"(bytes)": nbytes})


def cosine(value: float) -> Figure:
    return Figure(f"{value:.5f}", {"": value})


def arithmetic(best: Winner | Transferred, *more: str) -> str:
    """Names the variant, and in brackets any unusual arithmetic or tolerance, and the notes in `more`."""
    notes = [
        best.arithmetic if best.arithmetic not in best.variant else "",
        f"tolerance x{best.tolerance:g}" if best.tolerance != 1 else "",
        *more,
    ]
    return f"{best.variant} ({', '.join(filter(None, notes))})" if any(notes) else best.variant


def variant(best: Winner) -> str:
    """Names the variant as `arithmetic` does, and notes an unusual check, rounding or clock, and heat."""
    throttled = "throttled" if best.conditions and best.conditions.throttled else ""
    clock = f"{best.clock} clock" if best.clock in ("wall", "scaled") else ""
    quirks = [quirk for quirk in best.quirks if quirk != "flushes float32"]  # the usual limits allow that
    return arithmetic(best, best.check, *quirks, clock, throttled)


def setup(record: ModelRecord) -> str:
    """Says whether a whole model was fused, and in brackets any unusual arithmetic and heat."""
    best = record.best
    throttled = "throttled" if best and best.conditions and best.conditions.throttled else ""
    notes = ", ".join(filter(None, [best.arithmetic if best else "", throttled]))
    return f"{record.setup.variant} ({notes})" if notes else record.setup.variant


def constants(best: Winner) -> str:
    """Says how long `prepare` takes, and which inputs it takes as constant."""
    time = duration(best.prepare_s) if best.prepare_s else ""
    return f"{time} for {', '.join(best.constants)}" if best.constants else time


def ties(best: Winner) -> str:
    """Lists the configurations that tied with the winner."""
    return "; ".join(f"{tie.variant} {config_text(tie.config)}" for tie in best.ties)


def driver(device: Device) -> str:
    """Names a device's platform briefly."""
    return "PoCL" if device.is_pocl else CLUTTER.sub("", device.platform)


def device_names(devices: Sequence[Device], origins: Mapping[str, str] | None = None) -> dict[str, str]:
    """Gives each device a name that no other has, by its id. `origins` say where some of them come from.

    A name has the hardware, a CPU's driver, a remote's model and the origin, and more only where it must.
    """
    hardware = {d.id: CLUTTER.sub("", d.generation or d.name).strip() or d.id for d in devices}
    notes = {}
    for device in devices:
        platforms = {other.platform for other in devices if hardware[other.id] == hardware[device.id]}
        notes[device.id] = [
            driver(device) if device.type == "cpu" or len(platforms) > 1 else "",
            device.host.model if device.host else device.node,
            (origins or {}).get(device.id, ""),
        ]

    def name(id_: str, *more: str) -> str:
        remarks = ", ".join(filter(None, [*notes[id_], *more]))
        return f"{hardware[id_]} ({remarks})" if remarks else hardware[id_]

    uses = Counter(map(name, hardware))
    # An id ends in a digest, and then in the name of any folder that it came from.
    ends = {id_: re.sub(r"^[^@]*-", "", id_) for id_ in hardware}
    tails = Counter(name(id_, ends[id_]) for id_ in hardware)
    apart = {id_: ends[id_] if tails[name(id_, ends[id_])] == 1 else id_ for id_ in hardware}
    return {id_: name(id_) if uses[name(id_)] == 1 else name(id_, apart[id_]) for id_ in hardware}


def host(device: Device) -> str:
    """Says where a device is: in this machine, or in which remote system."""
    remote = device.host
    if not remote:
        return "this machine"
    return ", ".join(filter(None, [remote.model, remote.soc, remote.system, str(device.remote or "")]))


def title(record: Result) -> str:
    """Names a record's problem by its program and label, any dtype but float32, and any factors' levels."""
    cell = record.task.treatment.cell
    return f"{problem_title(record.task.problem)} ({cell})" if cell else problem_title(record.task.problem)


def problem_title(problem: Problem) -> str:
    return problem.title if problem.dtype == "float32" else f"{problem.title} {problem.dtype}"
