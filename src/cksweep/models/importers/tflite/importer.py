"""Imports a TFLite model."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
from onnx import ModelProto, TensorProto, ValueInfoProto, helper

from cksweep.devices.link import WorkerError
from cksweep.errors import BadInput, located
from cksweep.formats.entries import shape_text
from cksweep.libraries.reference import ModelJob, Reference
from cksweep.models.graph.graph import Provenance
from cksweep.models.graph.model import Model
from cksweep.models.graph.protos import DAMAGE, cause_of
from cksweep.models.importers.onnx.importer import model_of
from cksweep.models.importers.onnx.inputs import readings_by_size
from cksweep.models.importers.tflite.parsing import OPEN, TYPES, LiteGraph, LiteOperator, LiteTensor, parse
from cksweep.models.importers.tflite.reference import LiteReference
from cksweep.models.importers.tflite.rules import RULES
from cksweep.models.importers.tflite.translation import Translation, Untranslatable
from cksweep.problems.network import Reading

OPSET, IR_VERSION = 21, 10
DOMAIN = "tflite"  # of the node for an operator that has no translation, which is then named as missing
LOADING_S = 120


def import_models(path: Path, data: bytes, reading: Reading, seed: int | None) -> Iterator[Model]:
    """Yields the model at each combination of the sizes that are given as lists."""
    with located(path):
        graph = parse(data)
    proto, origins = _translated(path, graph)
    with located(path):
        readings = readings_by_size(proto.graph, reading)
    for name, chosen in readings.items():
        model = model_of(path, proto, chosen, origins=origins)
        model.sizes_name, model.reference = name, LiteReference(data, graph)
        translated = model.make_graph()
        for tensor in graph.inputs:
            _require_fit(path, tensor, translated.input_tensors[tensor.name].known_sizes)
        if model.stand_ins:
            model.defect = "only in an ONNX model can a program of yours implement an operator"
        elif all(node.domain_name != DOMAIN for node in translated.nodes):
            model.defect = _why_refused(model, [*translated.output_tensors])
        yield model


def _translated(path: Path, graph: LiteGraph) -> tuple[ModelProto, dict[str, Provenance]]:
    translation, declared = Translation(graph.inputs), list[LiteTensor]()
    for number, operator in enumerate(graph.operators):
        title = operator.outputs[0].name if operator.outputs else operator.kind
        origin = Provenance(title, f"{path}, operator {number}", operator.kind)
        try:
            translation.begin(operator, origin)
            _require_rule(operator)
            RULES[operator.kind](translation)
        except Untranslatable as reason:
            translation.begin(operator, origin._replace(kind=f"{operator.kind} {reason}".strip()))
            read = [each.name for each in operator.inputs if each and each.name in translation.defined]
            written = [each.name for each in operator.outputs] or [f"cksweep operator {number}"]
            translation.emit(operator.kind, read, written, domain=DOMAIN)
            declared += operator.outputs
        except DAMAGE as error:
            raise BadInput(f"{origin.place}: {cause_of(error)}") from None
    for tensor in graph.outputs:
        if tensor.value is not None:
            translation.emit("Identity", [tensor.value], [tensor.name])
    whole = helper.make_graph(
        translation.nodes,
        "model",
        [*map(_typed, graph.inputs)],
        [
            _typed(each) if each in declared else helper.make_empty_tensor_value_info(each.name)
            for each in graph.outputs
        ],
        translation.weights,
        value_info=[*map(_typed, declared)],
    )
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(DOMAIN, 1)]
    return helper.make_model(whole, opset_imports=opsets, ir_version=IR_VERSION), translation.origins


def _require_rule(operator: LiteOperator) -> None:
    if operator.kind not in RULES:
        raise Untranslatable
    for tensor in (*operator.inputs, *operator.outputs):
        if tensor and tensor.dtype not in TYPES:
            raise Untranslatable(f"on {tensor.dtype}")


def _typed(tensor: LiteTensor) -> ValueInfoProto:
    """Declares a tensor. Its open sizes are called batch, size1, size2 and so on, by their axes."""
    dims = [
        size if size != OPEN else f"size{axis}" if axis else "batch"
        for axis, size in enumerate(tensor.signature)
    ]
    is_known = tensor.dtype in TYPES
    element = helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype)) if is_known else TensorProto.STRING
    return helper.make_tensor_value_info(tensor.name, element, dims)


def _require_fit(path: Path, tensor: LiteTensor, sizes: tuple[int, ...]) -> None:
    if any(stated not in (OPEN, size) for stated, size in zip(tensor.signature, sizes, strict=True)):
        stated = shape_text(tensor.signature).replace(str(OPEN), "N")
        raise BadInput(f"{path}: the file fixes {tensor.name!r:.80} at {stated}; convert it with open sizes")


def _why_refused(model: Model, outputs: list[str]) -> str:
    """Loads the model in LiteRT, in a process that a damaged one may crash, and says why that fails."""
    for name in outputs:
        if not model.reference.has(name):
            return f"{name!r:.80} is not one of the file's tensors"
    try:
        data = model.reference.serialised(outputs, is_exact=False)
    except Exception as error:  # the library raises many kinds
        return f"damaged: {error!s:.200}"
    with closing(Reference(LOADING_S)) as reference:
        try:
            reference.load_only(ModelJob(data, Path(), is_optimised=True, threads=1))
        except WorkerError as error:
            return f"LiteRT, which checks it, cannot load it: {error!s:.300}"
    return ""
