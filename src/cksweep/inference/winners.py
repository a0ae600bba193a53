"""Chooses the configuration with which each of a model's layers runs."""

from collections.abc import Mapping
from pathlib import Path

from cksweep.catalog.candidate import Candidate
from cksweep.catalog.loading import Catalog
from cksweep.devices.device import Device
from cksweep.errors import BadInput
from cksweep.experiments.plan import ModelTask, make_task
from cksweep.files import digest
from cksweep.inference.language.measuring import limit_for
from cksweep.models.steps import GraphStep
from cksweep.networks.whole import Lowered
from cksweep.store.records import read_record
from cksweep.store.schema import (
    Winner,
)
from cksweep.tuning.running.recipe import Recipe

LAYER_SHARE = 0.1  # of the limit. A winner with other arithmetic that errs more gives way to the plain one

Winners = Mapping[str, Candidate]  # by the key of a layer's problem, or of a generated kernel


def recipes_of(
    parts: Lowered, task: ModelTask, winners: Winners, catalog: Catalog
) -> dict[GraphStep, Recipe]:
    """Returns the recipe of each tuned step, which from then on has the key of the problem that runs."""
    recipes = {}
    for problem in parts.choose(winners):
        program = catalog.program(problem.program)
        if problem.key not in winners:
            raise BadInput(f"{task.problem.label} has other layers than it had; run it again")
        layer = make_task(program, problem, task.device, task.budget, treatment=task.treatment)
        recipes[problem.key] = Recipe(program, layer, winners[problem.key])
    return {step: recipes[key] for step, key in parts.keys.items()}


def programs_digest(parts: Lowered, catalog: Catalog, device: Device) -> str:
    """Digests the layers' programs, without the variants that are not searched on the device."""
    names = {problem.program for problem in parts.problems}
    return digest(sorted(catalog.program(name).digest_on(device) for name in names))


def tuned_winners(task: ModelTask, results: Path) -> Winners:
    """Returns the winners of those of a model's layers that have one. Of rival programs, the faster wins."""
    fastest: dict[str, tuple[str, Winner]] = {}  # by the key of the built-in program's problem
    for key, path in task.layers.items():
        if (layer := read_record(results / path)) and layer.best:
            errs_much = (layer.best.error or 0) > LAYER_SHARE * limit_for(task)
            winner = layer.best_plain if layer.best_plain and errs_much else layer.best
            problem = layer.task.problem
            solved = problem.model_copy(update={"program": problem.solves or problem.program}).key
            if solved not in fastest or winner.median_s < fastest[solved][1].median_s:
                fastest[solved] = key, winner
    return {key: winner.candidate for key, winner in fastest.values()}
