"""Runs ONNX models on a device without tuning them: many at once, so that they share one build."""

import re
from contextlib import closing
from pathlib import Path

import numpy as np

from cksweep.catalog.loading import Catalog
from cksweep.experiments.experiment import Budget
from cksweep.experiments.plan import Restriction, make_task
from cksweep.experiments.task_space import TaskSpace
from cksweep.graphs.lowering import lower
from cksweep.graphs.model import Model
from cksweep.graphs.steps import Steps, Target
from cksweep.problems.network import Reading
from cksweep.problems.problem import make_problem
from cksweep.tuning.models.assembly import assemble
from cksweep.tuning.models.loaded import LoadedModel
from cksweep.tuning.running.recipe import Recipe
from cksweep.tuning.running.workers import Workers

CATALOG = Catalog(Path(__file__).parent / "no workspace")


def lowered(proto, inputs=None, target=None, *, fuse=True):
    """Returns a model's steps, and the model."""
    np.savez("inputs.npz", **(inputs or {}))
    model = Model(Path("model.onnx"), proto, Reading(sample="inputs.npz", fuse=fuse))
    return lower(model, target or Target(), CATALOG), model


def baseline(entry, device):
    program = CATALOG.program(entry.program)
    problem = make_problem(program, entry.inputs, entry.dtype)
    task = make_task(program, problem, device, Budget(), Restriction(variant="baseline"))
    return Recipe(program, task, TaskSpace(program, task).starts()[0])


def outputs_of(models, device):
    """Runs each (steps, inputs) with the programs' baselines, and returns a dict of outputs for each."""
    joined, feeds = Steps(), {}
    for number, (steps, inputs) in enumerate(models):
        joined.steps += steps.steps
        joined.inputs |= {(number, name): buffer for name, buffer in steps.inputs.items()}
        joined.outputs |= {(number, name): buffer for name, buffer in steps.outputs.items()}
        joined.shapes |= {(number, name): shape for name, shape in steps.shapes.items()}
        feeds |= {(number, name): np.asarray(array) for name, array in inputs.items()}
    recipes = {step: baseline(step.entry, device) for step in joined.steps if step.entry}
    with closing(Workers(device)) as workers:
        loaded = LoadedModel(joined, assemble(joined, recipes, device), workers, 600)
        loaded.feed(feeds)
        loaded.sample(2)  # the second run meets what the first left in the shared buffers
        outputs = loaded.outputs()
        log = workers.worker.link.take_log()
    assert not re.search("Invalid|data race", log), log  # Oclgrind reports stray accesses there
    return [
        {name: outputs[number, name] for name in steps.outputs} for number, (steps, _) in enumerate(models)
    ]
