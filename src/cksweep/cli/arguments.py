"""What each command's module uses to declare its arguments."""

import argparse
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cksweep.errors import BadInput
from cksweep.support.documents import SectionT, validate

SHARED: dict[str, dict[str, Any]] = {
    "json": {"action": "store_true", "help": "print one JSON document"},
    "device": {
        "action": "append",
        "default": [],
        "metavar": "ID_OR_NAME",
        "help": "only this device (repeatable)",
    },
    "layers": {"action": "store_true", "help": "print whole models' layers too, which the report always has"},
    "results": {
        "type": Path,
        "default": Path("results"),
        "metavar": "DIR",
        "help": "the results folder (default results)",
    },
}


@contextmanager
def naming_options(**options: str) -> Iterator[None]:
    """Has an error that starts with one of these keys of an experiment name the option that set it."""
    try:
        yield
    except BadInput as error:
        key, _, cause = str(error).partition(": ")
        raise BadInput(f"{options[key]}: {cause}") if key in options else error from None


def validate_options(model: type[SectionT], values: dict[str, Any]) -> SectionT:
    """Makes a model of the options that have its fields' names."""
    try:
        return validate(model, values)
    except BadInput as error:
        name, rest = re.split(r"(?=[:. ])", str(error), maxsplit=1)
        raise BadInput(f"--{name.replace('_', '-')}{rest}") from None


class Commands:
    """The subcommands of `cksweep`, to which each module adds its own."""

    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self._commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(self, action: Callable[[argparse.Namespace], int], *shared: str) -> argparse.ArgumentParser:
        """Adds a command, and returns its parser.

        The function gives the command its name and its help. `shared` names the options of SHARED that it
        takes.
        """
        about = action.__doc__
        command = self._commands.add_parser(
            action.__name__, help=about, description=about, allow_abbrev=False
        )
        command.set_defaults(action=action)
        for name in shared:
            command.add_argument(f"--{name}", **SHARED[name])
        return command
