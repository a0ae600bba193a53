"""`cksweep devices`, `programs` and `describe`."""

import json
import os
import re
from argparse import Namespace
from collections.abc import Mapping

from cksweep.catalog.description import Description, InputSpec, VariantSpec
from cksweep.catalog.loading import Catalog
from cksweep.cli.arguments import Commands
from cksweep.devices.discovery import NO_DEVICE
from cksweep.devices.selection import usable_devices
from cksweep.errors import BadInput, DeviceError, printable, warn
from cksweep.problems.variables import GENERAL, named_remotes
from cksweep.report.output.terminal import show, tell
from cksweep.report.tables import Table, device_table

REFERENCE_NOTE = """\
`cksweep programs --markdown` writes this page from each `program.yaml`. An input is set by one of its
variables, or by its name in an experiment file. Tensors are row-major, and `--input` and `--save` use their
names. float16 is a storage type, which needs no extension: sums are float32 unless a variant says otherwise.\
"""


def add_commands(commands: Commands) -> None:
    commands.add(devices, "json")
    commands.add(programs, "json").add_argument(
        "--markdown", action="store_true", help="print the reference page on all programs and variables"
    )
    commands.add(describe, "json").add_argument("program", metavar="PROGRAM")


def devices(args: Namespace) -> int:
    """List the OpenCL devices, and say why any driver or remote is unusable."""
    found = usable_devices(named_remotes(os.environ))
    if args.json:
        print(json.dumps([device.model_dump() for device in found], indent=1))
    else:
        show(device_table(found))
    if not found:
        raise DeviceError(NO_DEVICE)
    return 0


def programs(args: Namespace) -> int:
    """List the built-in programs and those under ./programs."""
    catalog = Catalog()
    entries = []
    for name, folder in catalog.folders.items():
        try:
            about = catalog.description(name)
        except BadInput as error:
            warn(str(error))
        else:
            entries.append(
                {"name": name, "summary": about.summary, "variants": [*about.variants], "folder": str(folder)}
            )
    if args.json:
        print(json.dumps(entries, indent=1))
    elif args.markdown:
        print(_reference_page(catalog.readable()), end="")
    else:
        rows = [[str(e["name"]), str(e["summary"]), ", ".join(e["variants"])] for e in entries]
        show(Table("Programs", ["name", "summary", "variants"], rows, "`cksweep describe NAME` says more."))
    return 0


def describe(args: Namespace) -> int:
    """Show a program's inputs, variables, variants and parameters."""
    program = Catalog().program(args.program)
    about = program.description
    if args.json:
        inputs = {
            name: spec.model_dump() | {"default": None if spec.default is None else spec.parse(spec.default)}
            for name, spec in about.inputs.items()
        }
        print(json.dumps({"name": program.name, **about.model_dump(), "inputs": inputs}, indent=1))
        return 0
    lines = [f"{program.name}: {about.summary}", about.tensors, f"Types: {', '.join(about.dtypes)}."]
    tell("\n".join(filter(None, lines)))
    print(printable(f"Folder: {program.folder}\n"))  # not wrapped, since a path may hold spaces
    show(*_tables(about), _general_table())
    return 0


def _tables(about: Description) -> list[Table]:
    inputs = [_input_row(name, spec) for name, spec in about.inputs.items()]
    variants = [_variant_row(name, spec) for name, spec in about.variants.items()]
    return [
        Table("Inputs", ["name", "variables", "default", "range", "meaning"], inputs),
        Table("Variants", ["name", "devices", "summary", "parameters"], variants),
    ]


def _general_table() -> Table:
    return Table("Variables of every program", ["name", "meaning"], [[*item] for item in GENERAL.items()])


def _reference_page(descriptions: Mapping[str, Description]) -> str:
    def block(table: Table) -> str:
        rows = [table.header, ["---"] * len(table.header), *table.rows]
        cells = ([_escaped(cell).replace("\n", "<br>") for cell in row] for row in rows)
        return "\n".join(f"| {' | '.join(row)} |" for row in cells)

    general = _general_table()
    index = [f"- [{name}](#{name}): {_escaped(about.summary)}" for name, about in descriptions.items()]
    blocks = [
        "# Programs and variables",
        REFERENCE_NOTE,
        "\n".join(index),
        f"## {general.title}",
        block(general),
    ]
    for name, about in descriptions.items():
        blocks += [f"## {name}", _escaped(f"{about.summary}. {about.tensors}".strip())]
        blocks.append(f"Types: {', '.join(about.dtypes)}.")
        for table in _tables(about):
            blocks += [f"### {table.title}", block(table)]
    return "\n\n".join(blocks) + "\n"


def _escaped(text: str) -> str:
    return re.sub(r"[\\|*<]", r"\\\g<0>", text)


def _input_row(name: str, spec: InputSpec) -> list[str]:
    value = f"same as {spec.default_from}" if spec.default is None else spec.parse(spec.default)
    default = value if isinstance(value, str) else f"{value:.10g}"
    low, high = (f"{bound:.0f}" if spec.type == "int" else f"{bound:g}" for bound in spec.bounds)
    span = ", ".join(spec.choices) or f"{low} to {high}"
    if spec.type == "bool":
        span = "0 or 1"
    if spec.spellings:
        span += f"; also {', '.join(spec.spellings)}"
    return [", ".join([name, *spec.aliases]), ", ".join(spec.variables), default, span, spec.help]


def _variant_row(name: str, spec: VariantSpec) -> list[str]:
    notes = [
        spec.summary,
        f"Runs `{spec.command}`." if spec.command else "",
        f"Only where {' and '.join(spec.restrictions)}." if spec.restrictions else "",
        f"Needs {', '.join(spec.needs)}." if spec.needs else "",
        f"Arithmetic: {spec.arithmetic}." if spec.arithmetic else "",
        f"Tolerance x{spec.tolerance:g}." if spec.tolerance != 1 else "",
    ]
    parameters = "\n".join(f"{key}: {' '.join(map(str, values))}" for key, values in spec.parameters.items())
    return [name, ", ".join(spec.devices) or "all", " ".join(filter(None, notes)), parameters]
