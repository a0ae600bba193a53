"""Takes the shapes that inference cannot give from one run of the model with onnxruntime."""

import importlib.util
import math
import pickle
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from cksweep.models.graph.protos import inner, is_standard, reads
from cksweep.models.importers.onnx.shapes import Observed, Shapes, can_run
from cksweep.models.importers.onnx.weights import is_absent
from cksweep.problems.limits import MAX_ELEMENTS

RUN_SECONDS = 300
IR_VERSION = 10  # every onnxruntime that the extra allows reads this one
SAFE_OPSET = 23  # and this one
NO_TENSOR = ("SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert", "SplitToSequence")
NO_RUNTIME = "onnxruntime, which would find it, is missing: pip install 'cksweep[onnx]'"
# The names of the outputs that are added for a tensor: its shape, and none of its elements, for their type.
SHAPE, EMPTY = "{}/cksweep shape", "{}/cksweep empty"
NOTHING = numpy_helper.from_array(np.zeros(0, np.int64), "cksweep nothing")


def observe(shapes: Shapes, folder: Path) -> Observed:
    """Runs the nodes that `shapes` has walked. `folder` holds the model's external weights, if any."""
    if not importlib.util.find_spec("onnxruntime"):
        return Observed(failure=NO_RUNTIME)
    names = [*shapes.sizes.shapes, *(name for node in shapes.steps for name in reads(node))]
    if any(math.prod(shapes.shape(name) or ()) > MAX_ELEMENTS for name in names):
        return Observed(failure=f"the model cannot run with a tensor of over {MAX_ELEMENTS:,} elements")
    absent = {tensor.name: tensor for tensor in shapes.stored if is_absent(tensor)}
    nodes = list(_runnable(shapes))
    sizes = shapes.sizes
    try:
        request = {
            "model": _probed(shapes, nodes, absent).SerializeToString(),
            "folder": str(folder),
            "inputs": {name: (shape, _dtype(shapes.element(name))) for name, shape in sizes.shapes.items()},
            "absent": {name: (tuple(each.dims), _dtype(each.data_type)) for name, each in absent.items()},
            "sample": sizes.sample,
        }
        command = [sys.executable, "-P", "-m", "cksweep.models.importers.onnx.observer"]
        done = subprocess.run(command, input=pickle.dumps(request), capture_output=True, timeout=RUN_SECONDS)
    except subprocess.TimeoutExpired:
        return Observed(failure=f"onnxruntime did not finish the model in {RUN_SECONDS} s")
    except (KeyError, TypeError, ValueError) as error:
        return Observed(failure=f"the model is too damaged to run: {error!s:.100}")
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or "it crashed"
        said = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(cc|h):\d+ ", "", said)
        return Observed(failure=f"onnxruntime cannot run the model: {said:.300}")
    return _observed(nodes, pickle.loads(done.stdout), bool(absent))


def runtime_opsets(shapes: Shapes) -> list[onnx.OperatorSetIdProto]:
    """Returns the model's opsets. A very new one is lowered as far as its operators stay the same."""
    opsets = {**shapes.opsets}
    stated = opsets.get("", 0)
    if SAFE_OPSET < stated <= onnx.defs.onnx_opset_version():
        names = {each.op_type for node in shapes.steps for each in (node, *inner(node)) if is_standard(each)}
        schemas = (onnx.defs.get_schema(name, stated) for name in names if onnx.defs.has(name, stated))
        opsets[""] = max([SAFE_OPSET, *(schema.since_version for schema in schemas)])
    return [helper.make_opsetid(domain, version) for domain, version in opsets.items()]


def _dtype(element: int) -> str:
    return helper.tensor_dtype_to_np_dtype(element).name


def _runnable(shapes: Shapes) -> Iterator[NodeProto]:
    """Yields the nodes, but for those that onnxruntime lacks and all that depend on them."""
    lost: set[str] = set()
    for node in shapes.steps:
        if not all(map(can_run, (node, *inner(node)))) or not lost.isdisjoint(reads(node)):
            lost.update(node.output)
        elif node.op_type.startswith("Random") and all(each.name != "seed" for each in node.attribute):
            seeded = NodeProto()
            seeded.CopyFrom(node)
            seeded.attribute.append(helper.make_attribute("seed", 1.0))
            yield seeded
        else:
            yield node


def _probed(shapes: Shapes, nodes: list[NodeProto], absent: dict[str, TensorProto]) -> onnx.ModelProto:
    """Makes a model of the nodes whose outputs are the shapes of its tensors, and the conditions of its Ifs.

    Absent weights become inputs. No input states its shape, so that onnxruntime infers and checks none.
    """
    read = {name for node in shapes.steps for name in reads(node)} | {*shapes.results}
    probes = []
    outputs = []
    for node in nodes:
        if node.op_type == "If":
            outputs += node.input[:1]
        for name in node.output:
            wanted = name in read or name == next(filter(None, node.output), None)
            if not wanted or node.op_type in NO_TENSOR or not shapes.may_be_tensor(name):
                continue
            probes.append(helper.make_node("Shape", [name], [SHAPE.format(name)]))
            outputs.append(SHAPE.format(name))
            if not (is_standard(node) or shapes.element(name)):
                flat = f"{name}/cksweep flat"
                probes.append(helper.make_node("Flatten", [name], [flat], axis=0))
                probes.append(helper.make_node("Gather", [flat, NOTHING.name], [EMPTY.format(name)]))
                outputs.append(EMPTY.format(name))
    inputs = [*shapes.sizes.shapes, *absent]
    graph = helper.make_graph(
        [*nodes, *probes],
        "probed",
        [helper.make_tensor_value_info(name, shapes.element(name), None) for name in inputs],
        [helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(outputs)],
        [NOTHING, *(tensor for tensor in shapes.stored if tensor.name not in absent)],
    )
    return helper.make_model(graph, opset_imports=runtime_opsets(shapes), ir_version=IR_VERSION)


def _observed(nodes: list[NodeProto], outputs: dict[str, Any], without_weights: bool) -> Observed:
    observed = Observed(without_weights=without_weights)
    for node in nodes:
        if node.op_type == "If":
            observed.conditions[node.input[0]] = bool(outputs[node.input[0]].all())
        for name in node.output:
            if SHAPE.format(name) in outputs:
                observed.shapes[name] = tuple(outputs[SHAPE.format(name)].tolist())
            if EMPTY.format(name) in outputs:
                observed.elements[name] = helper.np_dtype_to_tensor_dtype(outputs[EMPTY.format(name)].dtype)
    return observed
