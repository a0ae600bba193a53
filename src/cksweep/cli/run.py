"""`cksweep run`."""

import json
import os
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from cksweep.api import Arrays
from cksweep.catalog.candidate import config_text
from cksweep.catalog.loading import Catalog
from cksweep.cli.arguments import Commands, naming_options, validate_options
from cksweep.cli.problems import add_reading, listed_work, reading_of
from cksweep.errors import BadInput, located, warn
from cksweep.experiments.boda_tunes import AppliedTune, Tune, read_tunes, tuned_tasks
from cksweep.experiments.experiment import Budget, Experiment
from cksweep.experiments.plan import Plan, Restriction
from cksweep.experiments.planner import make_plan, require_something_to_try
from cksweep.experiments.task_space import allowed_variants, parse_restriction
from cksweep.experiments.work import Work
from cksweep.formats.benchdnn.descriptors import START
from cksweep.problems.problem import make_problem, parse_inputs
from cksweep.problems.tensors import load_own, save
from cksweep.problems.variables import Variables, read_variables
from cksweep.report import cells
from cksweep.report.grid import Grid
from cksweep.report.output.ending import end_run, warn_of_failures
from cksweep.report.output.progress import Watcher
from cksweep.report.output.terminal import console, say, show
from cksweep.report.studies.rows import library_rows
from cksweep.report.studies.tunes import fastest_tunes, tune_tables
from cksweep.report.tables import ADVICE, Table
from cksweep.search.strategies import STRATEGIES, strategy_named
from cksweep.store.folders import note_asked, note_networks
from cksweep.store.repetitions import gathered
from cksweep.store.reuse import reopen_all
from cksweep.store.schema import Record
from cksweep.support.documents import validate
from cksweep.tuning.choosing.tuner import Tuned, run_winner, tune_all

SHOWN_TRIALS = 8
RECORD_FIELDS = {"status", "message", "ended_by", "best", "best_plain", "trials", "warm_start", "versions"}


def add_commands(commands: Commands) -> None:
    command = commands.add(run, "json", "device", "results")
    add = command.add_argument
    add("--problems", type=Path, metavar="FILE", help="an ONNX, GGUF, Caffe, benchdnn or Boda file")
    add(
        "--op-tunes",
        metavar="TUNES",
        help="compare these in place of a search, as in '(a=(MNt=4:4),b=(MNt=8:8))'",
    )
    add_budget(command, Budget(), "on each device")
    add("--variant", metavar="NAME", help="only this variant")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="fix a parameter (repeatable)")
    add("--strategy", metavar="NAME", help=f"how to search: {', '.join(STRATEGIES)} or one in ./strategies")
    add("--no-warm-start", action="store_true", help="start from no stored winner")
    add("--objective", metavar="NAME", help="time (the default), energy, or a metric of the program")
    add("--factor", action="append", default=[], metavar="NAME=A,B", help="tune at each level (repeatable)")
    add("--repetitions", metavar="N", help="measure everything this many times over")
    add("--library", action="append", metavar="NAME", help="time numpy, torch or clblast too (repeatable)")
    add(
        "--caches",
        type=str.lower,
        choices=("warm", "cold"),
        help="cold flushes them before each timed run (default warm, or cold for a large network's weights)",
    )
    add("--input", type=Path, metavar="F.npz", help="your own tensors, which set the sizes")
    add("--save", type=Path, metavar="F.npz", help="write the winner's inputs and outputs")
    about = "a program, optional with --problems or descriptors; then benchdnn's options and descriptors"
    add_reading(command, "[PROGRAM] [DESCRIPTOR ...]", about)


def add_budget(command: ArgumentParser, usual: Budget, scope: str) -> None:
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
    add("--lossy", action="store_true", help="also the variants whose tolerance is over 10")
    add("--portable", action="store_true", help="no instruction or extension of a single vendor")
    add("--fresh", action="store_true", help="measure again")
    add("--retry-failed", action="store_true", help="retry the trials that failed")


def budget_of(args: Namespace, usual: Budget) -> Budget:
    """Validates and returns the limits that `add_budget` declared."""
    limits = {name: value for name in Budget.model_fields if (value := getattr(args, name)) is not None}
    if "trials" in limits:
        limits.setdefault("seconds", 1e6)  # who asks for N trials wants N
    return validate_options(Budget, usual.model_dump(exclude_defaults=True) | limits)


def require_place_to_save(args: Namespace) -> None:
    """Refuses a --save that names a folder, or the file of --input."""
    if args.save and args.save.is_dir():
        raise BadInput(f"--save {args.save}: that is a folder")
    if args.save and args.input and args.save.resolve() == args.input.resolve():
        raise BadInput(f"--save {args.save}: that is the input file")


def run(args: Namespace) -> int:
    """Tune one problem set by CK_* variables, or those of a file or descriptors, on every selected device."""
    catalog = Catalog()
    plan, own_tensors, tunes = _plan(args, catalog)
    if plan.size:
        say(console(stderr=True), plan.size)
    reopen_all(plan.runnable, plan.results, fresh=args.fresh, retry_failed=args.retry_failed)
    with Watcher(plan):
        outcomes = tune_all(catalog, plan.tunings, plan.results, own_tensors)
    records = [tuned.record for tuned in outcomes]
    # Of several tunes of one problem, reports and exports are to take the fastest.
    asked = fastest_tunes(records) if tunes else plan.tasks
    note_asked(plan.model_copy(update={"tasks": asked}))
    note_networks(plan)
    if args.json:
        results = [_as_json(tuned) for tuned in outcomes]
        if tunes:
            for result, tune in zip(results, tunes, strict=True):
                result.update(tune=tune.tag, tune_note=tune.note)
        print(json.dumps({"results": results, **plan.model_dump(include={"networks"})}, indent=1))
        warn_of_failures(records)
        for record in records:
            doubts = record.best.doubts if record.best else []
            if doubt := next((d for d in doubts if d not in ("noisy", "drifting")), None):
                warn(f"{record.task.device.id}: {cells.title(record)}: {ADVICE[doubt]}")
    elif tunes:
        show(*tune_tables(records, tunes))
    else:
        grid = Grid(gathered(records), networks=plan.networks)
        is_single = len(grid.rows) == 1 and not plan.size
        end_run(grid, plan.results, [_trials_table(tuned, grid) for tuned in outcomes if is_single])
    if args.save:
        checked = [(r.best.median_s, at) for at, r in enumerate(records) if r.best and r.best.is_checked]
        if not checked:
            warn(f"there is no winner with outputs, so {args.save} was not written")
            return 1
        fastest = records[min(checked)[1]]
        program = catalog.program(fastest.task.problem.program)
        save(args.save, *run_winner(program, fastest, plan.results, own_tensors))
    return int(any(record.has_failed for record in gathered(records)))


@naming_options(
    factors="--factor", libraries="--library", objective="--objective", repetitions="--repetitions"
)
def _plan(args: Namespace, catalog: Catalog) -> tuple[Plan, Arrays | None, list[AppliedTune]]:
    """Returns the plan, the tensors of --input, and for each task its tune of --op-tunes.

    It refuses all bad input before anything is measured.
    """
    variables = read_variables(os.environ, catalog)
    tunes = _tunes(args)
    work, own_tensors = _work(args, catalog, variables)
    problems = work.problems
    if args.save and len(problems) > 1:
        raise BadInput(f"--save writes one problem's tensors, and there are {len(problems)} problems")
    require_place_to_save(args)
    experiment = Experiment(
        devices=args.device or variables.devices,
        budget=budget_of(args, Budget()),
        caches=args.caches,
        portable=args.portable,
        results=str(args.results),
        roofline=False,
        portability=False,
    )
    only = _restriction(args, work, catalog)
    plan = make_plan(experiment.under(_study(args)), work, catalog, variables, only)
    applied: list[AppliedTune] = []
    if tunes:
        tasks, applied = tuned_tasks(plan.tunings, tunes, catalog)
        plan = plan.model_copy(update={"tasks": tasks})
    require_something_to_try(plan, catalog)
    return plan, own_tensors, applied


def _study(args: Namespace) -> Experiment:
    """Reads the options that stand for an experiment's keys of a study."""
    factors: dict[str, list[str]] = {}
    for text in args.factor:
        name, equals, levels = text.partition("=")
        if not equals:
            raise BadInput(f"--factor {text}: write it as NAME=LEVEL,LEVEL")
        factors.setdefault(name.strip(), []).extend(levels.split(","))
    stated = {name: getattr(args, name) for name in ("strategy", "objective", "repetitions")}
    stated |= {
        "factors": factors,
        "libraries": args.library,
        "warm_start": False if args.no_warm_start else None,
    }
    study = validate(Experiment, stated)
    if args.op_tunes and (factors or study.repetitions > 1):
        raise BadInput("--op-tunes does not go with --factor or --repetitions")
    return study


def _tunes(args: Namespace) -> dict[str, Tune]:
    if args.op_tunes is None:
        return {}
    if args.variant or args.set:
        raise BadInput(
            "--op-tunes chooses the variants and parameters, so --variant and --set do not go with it"
        )
    return read_tunes(args.op_tunes)


def _work(args: Namespace, catalog: Catalog, variables: Variables) -> tuple[Work, Arrays | None]:
    """Returns the problems that the command line asks for, and the tensors of --input."""
    words = list(args.words)
    name = None
    if words and _names_a_program(words[0], catalog):
        name = catalog.canonical(words.pop(0))
    if args.problems or words:
        if args.input:
            raise BadInput("--input sets the sizes, so --problems and descriptors do not go with it")
        return listed_work(args, words, name, catalog, variables), None
    if not name:
        raise BadInput(
            f"name a program ({', '.join(catalog.folders)}), or give --problems FILE or descriptors"
        )
    if stated := reading_of(args).model_fields_set:
        raise BadInput(f"--{min(stated).replace('_', '-')} goes with --problems or descriptors")
    program = catalog.program(name)
    given = variables.given(program.description)
    own_tensors = None
    if args.input:
        problem, own_tensors = load_own(args.input, program, given, variables.dtype, variables.seed)
    else:
        inputs = parse_inputs(program.description, given)
        problem = make_problem(program, inputs, variables.dtype, variables.seed)
    if problem.dtype not in program.description.dtypes:
        raise BadInput(f"{program.name} has no {problem.dtype} kernels")
    return Work([problem], []), own_tensors


def _names_a_program(word: str, catalog: Catalog) -> bool:
    """Takes any word but an option or a descriptor for a program, so that a misspelt name gets a hint."""
    if word.lower() in map(str.lower, catalog.folders):
        return True
    if Path(word).is_file():
        raise BadInput(f"{word} is a file; write --problems {word}")
    return not (word.startswith("-") or START.match(word))


def _restriction(args: Namespace, work: Work, catalog: Catalog) -> Restriction:
    names = list(dict.fromkeys(problem.program for problem in work.problems))
    if len(names) > 1 and (args.variant or args.set):
        raise BadInput(f"--variant and --set are for one program; name one of {', '.join(names)} after `run`")
    program = catalog.program(names[0])
    only = parse_restriction(program, args.variant, args.set)
    with located("--strategy"):
        strategy = strategy_named(args.strategy or "model")
    with located("--variant"):
        allowed_variants(program, Restriction(variant=only.variant, lossy=True))
    only = only.model_copy(update={"plain": args.plain, "lossy": args.lossy, "strategy": strategy})
    allowed_variants(program, only.model_copy(update={"lossy": True}))  # a factor may yet name a lossy one
    return only


def _as_json(tuned: Tuned) -> dict[str, Any]:
    record, problem = tuned.record, tuned.record.task.problem
    return {
        "program": problem.program,
        "problem": problem.label,
        **problem.model_dump(include={"name", "repeats", "inputs", "dtype", "seed", "flops"}),
        "device": record.task.device.model_dump(),
        "caches": record.task.caches,
        "reused": tuned.reused,
        **record.task.treatment.model_dump(include={"factors", "repetition", "objective"}),
        **record.model_dump(include=RECORD_FIELDS),
        "libraries": [*library_rows(record)],
    }


def _trials_table(tuned: Tuned, grid: Grid) -> Table:
    """Makes the table of one record's fastest trials and first failures."""
    record = tuned.record
    passed = [trial for trial in record.trials if trial.median_s]
    passed.sort(key=lambda trial: trial.median_s or 0)
    failed = [trial for trial in record.trials if trial.failed]
    shown = passed[:SHOWN_TRIALS] + failed[:SHOWN_TRIALS]
    rows = []
    for trial in shown:
        median = cells.marked(cells.duration(trial.median_s), trial.is_busy) if trial.median_s else ""
        rows.append(
            [trial.variant, config_text(trial.config), trial.status, median, trial.message or trial.check]
        )
    title = f"{len(shown)} of {len(record.trials)} trials on {grid.label(record.task.device)}"
    if tuned.reused:
        title += " (stored)"
    header = ["variant", "configuration", "status", "median", "message"]
    return Table(title, header, rows, _winner_note(record), {3}, ends_in_message=True)


def _winner_note(record: Record) -> str:
    best = record.best
    if not best:
        return ""
    note = (
        f"Winner, timed again: {cells.variant(best)} {config_text(best.config)}: "
        f"{cells.duration(best.median_s)} (95% interval {cells.interval(best)}), "
        f"error {cells.error(best.error)}"
    )
    if best.energy_j:
        note += f", {cells.energy(best.energy_j)}"
    if best.constants:
        note += f"\nPrepared once, outside that time: {cells.constants(best)}"
    if best.ties:
        note += f"\nTied with: {cells.ties(best)}"
    return note
