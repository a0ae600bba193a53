"""What became faster, slower or wrong between two results folders, and what changed between them."""

import math
import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from pydantic import Field

from cksweep.catalog.candidate import Settings
from cksweep.devices.device import Device
from cksweep.devices.selection import select
from cksweep.errors import BadInput
from cksweep.store.folders import Folder, place
from cksweep.store.schema import Measurement, Record, Result, Winner
from cksweep.store.scrubbing.texts import comparable_with
from cksweep.support.documents import Frozen
from cksweep.support.stats import Summary

Verdict = Literal["faster", "slower", "same", "unknown", "failing", "fixed"]
Cause = Literal["device", "driver", "kernel source", "program", "settings", "versions", "winner"]

Z = statistics.NormalDist().inv_cdf(0.995)  # of a two-sided 99% interval
# The least effects that count. A CPU shares its cores, and a phone's clock follows its temperature.
STEADY_EFFECT, UNSTEADY_EFFECT = 0.1, 0.4
VANISHED = "the device is not in the new folder"
DRIVER = ("platform", "driver", "platform_version", "version", "compiler")
HARDWARE = ("id", "name", "compute_units", "max_group_size", "local_bytes", "vector_width")


class Timing(NamedTuple):
    """A configuration's two measurements, which are taken at different moments."""

    samples_s: Sequence[float]  # of the final
    trial_s: float | None
    clock: str
    runs_s: Sequence[float] = ()  # the median of each repetition
    yardstick_s: float | None = None
    is_busy: bool = False

    @classmethod
    def of(cls, record: Result, winner: Measurement) -> "Timing":
        """Returns a winner's samples from the final, with its trial's median by the same clock."""
        trial_s = None
        if isinstance(record, Record) and isinstance(winner, Winner):
            trials = (t for t in record.trials if t.name == winner.name and t.clock == winner.clock)
            trial_s = next((trial.median_s for trial in trials if not trial.is_busy), None)
        runs_s = record.medians_s if record.repetitions else ()
        return cls(winner.samples_s, trial_s, winner.clock, runs_s, winner.yardstick_s, winner.is_busy)


class Judgement(Frozen):
    """The verdict on a new time against an old one, with the ratio that it rests on."""

    verdict: Verdict
    reason: str = ""
    ratio: float | None = None  # new time over old
    ratio_low: float | None = None
    ratio_high: float | None = None
    min_effect: float | None = None
    yardstick_ratio: float | None = None  # the same for the fixed kernel, on the same device and driver


class Change(Frozen):
    """Something that differs between two runs, and so may explain a verdict."""

    cause: Cause
    detail: str


class Row(Judgement):
    """The judgement of one problem on one device, with what changed."""

    program: str
    problem: str
    dtype: str
    factors: Settings = Field(default_factory=dict)
    old_device: str | None
    new_device: str | None
    old_median_s: float | None
    new_median_s: float | None
    changes: list[Change]
    unchecked: bool = False

    @property
    def is_regression(self) -> bool:
        return self.verdict in ("slower", "failing")


def ratio_interval(old: Sequence[float], new: Sequence[float]) -> Summary | None:
    """Returns Hodges and Lehmann's ratio of new to old, with the 99% interval of Mann and Whitney's test.

    It returns None if the samples are too few for any difference to pass that test.
    """
    ratios = sorted(after / before for before in old for after in new if before > 0 and after > 0)
    spread = math.sqrt(len(ratios) * (len(old) + len(new) + 1) / 12)
    drop = math.floor(len(ratios) / 2 - Z * spread - 0.5)
    if drop < 0:
        return None
    return Summary(statistics.median(ratios), ratios[drop], ratios[-1 - drop])


def default_effect(*devices: Device) -> float:
    """Returns the least change in time that counts, which is larger if any of the devices is unsteady."""
    return UNSTEADY_EFFECT if any(d.is_unsteady for d in devices) else STEADY_EFFECT


def judge(old: Timing, new: Timing, min_effect: float, *, same_driver: bool = False) -> Judgement:
    """Says whether the new time is slower, faster or the same, or that the samples cannot tell.

    A final's samples all share the machine's state of that moment, so the trials must agree with them, and
    so must every repetition. Under the same driver, a change that the yardstick shares is the machine's.
    """
    if old.is_busy or new.is_busy:
        runs = "both runs" if old.is_busy and new.is_busy else f"the {'old' if old.is_busy else 'new'} run"
        return Judgement(verdict="unknown", reason=f"the machine was busy in {runs}")
    if old.clock != new.clock:
        return Judgement(verdict="unknown", reason=f"timed by the {old.clock} clock, then by the {new.clock}")
    ratio = ratio_interval(old.samples_s, new.samples_s)
    if not ratio:
        return Judgement(verdict="unknown", reason="too few samples for the test")
    old_runs, new_runs = (each.runs_s or [statistics.median(each.samples_s)] for each in (old, new))
    if old.runs_s or new.runs_s:
        low, high = min(new_runs) / max(old_runs), max(new_runs) / min(old_runs)
        ratio = Summary(ratio.median, min(ratio.low, low), max(ratio.high, high))
    machine = (
        new.yardstick_s / old.yardstick_s if same_driver and new.yardstick_s and old.yardstick_s else None
    )
    bar = 1 + min_effect
    trial_ratio = new.trial_s / old.trial_s if new.trial_s and old.trial_s else ratio.median
    verdict: Verdict = "unknown"
    reason = ""
    if min(ratio.low, trial_ratio) > bar:
        verdict = "slower"
    elif max(ratio.high, trial_ratio) < 1 / bar:
        verdict = "faster"
    elif max(ratio.high, 1 / ratio.low, ratio.median**2, ratio.median**-2) <= bar:
        verdict = "same"  # and nearer to no change than to the bar
    elif ratio.low > bar or ratio.high < 1 / bar:
        reason = f"the same configurations' trials give a ratio of {trial_ratio:.2f}"
    else:
        reason = f"not surely the same, nor past {min_effect:.0%}"
    median, low, high = ratio
    if machine and (
        (verdict == "slower" and low / machine <= bar < machine)
        or (verdict == "faster" and high / machine >= 1 / bar > machine)
    ):
        busy = "new" if verdict == "slower" else "old"
        verdict = "unknown"
        reason = f"the machine was busy in the {busy} run: the yardstick kernel's ratio is {machine:.2f} too"
    return Judgement(
        verdict=verdict,
        reason=reason,
        ratio=median,
        ratio_low=low,
        ratio_high=high,
        min_effect=min_effect,
        yardstick_ratio=machine,
    )


def judge_again(old: Timing, new: Timing, was: Device, now: Device) -> Judgement:
    """Judges a time that was just taken against a stored one, whose device may have been scrubbed."""
    same_driver = was.fingerprint() == comparable_with(was, now).fingerprint()
    return judge(old, new, default_effect(was, now), same_driver=same_driver)


def compare_folders(
    old: Folder, new: Folder, patterns: Sequence[str] = (), min_effect: float | None = None
) -> list[Row]:
    """Returns a judged row for each device and problem in either folder."""
    devices = _devices([*old.results, *new.results])
    if not devices:
        raise BadInput("neither folder holds results")
    wanted = {device.id for device in select(devices, patterns)}
    before, after = ({place(r): r for r in each.results if r.task.device.id in wanted} for each in (old, new))
    partners = _partners(_devices(before.values()), _devices(after.values()))
    before = {(partners.get(id_, id_), work): record for (id_, work), record in before.items()}
    if not before.keys() & after.keys():
        old_ids = ", ".join(device.id for device in _devices(old.results))
        new_ids = ", ".join(device.id for device in _devices(new.results))
        raise BadInput(
            f"{old.path} ({old_ids}) and {new.path} ({new_ids}) have no problem on a device in common. "
            "To compare two different devices, name each with --device"
        )
    present = {id_ for id_, _ in after}
    rows = []
    for id_, work in before | after:
        row = _row(before.get((id_, work)), after.get((id_, work)), min_effect)
        if row.old_median_s and id_ not in present:
            row = row.model_copy(update={"verdict": "failing", "reason": VANISHED})
        rows.append(row)
    return rows


def _devices(records: Iterable[Result]) -> list[Device]:
    return list({record.task.device.id: record.task.device for record in records}.values())


def _partners(old: Sequence[Device], new: Sequence[Device]) -> dict[str, str]:
    """Maps old ids to new ones. Devices pair by id, then by name, then if only one is left on each side."""
    partners: dict[str, str] = {}
    for field in ("id", "name", ""):  # no device has a field "", so all agree in it
        old_left = [device for device in old if device.id not in partners]
        new_left = [device for device in new if device.id not in partners.values()]
        for device in old_left:
            value = getattr(device, field, None)
            old_alike = [d for d in old_left if getattr(d, field, None) == value]
            new_alike = [d for d in new_left if getattr(d, field, None) == value]
            if len(old_alike) == len(new_alike) == 1:
                partners[device.id] = new_alike[0].id
    return partners


def _row(old: Result | None, new: Result | None, min_effect: float | None) -> Row:
    task = next(record for record in (new, old) if record).task
    problem = task.problem
    return Row(
        **_judge_records(old, new, min_effect).model_dump(),
        program=problem.program,
        problem=problem.label,
        dtype=problem.dtype,
        factors=task.treatment.factors,
        old_device=old.task.device.id if old else None,
        new_device=new.task.device.id if new else None,
        old_median_s=old.best.median_s if old and old.best else None,
        new_median_s=new.best.median_s if new and new.best else None,
        changes=[*changes(old, new)] if old and new else [],
        unchecked=any(record and record.best and not record.best.is_checked for record in (old, new)),
    )


def _judge_records(old: Result | None, new: Result | None, min_effect: float | None) -> Judgement:
    if not (old and new):
        return Judgement(verdict="unknown", reason=f"only in the {'old' if old else 'new'} folder")
    if not new.best:
        reason = f"{old.status}, now {new.status}: {new.message}"
        return Judgement(verdict="failing" if old.best else "unknown", reason=reason)
    if not old.best:
        return Judgement(verdict="fixed", reason=f"was {old.status}")
    if min_effect is None:
        min_effect = default_effect(old.task.device, new.task.device)
    if old.best.is_checked != new.best.is_checked:
        return Judgement(
            verdict="unknown", reason=f"the {'new' if old.best.is_checked else 'old'} one is unchecked"
        )
    same_driver = old.task.device.fingerprint() == new.task.device.fingerprint()
    return judge(Timing.of(old, old.best), Timing.of(new, new.best), min_effect, same_driver=same_driver)


def device_changes(old: Device, new: Device) -> Iterator[Change]:
    """Yields what differs between two devices' hardware, drivers and environment variables."""

    def hardware(device: Device) -> dict[str, Any]:
        remote = device.host.model_dump(include={"model", "soc", "system", "build"}) if device.host else {}
        return {field: getattr(device, field) for field in HARDWARE} | remote

    def driver(device: Device) -> dict[str, Any]:
        return {field: getattr(device, field) for field in DRIVER}

    yield from _differences("device", hardware(old), hardware(new))
    yield from _differences("driver", driver(old), driver(new))
    yield from _differences("settings", old.environment, new.environment)


def changes(old: Result, new: Result) -> Iterator[Change]:
    """Yields what differs between two records of a problem: device, source, settings and winner."""
    yield from device_changes(old.task.device, new.task.device)
    old_sources, new_sources = (each.sources if isinstance(each, Record) else {} for each in (old, new))
    if edited := [name for name, text in old_sources.items() if new_sources.get(name, text) != text]:
        yield Change(cause="kernel source", detail=f"{old.task.problem.program}: {', '.join(edited)}")
    elif old.program_digest and new.program_digest and old.program_digest != new.program_digest:
        detail = f"{old.task.problem.program}: its YAML, its Python or a variant that only one run tried"
        yield Change(cause="program", detail=detail)
    yield from _differences("settings", _settings(old), _settings(new))
    if old.versions and new.versions:
        yield from _differences("versions", old.versions, new.versions)
    if old.best and new.best and old.name != new.name:
        detail = f"{new.name}, not {old.name}"
        trials = new.trials if isinstance(new, Record) else []
        if failures := [trial for trial in trials if trial.failed and trial.name == old.name]:
            detail += f", which is now {failures[0].status}"
        yield Change(cause="winner", detail=detail)


def _settings(record: Result) -> dict[str, Any]:
    task = record.task
    data = {"seed": task.problem.seed, "own data": task.problem.own_data}
    method = {"caches": task.caches, "method": record.method}
    fixed = {"configurations": "; ".join(each.name for each in task.restriction.configurations)}
    return task.budget.model_dump() | task.restriction.model_dump() | fixed | data | method


def _differences(cause: Cause, old: dict[str, Any], new: dict[str, Any]) -> Iterator[Change]:
    def shown(value: object) -> str:
        if value in (None, "", {}):
            return "unset"
        return f"{value:g}" if isinstance(value, float) else str(value)

    if names := [name for name in old | new if old.get(name) != new.get(name)]:
        detail = "; ".join(f"{name} {shown(old.get(name))} -> {shown(new.get(name))}" for name in names)
        yield Change(cause=cause, detail=detail)
