"""`cksweep infer`."""

import json
import os
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cksweep.catalog.loading import Catalog
from cksweep.cli.arguments import Commands
from cksweep.cli.models.appraising import Appraisal, add_options, is_gguf
from cksweep.cli.problems import add_reading, reading_of
from cksweep.cli.report import publish
from cksweep.cli.run import add_budget, budget_of, require_place_to_save
from cksweep.errors import BadInput, warn
from cksweep.experiments.experiment import Budget, Experiment
from cksweep.experiments.plan import Plan
from cksweep.experiments.planner import make_plan
from cksweep.experiments.shares import with_trials_by_share
from cksweep.experiments.work import Work, warn_of_sizes
from cksweep.inference.answering import Answering
from cksweep.inference.completing import complete
from cksweep.problems.problem import WholeModel
from cksweep.problems.tensors import save
from cksweep.problems.variables import Variables, read_variables
from cksweep.report.grid import Grid
from cksweep.report.model_tables import bandwidth_share
from cksweep.report.output.ending import end_report
from cksweep.report.output.progress import Watcher
from cksweep.report.studies.rows import library_rows
from cksweep.store.folders import note_asked
from cksweep.store.records import any_outcome, outcome
from cksweep.store.reuse import reopen_all
from cksweep.store.schema import ModelRecord
from cksweep.support.documents import validate
from cksweep.tuning.choosing.tuner import device_by_device

BUDGET = Budget(trials=8, seconds=20)  # for each layer, of which a model has many
LISTS = ("prompt", "generate", "depth")  # the sizes that -p, -n and -d give


def add_commands(commands: Commands) -> None:
    command = commands.add(infer, "json", "device", "results", "layers")
    add = command.add_argument
    add(
        "models",
        type=Path,
        nargs="+",
        metavar="MODEL",
        help="an ONNX or GGUF model, or a Caffe net, which gets seeded weights; several are compared",
    )
    add_budget(command, BUDGET, "for each layer; by default, layers that cost little get fewer")
    add("--input", type=Path, metavar="F.npz", help="the model's inputs by name; any others are seeded")
    add("--save", type=Path, metavar="F.npz", help="write the inputs, and the fastest device's outputs")
    add = command.add_argument_group("a language model's tests, as lists like llama-bench's").add_argument
    add("-p", dest="prompt", action="append", metavar="N,...", help="tokens of a prompt (default 512)")
    add("-n", dest="generate", action="append", metavar="N,...", help="tokens to generate (default 128)")
    add("-d", dest="depth", action="append", metavar="N,...", help="tokens before those (default 0)")
    add_options(command)
    add_reading(command)


def infer(args: Namespace) -> int:
    """Tune a model's layers on every selected device, run all of it there, and check and time that."""
    catalog = Catalog()
    plan, appraisal = _plan(args, catalog)
    reopen_all(plan.runnable, plan.results, fresh=args.fresh, retry_failed=args.retry_failed)
    watcher = Watcher(plan)
    answering = Answering(catalog, plan, watcher.first_answer)
    try:
        with watcher:
            answering.run()
            device_by_device(
                catalog,
                plan.probes,
                plan.results,
                lambda task, workers: complete(catalog, task, plan.results, workers),
            )
    except KeyboardInterrupt:
        if kept := [task for task in plan.models if task.record_path(plan.results).exists()]:
            _show(plan.model_copy(update={"tasks": kept}), answering.reused, args)
        raise
    note_asked(plan)
    appraisal.run(plan)
    records = _show(plan, answering.reused, args)
    if args.save:
        from cksweep.inference.rerunning import run_once  # the other commands need no onnx

        right = [record for record in records if record.best]
        if not right:
            warn(f"no device gave a right answer, so {args.save} was not written")
            return 1
        save(args.save, *run_once(min(right, key=lambda record: record.medians_s), catalog))
    return int(any(record.status in ("failed", "unsupported") for record in records))


def _show(plan: Plan, reused: Mapping[str, bool], args: Namespace) -> list[ModelRecord]:
    """Prints the models' results, and returns their records."""
    note_asked(plan)
    probes = [outcome(task, plan.results) for task in plan.probes]
    grid = Grid([any_outcome(task, plan.results) for task in plan.models], probes)
    records = grid.models
    if args.json:
        print(
            json.dumps(
                {
                    "results": [
                        _as_json(each, grid, reused=reused.get(each.task.key, False)) for each in records
                    ]
                },
                indent=1,
            )
        )
        for record in records:
            if not record.best:
                warn(
                    f"{record.task.device.id}: {record.task.problem.label}: {record.status}: {record.message}"
                )
    else:
        if is_stored := any(record.is_finished or record.task.refusal for record in records):
            publish(plan.results)
        end_report(grid, plan.results, layers=args.layers, has_report=is_stored)
    return records


def _plan(args: Namespace, catalog: Catalog) -> tuple[Plan, Appraisal]:
    variables = read_variables(os.environ, catalog)
    warn_of_sizes(variables, catalog)
    require_place_to_save(args)
    if args.input and args.sample:
        raise BadInput("--input and --sample are the same thing here; give one")
    lists = [f"{name}={','.join(getattr(args, name))}" for name in LISTS if getattr(args, name)]
    for path in args.models if lists else ():
        if not is_gguf(path):
            raise BadInput(f"-p, -n and -d are for a language model, and {path} is no GGUF file")
    reading = reading_of(
        Namespace(**vars(args) | {"input_shape": [*(args.input_shape or ()), *lists] or None})
    )
    if args.input:
        reading = reading.model_copy(update={"sample": str(args.input)})
    appraisal = Appraisal(args, reading, variables, catalog)
    problems = appraisal.problems
    if args.save and any(problem.is_language for problem in problems):
        raise BadInput("--save is not for a language model; `cksweep generate` gives its tokens")
    if args.save and len(problems) > 1:
        raise BadInput("--save writes one run's tensors, so it takes one model, and no list in --input-shape")
    return plan_models(args, problems, catalog, variables), appraisal


def plan_models(
    args: Namespace,
    problems: list[WholeModel],
    catalog: Catalog,
    variables: Variables,
    usual: Budget = BUDGET,
) -> Plan:
    """Plans these models and their layers, with the options for the devices and the budget."""
    stated = {"devices": args.device or variables.devices, "results": str(args.results), "plain": args.plain}
    stated |= {"lossy": args.lossy, "portable": args.portable}
    has_tests = any(problem.inputs.get("tests") for problem in problems)  # they are set against the bandwidth
    experiment = validate(Experiment, stated | {"roofline": has_tests, "portability": False})
    experiment = experiment.model_copy(update={"budget": budget_of(args, usual)})
    plan = make_plan(experiment, Work([], [], problems), catalog, variables)
    running = {task.device.id for task in plan.models if not task.refusal}
    plan = plan.model_copy(update={"probes": [each for each in plan.probes if each.device.id in running]})
    return plan if args.trials else with_trials_by_share(plan)


def _as_json(record: ModelRecord, grid: Grid, *, reused: bool) -> dict[str, Any]:
    task, best = record.task, record.best
    return {
        "model": task.problem.label,
        **task.problem.model_dump(include={"dtype", "seed", "flops"}),
        "device": task.device.model_dump(),
        **record.model_dump(include={"status", "message", "versions"}),
        "reused": reused,
        **{
            key: best and getattr(best, key)
            for key in ("median_s", "ci_low_s", "ci_high_s", "error", "arithmetic", "doubts")
        },
        "launches": None,
        **(record.model.model_dump(exclude={"winners", "batches", "language"}) if record.model else {}),
        **({"tests": _tests(record, grid)} if task.problem.is_language else {}),
        "unsupported": task.refusal.operators if task.refusal else [],
        "libraries": [*library_rows(record)],
    }


def _tests(record: ModelRecord, grid: Grid) -> list[dict[str, Any]]:
    tests = record.model.language.tests if record.model and record.model.language else []
    return [
        {
            "test": test.test,
            **dict(zip(("tokens_per_s", "ci_low", "ci_high"), test.tokens_per_s, strict=True)),
            "first_token_s": test.tokens / test.tokens_per_s.median if test.prompt else None,
            "bandwidth_share": bandwidth_share(grid, record, test),
            "joules_per_token": test.joules_per_token,
            "llama_cpp_tokens_per_s": test.peer_tokens_per_s and test.peer_tokens_per_s.median,
            "doubts": test.doubts,
        }
        for test in tests
    ]
