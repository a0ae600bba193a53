"""`cksweep export`."""

import json
import os
from argparse import Namespace
from pathlib import Path

from cksweep.catalog.candidate import config_text
from cksweep.catalog.loading import Catalog
from cksweep.cli.arguments import Commands
from cksweep.cli.problems import add_reading, reading_of
from cksweep.devices.device import Device
from cksweep.devices.selection import select, usable_devices
from cksweep.errors import BadInput, DeviceError, warn
from cksweep.experiments.work import whole_models
from cksweep.export import llama_bench, results
from cksweep.export.fastest import usable
from cksweep.export.layers import Selection, of_device, of_network, outdated, with_fastest_plain
from cksweep.export.results import export_results
from cksweep.problems.network import Coverage
from cksweep.problems.variables import Variables, read_variables
from cksweep.report import cells
from cksweep.report.output.terminal import tell
from cksweep.store.folders import Folder, read_folder

FORMATS = {
    "kernels": "for an application; the default",
    **{name: result_format.about for name, result_format in results.FORMATS.items()},
    llama_bench.KIND: llama_bench.ABOUT,
}


def add_commands(commands: Commands) -> None:
    command = commands.add(export, "json", "device", "results")
    add = command.add_argument
    add("target", type=Path, nargs="?", default=Path("export"), metavar="DIR", help="default: export")
    add("--network", type=Path, metavar="FILE", help="only this network's layers (default: every winner)")
    add("--whole", action="store_true", help="all of --network as `cksweep infer` ran it, with its weights")
    add("--input", dest="sample", metavar="F.npz", help="the inputs that `cksweep infer --input` was given")
    add("--binaries", action="store_true", help="also the device's compiled programs; it must be reachable")
    add("--plain", action="store_true", help="the winners with plain arithmetic")
    add("--portable", action="store_true", help="only the results that were tuned with --portable")
    add("--prefix", metavar="NAME", help="start the header's names with NAME_ instead of tuned_")
    add("--embed", action="store_true", help="put the sources and any binaries into the header as well")
    add(
        "--format",
        dest="kind",
        type=str.lower,
        choices=FORMATS,
        default="kernels",
        help=", ".join(f"{name} ({about})" for name, about in FORMATS.items()),
    )
    add_reading(command, flag="--network-format")


def export(args: Namespace) -> int:
    """Write a device's winners as .cl files, a manifest and a C header, or results as T4 or CK JSON."""
    if args.target.exists() and not args.target.is_dir():
        raise BadInput(f"{args.target} is not a folder")
    for option in ("binaries", "prefix", "embed", "whole"):
        if getattr(args, option) and args.kind != "kernels":
            raise BadInput(f"--{option} does not go with --format {args.kind}")
    folder = usable(read_folder(args.results), portable=args.portable)
    catalog = Catalog()
    variables = read_variables(os.environ, catalog)
    stored = list({record.task.device.id: record.task.device for record in folder.results}.values())
    devices = select(stored, args.device or variables.devices, variables.platform_id, variables.device_id)
    if args.plain:
        folder = with_fastest_plain(folder)
    if args.whole:
        return _write_model(args, folder, _only(devices), catalog, variables)
    if args.kind == llama_bench.KIND:
        return _write_tests(args, folder, devices)
    selections = _selections(args, folder, devices, catalog, variables)
    for selection in selections:
        for line in outdated(selection, catalog):
            warn(line)
    if args.kind != "kernels":
        return _write_results(args, selections)
    return _write_kernels(args, selections[0], _only(devices), variables)


def _only(devices: list[Device]) -> Device:
    if len(devices) > 1:
        raise BadInput(
            f"kernels are for one device; choose with --device: {', '.join(d.id for d in devices)}"
        )
    return devices[0]


def _write_model(
    args: Namespace, folder: Folder, device: Device, catalog: Catalog, variables: Variables
) -> int:
    if not args.network:
        raise BadInput("--whole goes with --network FILE")
    problems = whole_models(args.network, reading_of(args), variables)
    from cksweep.export.header import PREFIX, parse_prefix
    from cksweep.export.whole_model import checked_record, export_model  # the other commands need no onnx

    prefix = PREFIX if args.prefix is None else parse_prefix(args.prefix)
    records = [checked_record(folder, device, problem, plain=args.plain) for problem in problems]
    reached = _reach(device, variables) if args.binaries else None
    manifest = export_model(records, args.target, catalog, builder=reached, prefix=prefix, embed=args.embed)
    if args.json:
        print((args.target / "manifest.json").read_text(), end="")
    else:
        (operation,) = manifest["operations"]
        lines, entries = [], operation["entry_points"]
        timed = [entries["decode"]] if "language" in manifest["model"] else entries.values()
        for entry, result in zip(timed, manifest["model"]["results"], strict=True):
            count = sum(end - start for start, end in entry["batches"])
            launches = "1 launch" if count == 1 else f"{count} launches"
            lines.append(
                f"all of {result['problem']}, as {launches}, in {cells.duration(result['median_s'])}"
            )
        tell(f"Wrote {args.target} for {device.id}: {'; '.join(lines)}.")
        if operation["arithmetic"]:
            tell(f"With other arithmetic, which `cksweep infer --plain` avoids: {operation['arithmetic']}")
    return 0


def _write_kernels(args: Namespace, selection: Selection, device: Device, variables: Variables) -> int:
    from cksweep.export.application import export_kernels  # the other commands need no templates
    from cksweep.export.header import PREFIX, parse_prefix

    prefix = PREFIX if args.prefix is None else parse_prefix(args.prefix)
    reached = _reach(device, variables) if args.binaries else None
    manifest, lacking = export_kernels(
        selection, args.target, plain=args.plain, builder=reached, prefix=prefix, embed=args.embed
    )
    for line in lacking:
        warn(f"no kernel for {line}")
    layers, operations = manifest["layers"], manifest["operations"]
    if args.json:
        print((args.target / "manifest.json").read_text(), end="")
    else:
        tell(f"Wrote {args.target} for {device.id}.")
        tell(
            f"Operations: {len(operations)}. "
            f"Layers that they serve: {sum(bool(layer['operation']) for layer in layers)} of {len(layers)}, "
            f"in {cells.duration(manifest['total_s'])}."
        )
        if coverage := manifest["coverage"]:
            tell(f"Of {manifest['network']}, that covers {Coverage(**coverage)}.")
        else:
            tell("With --network FILE, this also says how much of a network that covers.")
        if other := [f"{op['name']} ({op['arithmetic']})" for op in operations if op["arithmetic"]]:
            tell(f"With other arithmetic, which --plain avoids: {', '.join(other)}")
        if studied := [f"{op['name']} ({config_text(op['factors'])})" for op in operations if op["factors"]]:
            tell(f"The fastest of a study's combinations: {', '.join(studied)}")
    return int(bool(lacking))


def _selections(
    args: Namespace, folder: Folder, devices: list[Device], catalog: Catalog, variables: Variables
) -> list[Selection]:
    from cksweep.networks.gathering import network_problems

    reading = reading_of(args)
    if not args.network:
        if reading.model_fields_set:
            raise BadInput("the options for reading a network's file go with --network FILE")
        return [of_device(folder, device, plain=args.plain) for device in devices]
    network, problems, _ = network_problems(args.network, catalog, reading, variables)
    return [of_network(folder, device, network, problems, plain=args.plain) for device in devices]


def _write_tests(args: Namespace, folder: Folder, devices: list[Device]) -> int:
    if args.network:
        raise BadInput(f"--format {args.kind} writes every language model's tests, and takes no --network")
    records = [record for record in folder.models if record.task.device.id in {each.id for each in devices}]
    file = str(llama_bench.export_tests(records, args.target))
    print(json.dumps({"files": [file]}, indent=1) if args.json else file)
    return 0


def _write_results(args: Namespace, selections: list[Selection]) -> int:
    files: list[str] = []
    for selection in selections:
        files += map(str, export_results(selection, args.target, args.kind, plain=args.plain))
    if not files:
        raise BadInput(f"nothing to export: {args.results} has no measurement of these problems")
    if untuned := sum(len(each.untuned) for each in selections):
        warn(f"problems that have not been tuned, and are left out: {untuned}")
    print(json.dumps({"files": files}, indent=1) if args.json else "\n".join(files))
    return int(bool(untuned))


def _reach(stored: Device, variables: Variables) -> Device:
    """Returns the usable device that has the stored one's id."""
    for device in usable_devices(variables.remotes, [stored.id]):
        if device.id == stored.id:
            return device
    hint = "" if stored.transport == "local" else "; attach it, or name it in CK_REMOTES"
    raise DeviceError(f"--binaries needs {stored.id} itself, which is not here{hint}")
