"""Compiles the starts that a sweep takes on an Adreno, and lists their registers, waves and private memory.

These are the statistics of Mesa's compiler, not of Qualcomm's, and they are not timings.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from mesa import Compiler, worst

from cksweep.catalog.candidate import Candidate, config_text
from cksweep.catalog.loading import Catalog
from cksweep.errors import exit_on_error
from cksweep.experiments.experiment import Budget, Experiment, load_suite
from cksweep.experiments.model_tasks import model_tasks
from cksweep.experiments.plan import Restriction, make_task
from cksweep.experiments.task_space import TaskSpace
from cksweep.experiments.work import problems_of, whole_models
from cksweep.inference.answering import first_winners
from cksweep.inference.assembly import assemble
from cksweep.inference.winners import recipes_of
from cksweep.networks.whole import in_images, lowered, target_for
from cksweep.problems.network import Reading
from cksweep.problems.problem import Problem
from cksweep.problems.variables import Variables
from cksweep.report.output.terminal import show
from cksweep.report.tables import Table
from cksweep.tuning.running.recipe import Recipe

CATALOG = Catalog()
SUITES = ["phone", "mobilenet", "quick", "resnet50", "full", "llm"]
LEAST_WAVES = 4
Row = dict[str, Any]


def firsts(starts: list[Candidate]) -> list[Candidate]:
    """Returns each variant's first start."""
    found: dict[str, Candidate] = {}
    for start in starts:
        found.setdefault(start.variant, start)
    return list(found.values())


def compiled_starts(compiler: Compiler, problem: Problem, *, only_first: bool) -> Iterator[Row]:
    """Yields a row for each start, with the worst figures of the kernels that it times."""
    program = CATALOG.program(problem.program)
    task = make_task(program, problem, compiler.device, Budget())
    starts = [] if task.refusal else TaskSpace(program, task).starts()
    for start in firsts(starts) if only_first else starts:
        recipe = Recipe(program, task, start)
        timed = compiler.compile(*recipe.build, [launch.kernel for launch in recipe.schedule.launches])
        about = {"program": problem.program, "problem": problem.label, "dtype": problem.dtype}
        about |= {"variant": start.variant, "config": config_text(start.config)}
        yield about | {"first": start in firsts(starts)} | worst(timed)._asdict()


def compiled_model(compiler: Compiler, path: Path) -> Iterator[Row]:
    """Yields a row for each distinct kernel that a model runs in float16, with its layers' first starts."""
    (model,) = whole_models(path, Reading(), Variables({}, dtype="float16"))
    device = compiler.device
    *layers, own = model_tasks(Experiment(), CATALOG, model, device, Restriction(), 1)
    winners = first_winners(CATALOG, own, layers, path.with_name("no results"))
    ways = lowered(model, target_for(device, model), CATALOG), in_images(model, device, CATALOG)
    for parts in filter(None, ways):
        assembly = assemble(parts.steps, recipes_of(parts, own, winners, CATALOG), device)
        for at, build in enumerate(assembly.programs):
            steps = {
                each.kernel: parts.steps.steps[each.step] for each in assembly.launches if each.program == at
            }
            for step, found in zip(steps.values(), compiler.compile(*build, [*steps]), strict=True):
                winner = winners.get(parts.keys.get(step, ""), Candidate(variant="generated", config={}))
                about = {"program": step.kind if step.entry else "generated", "dtype": model.dtype}
                about |= {"problem": f"{path.name} in {parts.target.layout}: {step.name}", "first": True}
                yield (
                    about
                    | {"variant": winner.variant, "config": config_text(winner.config)}
                    | found._asdict()
                )


def falls_short(row: Row) -> bool:
    return bool(row["private_accesses"] or row["waves"] < LEAST_WAVES)


def listing(title: str, rows: list[Row]) -> Table:
    keys = ["program", "problem", "dtype", "variant", "config", "registers", "waves", "private_accesses"]
    body = [[str(row[key]) for key in keys] for row in rows]
    return Table(title, [key.replace("_", " ") for key in keys], body, "", {5, 6, 7})


def by_variant(rows: list[Row]) -> Table:
    groups: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        groups.setdefault((row["program"], row["variant"]), []).append(row)
    body = [
        [
            *names,
            str(len(own)),
            str(max(row["registers"] for row in own)),
            str(min(row["waves"] for row in own)),
            str(sum(bool(row["private_accesses"]) for row in own)),
        ]
        for names, own in sorted(groups.items())
    ]
    header = ["program", "variant", "starts", "most registers", "fewest waves", "with private memory"]
    return Table("By variant", header, body, "Statistics of Mesa's compiler, and not timings.", {2, 3, 4, 5})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mesa", type=Path, help="a folder that unpack_mesa has filled")
    parser.add_argument(
        "suites", nargs="*", default=SUITES, help=f"or models' files; default: {', '.join(SUITES)}"
    )
    parser.add_argument("--first", action="store_true", help="only each variant's first start")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    files = [Path(name) for name in args.suites if Path(name).is_file()]
    suites = [name for name in args.suites if Path(name) not in files]
    problems = [p for suite in suites for p in problems_of(load_suite(suite), CATALOG, Variables({}))]
    with closing(Compiler(args.mesa.resolve())) as compiler:
        rows = [row for p in problems for row in compiled_starts(compiler, p, only_first=args.first)]
        rows += (row for file in files for row in compiled_model(compiler, file))
    short = [row for row in rows if falls_short(row)]
    if args.json:
        print(json.dumps({"driver": compiler.device.driver, "starts": rows}, indent=1))
    else:
        show(listing(f"Mesa {compiler.device.driver}, for an Adreno 630", rows), by_variant(rows))
        print(f"{len(short)} of {len(rows)} starts use private memory or run fewer than {LEAST_WAVES} waves.")
    sys.exit(any(row["first"] for row in short))


if __name__ == "__main__":
    with exit_on_error():
        main()
