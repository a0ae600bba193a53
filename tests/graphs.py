"""Runs ONNX models on a device without tuning them: many at once, so that they share one build."""

import re
from contextlib import closing
from pathlib import Path

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper, parser

from cksweep.catalog.loading import Catalog
from cksweep.experiments.experiment import Budget
from cksweep.experiments.plan import Restriction, make_task
from cksweep.experiments.task_space import TaskSpace
from cksweep.inference.assembly import assemble
from cksweep.inference.checking.answers import error_of
from cksweep.inference.loaded import LoadedModel
from cksweep.models.importers.onnx.importer import model_of
from cksweep.models.importers.onnx.reference import BYTE_WEIGHTS
from cksweep.models.lowering import lower
from cksweep.models.steps import Steps, Target
from cksweep.problems.network import Reading
from cksweep.problems.problem import make_problem
from cksweep.tuning.running.recipe import Recipe
from cksweep.tuning.running.workers import Workers

CATALOG = Catalog(Path(__file__).parent / "no workspace")


def floats(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


def parsed(nodes, inputs, opset=18, **constants):
    """Makes a model of nodes in ONNX's text form. Its outputs are those of the last node."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]>'
    model = parser.parse_model(f"{header} net () => () {{ {nodes} }}")
    graph = model.graph
    for name, array in inputs.items():
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        graph.input.append(helper.make_tensor_value_info(name, element, array.shape))
    graph.output.extend(map(helper.make_empty_tensor_value_info, graph.node[-1].output))
    for name, value in constants.items():
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def expected_of(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    names, serialised = [each.name for each in model.graph.output], model.SerializeToString()
    # Without VNNI, onnxruntime's products of uint8 and int8 saturate. The model's reference avoids those.
    if any(node.op_type in BYTE_WEIGHTS for node in model.graph.node):
        serialised = lowered(model, inputs)[1].reference.serialised(names, is_exact=True)
    arrays = onnxruntime.InferenceSession(serialised, options).run(None, inputs)
    return dict(zip(names, arrays, strict=True))


def agreeing(cases, device, target=None, limit=None):
    """Holds each (model, inputs) to onnxruntime, and returns its outputs."""
    if limit is None:
        limit = 1e-2 if target and target.halves else 1e-3
    runs = [(lowered(model, target=target)[0], inputs) for model, inputs in cases]
    assert not [steps.reasons for steps, _ in runs if steps.reasons]
    found = outputs_of(runs, device)
    errors = {
        (number, name): error_of(outputs[name], array)
        for number, (case, outputs) in enumerate(zip(cases, found, strict=True))
        for name, array in expected_of(*case).items()
    }
    wrong = {place: error for place, error in errors.items() if error > limit}
    assert not wrong, wrong
    return found


def lowered(proto, inputs=None, target=None, *, fuse=True):
    """Returns a model's steps, and the model."""
    np.savez("inputs.npz", **(inputs or {}))
    model = model_of(Path("model.onnx"), proto, Reading(sample="inputs.npz", fuse=fuse))
    return lower(model, target or Target(), CATALOG).steps, model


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
        joined.prepared += steps.prepared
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
