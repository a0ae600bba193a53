"""The command line. Each module of this package declares its commands in `add_commands`."""

import argparse
import importlib
import pkgutil
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from importlib.metadata import version

from cksweep import cli
from cksweep.cli.arguments import Commands
from cksweep.devices.spares import spare_workers
from cksweep.errors import exit_on_error
from cksweep.support.process import INTERRUPTED, escape_unencodable_output, stopping_like_ctrl_c


def parser() -> argparse.ArgumentParser:
    """Builds the parser of all commands, importing each module of this package to find them."""
    top = argparse.ArgumentParser(
        prog="cksweep",
        description="Tune, check and time OpenCL kernels. `snakemake all` runs a whole experiment.",
        epilog="Exit status: 0 done; 1 a device failed or a problem has no valid result; 2 bad input.",
    )
    top.add_argument("--version", action="version", version=f"cksweep {version('cksweep')}")
    commands = Commands(top)
    for found in pkgutil.walk_packages(cli.__path__, f"{cli.__name__}."):
        module = importlib.import_module(found.name)
        if add_commands := getattr(module, "add_commands", None):
            add_commands(commands)
    return top


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit status."""
    escape_unencodable_output()
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        with stopping_like_ctrl_c(), exit_on_error(), ExitStack() as stack:
            # The drivers load while the commands' modules do.
            if words[:1] in (["run"], ["infer"], ["generate"]):
                stack.enter_context(spare_workers())
            args = parser().parse_args(words)
            return int(args.action(args))
    except KeyboardInterrupt:
        return INTERRUPTED
