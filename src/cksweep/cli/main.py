"""The command line's arguments."""

import argparse
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path

from cksweep.cli import doctor, listing, run, scaffold
from cksweep.errors import exit_on_error


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="cksweep",
        description="Tune, check and time OpenCL kernels. `snakemake all` runs a whole experiment.",
        epilog="Exit status: 0 done; 1 a device failed or a problem has no valid result; 2 bad input.",
    )
    top.add_argument("--version", action="version", version=f"cksweep {version('cksweep')}")
    commands = top.add_subparsers(required=True, metavar="COMMAND")

    def command(
        name: str, action: Callable[[argparse.Namespace], int], *, json: bool
    ) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=action.__doc__, description=action.__doc__, allow_abbrev=False)
        sub.set_defaults(action=action)
        if json:
            sub.add_argument("--json", action="store_true", help="print one JSON document")
        return sub

    command("init", scaffold.init, json=False)
    command("devices", listing.devices, json=True)
    command("doctor", doctor.doctor, json=False).add_argument(
        "--device", action="append", default=[], metavar="ID_OR_NAME", help="only this device (repeatable)"
    )
    command("programs", listing.programs, json=True)
    command("describe", listing.describe, json=True).add_argument("program", metavar="PROGRAM")
    add = command("run", run.run, json=True).add_argument
    add("program", metavar="PROGRAM")
    add("--device", action="append", default=[], metavar="ID_OR_NAME", help="only this device (repeatable)")
    add("--trials", metavar="N", help="most trials on each device (default 40)")
    add(
        "--seconds",
        metavar="S",
        help="most search time on each device (default 60, unless --trials is given)",
    )
    add(
        "--timeout", metavar="SECONDS", help="deadline of a trial's build, and of its run (default 20 and up)"
    )
    add("--variant", metavar="NAME", help="only this variant")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="fix a parameter (repeatable)")
    add("--plain", action="store_true", help="no variants with other arithmetic, such as tf32x3")
    add("--input", type=Path, metavar="F.npz", help="your own tensors, which set the sizes")
    add("--save", type=Path, metavar="F.npz", help="write the winner's inputs and outputs")
    add(
        "--results",
        type=Path,
        default=Path("results"),
        metavar="DIR",
        help="where to store (default results)",
    )
    add("--fresh", action="store_true", help="measure again")
    add("--retry-failed", action="store_true", help="retry the trials that failed")
    command("new", scaffold.new, json=False).add_argument("name", metavar="NAME")
    return top


def main(argv: Sequence[str] | None = None) -> int:
    args = parser().parse_args(argv)
    try:
        with exit_on_error():
            return int(args.action(args))
    except KeyboardInterrupt:
        return 130
