"""The options that the commands which tune have in common."""

import argparse

from cksweep.errors import BadInput
from cksweep.experiments.experiment import Budget
from cksweep.support.documents import validate


def add_budget(command: argparse.ArgumentParser, usual: Budget, scope: str) -> None:
    """Adds the options that limit a search, and that say what is measured again."""
    add = command.add_argument
    add("--trials", metavar="N", help=f"most trials {scope} (default {usual.trials})")
    add(
        "--seconds",
        metavar="S",
        help=f"most search time {scope} (default {usual.seconds:g}; none with --trials)",
    )
    add("--timeout", metavar="SECONDS", help="deadline of a trial's build, and its run (default 20 and up)")
    add("--plain", action="store_true", help="no variants with other arithmetic, such as tf32x3")
    add("--fresh", action="store_true", help="measure again")
    add("--retry-failed", action="store_true", help="retry the trials that failed")


def budget_of(args: argparse.Namespace, usual: Budget) -> Budget:
    """Validates and returns the limits that `add_budget` declared."""
    limits = {name: value for name in Budget.model_fields if (value := getattr(args, name)) is not None}
    if "trials" in limits:
        limits.setdefault("seconds", 1e6)  # who asks for N trials wants N
    try:
        return validate(Budget, usual.model_dump(exclude_defaults=True) | limits)
    except BadInput as error:
        raise BadInput(f"--{error}") from None


def require_place_to_save(args: argparse.Namespace) -> None:
    """Refuses a --save that names a folder, or the file of --input."""
    if args.save and args.save.is_dir():
        raise BadInput(f"--save {args.save}: that is a folder")
    if args.save and args.input and args.save.resolve() == args.input.resolve():
        raise BadInput(f"--save {args.save}: that is the input file")
