"""`cksweep run`."""

import json
import os
from argparse import Namespace
from pathlib import Path
from typing import Any

from cksweep.api import Arrays
from cksweep.catalog.description import MAX_INT, parse_int
from cksweep.catalog.folders import Catalog
from cksweep.catalog.program import Program
from cksweep.cli.arguments import Commands
from cksweep.devices.selection import select, usable_devices
from cksweep.documents import validate
from cksweep.errors import BadInput, located, warn
from cksweep.plan import Plan, Restriction, make_task
from cksweep.problems.experiment import Budget
from cksweep.problems.problem import make_problem, parse_inputs
from cksweep.problems.tensors import load_own, save
from cksweep.problems.variables import read_variables
from cksweep.report import cells
from cksweep.report.progress import Watcher
from cksweep.report.tables import Grid, Table, comparison, missing
from cksweep.report.terminal import show
from cksweep.search.strategies import STRATEGIES
from cksweep.store.models import Record, config_text
from cksweep.store.records import reopen
from cksweep.tuning.space import Space, allowed_variants
from cksweep.tuning.tuner import NO_CONFIGURATION, Tuned, run_winner, tune

SHOWN_TRIALS = 8


def add_commands(commands: Commands) -> None:
    add = commands.add(run, "json", "device", "results").add_argument
    add("program", metavar="PROGRAM")
    add("--trials", metavar="N", help="most trials on each device (default 40)")
    add("--seconds", metavar="S", help="most search time on each device (default 60; none with --trials)")
    add("--timeout", metavar="SECONDS", help="deadline of a trial's build, and its run (default 20 and up)")
    add("--variant", metavar="NAME", help="only this variant")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="fix a parameter (repeatable)")
    add("--plain", action="store_true", help="no variants with other arithmetic, such as tf32x3")
    add("--strategy", type=str.lower, choices=STRATEGIES, default="model", help="default: model")
    add("--caches", type=str.lower, choices=("warm", "cold"), default="warm", help="default: warm")
    add("--input", type=Path, metavar="F.npz", help="your own tensors, which set the sizes")
    add("--save", type=Path, metavar="F.npz", help="write the winner's inputs and outputs")
    add("--fresh", action="store_true", help="measure again")
    add("--retry-failed", action="store_true", help="retry the trials that failed")


def run(args: Namespace) -> int:
    """Tune one problem, set by CK_* variables, on every selected device."""
    catalog = Catalog()
    program = catalog.program(args.program)
    plan, own = _plan(args, catalog, program)
    for task in plan.runnable:
        reopen(task, plan.results, fresh=args.fresh, retry_failed=args.retry_failed)
    with Watcher(plan):
        outcomes = [tune(program, task, plan.results, own) for task in plan.tasks]
    records = [tuned.record for tuned in outcomes]
    if args.json:
        print(json.dumps({"results": [_as_json(tuned) for tuned in outcomes]}, indent=1))
        for record in records:
            if not record.best:
                warn(f"{record.task.device.id}: {record.status}: {record.message}")
    else:
        show(*map(_trials, outcomes), comparison(Grid(records)), missing(Grid(records)))
    if args.save:
        fastest = min(records, key=lambda record: record.best.median_s if record.best else float("inf"))
        if not fastest.best:
            warn(f"there is no winner, so {args.save} was not written")
            return 1
        save(args.save, *run_winner(program, fastest, plan.results, own))
    return int(any(record.status == "failed" for record in records))


def _plan(args: Namespace, catalog: Catalog, program: Program) -> tuple[Plan, Arrays | None]:
    """Refuses all bad input before anything is measured."""
    variables = read_variables(os.environ, catalog)
    given, own = variables.given(program.description), None
    if args.input:
        problem, own = load_own(args.input, program, given, variables.dtype, variables.seed)
    else:
        problem = make_problem(
            program, parse_inputs(program.description, given), variables.dtype, variables.seed
        )
    if problem.dtype not in program.description.dtypes:
        raise BadInput(f"{program.name} has no {problem.dtype} kernels")
    if args.save and (args.save.is_dir() or (args.input and args.save.resolve() == args.input.resolve())):
        raise BadInput(
            f"--save {args.save}: that is {'a folder' if args.save.is_dir() else 'the input file'}"
        )
    budget, restriction = _budget(args), _restriction(program, args)
    devices = select(
        usable_devices(variables.remotes),
        args.device or variables.devices,
        variables.platform_id,
        variables.device_id,
    )
    plan = Plan(
        results=args.results,
        tasks=[make_task(program, problem, d, budget, restriction, args.caches) for d in devices],
    )
    if plan.runnable and all(Space(program, task).is_empty() for task in plan.runnable):
        raise BadInput(f"{NO_CONFIGURATION}; see `cksweep describe {program.name}`")
    return plan, own


def _budget(args: Namespace) -> Budget:
    limits = {name: getattr(args, name) for name in Budget.model_fields}
    if args.trials is not None and args.seconds is None:
        limits["seconds"] = 1e6  # who asks for N trials wants N
    try:
        return validate(Budget, limits)
    except BadInput as error:
        raise BadInput(f"--{error}") from None


def _restriction(program: Program, args: Namespace) -> Restriction:
    variant, variants = args.variant, program.description.variants
    spelling = {key.lower(): key for spec in variants.values() for key in spec.parameters}
    fixed: dict[str, int] = {}
    for setting in args.set:
        with located(f"--set {setting}"):
            key, equals, text = map(str.strip, setting.partition("="))
            if not equals:
                raise BadInput("write it as KEY=VALUE")
            value = parse_int(text, -MAX_INT, MAX_INT)
            if fixed.setdefault(spelling.get(key.lower(), key), value) != value:
                raise BadInput(f"{key} is already set to another value")
    if variant and variant not in variants:
        variant = {name.lower(): name for name in variants}.get(variant.lower(), variant)
    restriction = Restriction(variant=variant, fixed=fixed, plain=args.plain, strategy=args.strategy)
    allowed_variants(program, restriction)
    return restriction


def _as_json(tuned: Tuned) -> dict[str, Any]:
    record, problem = tuned.record, tuned.record.task.problem
    return {
        "program": problem.program,
        "problem": problem.label,
        **problem.model_dump(include={"inputs", "dtype", "seed", "flops"}),
        "device": record.task.device.model_dump(),
        "caches": record.task.caches,
        "reused": tuned.reused,
        **record.model_dump(
            include={"status", "message", "ended_by", "best", "best_plain", "trials", "warm_start"}
        ),
    }


def _trials(tuned: Tuned) -> Table:
    record = tuned.record
    passed = sorted((t for t in record.trials if t.median_s), key=lambda trial: trial.median_s or 0)
    shown = [*passed[:SHOWN_TRIALS], *[t for t in record.trials if t.failed][:SHOWN_TRIALS]]
    rows = [
        [
            t.variant,
            config_text(t.config),
            t.status,
            cells.duration(t.median_s) if t.median_s else "",
            t.message[:300],
        ]
        for t in shown
    ]
    title = (
        f"{len(shown)} of {len(record.trials)} trials on {record.task.device.id}" + " (stored)" * tuned.reused
    )
    return Table(
        title, ["variant", "configuration", "status", "median", "message"], rows, _verdict(record), {3}
    )


def _verdict(record: Record) -> str:
    if not (best := record.best):
        return ""
    return (
        f"Winner, timed again: {cells.variant(best)} {config_text(best.config)}: "
        f"{cells.duration(best.median_s)} (95% interval {cells.interval(best)}), error {best.error:.1e}"
        + (f", {cells.energy(best.energy_j)}" if best.energy_j else "")
        + (f"\nTied with: {cells.ties(best)}" if best.ties else "")
    )
