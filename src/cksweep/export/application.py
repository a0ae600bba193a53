"""A device's winners as a folder that an application builds against."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cksweep.devices.device import Device
from cksweep.errors import BadInput, located, warn
from cksweep.experiments.plan import METHOD
from cksweep.export.binaries import binaries_of
from cksweep.export.digests import Json
from cksweep.export.fastest import kernel_winner
from cksweep.export.folder import write_export
from cksweep.export.header import PREFIX
from cksweep.export.layers import COMMAND, Selection, title
from cksweep.export.manifest import describe, describe_device, identifiers, outside_header, stand_alone
from cksweep.problems.network import Coverage, Layer
from cksweep.report.tables import some_names
from cksweep.store.operations import stored_operation
from cksweep.store.schema import Record, Winner
from cksweep.store.scrubbing.results import Scrubber
from cksweep.tuning.running.builders import Build

UNTUNED = "it has not been tuned on this device; run `cksweep run --problems FILE` with the same options"


class Exported(NamedTuple):
    """What `export_kernels` wrote, and what it could not."""

    manifest: Json
    lacking: list[str]  # what should have an operation and has none: a line for each reason


def export_kernels(
    chosen: Selection,
    target: Path,
    *,
    plain: bool,
    builder: Device | None,
    prefix: str = PREFIX,
    embed: bool = False,
) -> Exported:
    """Writes the selection's winners into a folder as .cl files, a manifest and a C header.

    With a `builder`, which is the device itself, its binaries are written too. The header's names start with
    `prefix`, and with `embed` it holds the other files as well.
    """
    found = {
        key: best for key, record in chosen.records.items() if (best := kernel_winner(record, plain=plain))
    }
    newest = max(found, key=lambda key: found[key].measured_at, default=None)
    device = builder or (chosen.records[newest].task.device if newest else None)
    winners: dict[str, tuple[Record, Winner]] = {}
    reasons: dict[str, str] = {}  # why each other problem has no winner
    for key, record in chosen.records.items():
        if not (device and key in found):
            reasons[key] = _no_winner(record)
        elif objection := _objection(record, found[key], device):
            reasons[key] = objection
        else:
            winners[key] = record, found[key]
    reasons |= dict.fromkeys(chosen.untuned, UNTUNED)
    if not (device and winners):
        raise BadInput(f"nothing to export: {next(iter(reasons.values()), 'no layer has a program')}")

    titles = [title(record) for record, _ in winners.values()]
    names = dict(zip(winners, identifiers(titles), strict=True))
    operations = {}
    for key, (record, best) in winners.items():
        with located(title(record)):
            operations[names[key]] = stored_operation(record, best)

    files = {f"{name}.cl": stand_alone(stored)[0].encode() for name, stored in operations.items()}
    if builder:
        binaries = binaries_of(
            builder, [([Build(each.source, each.options)], each.executable()) for each in operations.values()]
        )
        files |= {f"{name}.bin": binary for name, binary in zip(operations, binaries, strict=True)}

    scrubber = Scrubber(chosen.records.values())
    layers, times = [], []
    missing: dict[str, list[Layer]] = {}  # by the reason
    for layer in chosen.layers:
        key = layer.problem or ""
        left_out = scrubber.message(reasons.get(key, layer.left_out))
        served_by = {"operation": names.get(key), "left_out": left_out}
        layers.append(layer.model_dump(exclude={"problem"}) | served_by)
        if key in winners:
            _, best = winners[key]
            times.append(best.median_s * layer.repeats)
        if key in reasons:
            missing.setdefault(reasons[key], []).append(layer)
    for layer in chosen.refused:
        missing.setdefault(layer.left_out, []).append(layer)
    if commands := [layer for layer in chosen.layers if layer.left_out == COMMAND]:
        warn(f"no kernel for {_names(commands)}: {COMMAND}")
    manifest = {
        "device": describe_device(device),
        "network": chosen.network and scrubber.setting(chosen.network),
        "total_s": sum(times),
        "coverage": Coverage.of(chosen.layers, winners)._asdict() if chosen.network else None,
        "prefix": prefix,
        "embedded": list(files) if embed else [],
        "layers": layers,
        "operations": [describe(name, stored, binary=bool(builder)) for name, stored in operations.items()],
    }
    write_export(target, manifest, files)
    return Exported(manifest, [f"{_names(group)}: {reason}" for reason, group in missing.items()])


def _names(layers: Sequence[Layer]) -> str:
    """Names the costliest of these layers, and says how many more there are."""
    costliest = sorted(layers, key=lambda layer: -layer.flops * layer.repeats)
    return some_names([layer.name for layer in costliest])


def _objection(record: Record, best: Winner, device: Device) -> str | None:
    """Says why a winner may not be exported for the device and its driver, if it may not."""
    tune_again = f"tune it again with `cksweep run {record.task.problem.program}`, or with its sweep"
    if record.method < METHOD:
        return f"an earlier release checked it less strictly; {tune_again}"
    if (record.task.device.driver, record.task.device.version) != (device.driver, device.version):
        return f"it was checked with another driver than {device.driver} ({device.version}); {tune_again}"
    return outside_header(Build(record.sources.get(best.variant, ""), best.options), record.task.device)


def _no_winner(record: Record) -> str:
    if record.best and record.best.clock == "own":
        return COMMAND
    if record.best:
        return "no configuration with plain arithmetic passed"
    return f"{record.status}: {record.message}"
