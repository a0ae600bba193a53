"""Imports an ONNX model: settles its shapes, and gives its graph and its reference."""

from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from types import MappingProxyType

import onnx
from onnx import NodeProto, helper

from cksweep.errors import BadInput, located, unknown
from cksweep.models.graph.graph import Provenance
from cksweep.models.graph.model import Model
from cksweep.models.graph.protos import DAMAGE, cause_of, is_light, reads, subgraphs
from cksweep.models.importers.onnx.building import build_graph, place_of
from cksweep.models.importers.onnx.inputs import readings_by_size
from cksweep.models.importers.onnx.parsing import parse
from cksweep.models.importers.onnx.reference import OnnxReference
from cksweep.models.importers.onnx.running import observe
from cksweep.models.importers.onnx.shapes import FIXED_SIZES, Observed, Shapes
from cksweep.models.importers.onnx.weights import locate_weights
from cksweep.problems.network import Reading

NO_WEIGHTS = "the model cannot run without its external weights, which are missing"


def import_models(path: Path, data: bytes, reading: Reading, seed: int | None) -> Iterator[Model]:
    """Yields the model at each combination of the sizes that are given as lists."""
    with located(path):
        proto = parse(data)
        weights = locate_weights(path, proto)
        readings = readings_by_size(proto.graph, reading)
    for name, chosen in readings.items():
        model = model_of(path, proto, chosen, weights.folder)
        model.sizes_name, model.weights_files, model.defect = name, weights.files, weights.missing
        assert isinstance(model.reference, OnnxReference)
        model.defect = model.defect or model.reference.why_refused()
        yield model


def model_of(
    path: Path,
    proto: onnx.ModelProto,
    reading: Reading,
    folder: Path = Path(),
    origins: Mapping[str, Provenance] = MappingProxyType({}),
) -> Model:
    """Makes a model of ONNX nodes. If they are another format's, `origins` has each by its first output."""
    if reading.outputs:
        with located(path):
            proto = _cut(proto, reading.outputs)
    shapes = _settled(path, proto, reading, folder, origins)
    sizes, warnings = shapes.sizes, [*shapes.sizes.warnings]
    if sizes.batched and reading.batch:
        _require_batch_kept(path, proto, shapes)
    if shapes.on_data and sizes.shapes.keys() - sizes.sample.keys():
        warnings.append(
            f"the sizes after {shapes.on_data} depend on the data, and are those of a run on made-up "
            "inputs; --sample F.npz gives your own"
        )
    return Model(
        path,
        reading,
        sizes_name="",
        make_graph=partial(build_graph, path, shapes, folder, origins),
        reference=OnnxReference(shapes, folder),
        sample=sizes.sample,
        sample_sizes=sizes.of_sample(),
        fixed_inputs=[each.name for each in shapes.stored if each.name in sizes.sample],
        stand_ins=shapes.stand_ins,
        warnings=warnings,
    )


def _cut(model: onnx.ModelProto, outputs: Sequence[str]) -> onnx.ModelProto:
    """Returns the model with other outputs, and without the nodes that they do not need."""
    graph = model.graph
    written = [name for node in graph.node for name in node.output if name]
    needed, nodes = set(outputs), list[NodeProto]()
    for name in needed.difference(written):
        raise BadInput(f"--outputs: {unknown('tensor', name, get_close_matches(name, written, 12, 0))}")
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output):
            needed.update(reads(node))
            nodes.append(node)
    declared = {info.name: info for info in (*graph.value_info, *graph.output)}
    cut = helper.make_graph(
        nodes[::-1],
        graph.name,
        graph.input,
        [declared.get(name) or helper.make_empty_tensor_value_info(name) for name in outputs],
        graph.initializer,
        value_info=graph.value_info,
        sparse_initializer=graph.sparse_initializer,
    )
    return helper.make_model(cut, opset_imports=model.opset_import, ir_version=model.ir_version)


def _walked(
    path: Path,
    model: onnx.ModelProto,
    reading: Reading,
    observed: Observed | None = None,
    origins: Mapping[str, Provenance] = MappingProxyType({}),
) -> Shapes:
    """Infers the shapes. What a damaged model raises is bad input at the node that was reached."""
    node: NodeProto | None = None
    try:
        shapes = Shapes(model, reading, observed)
        for node in shapes.walk(model.graph):  # noqa: B007
            pass
    except DAMAGE as error:
        origin = origins.get(node.output[0]) if node and node.output else None
        place = origin.place if origin else place_of(path, node) if node else path
        raise BadInput(f"{place}: {cause_of(error)}") from None
    return shapes


def _settled(
    path: Path, model: onnx.ModelProto, reading: Reading, folder: Path, origins: Mapping[str, Provenance]
) -> Shapes:
    """Returns the model's shapes. It runs the model where inference cannot give those that matter.

    A run that shows which way an If goes may bring to light further nodes, which need another.
    """
    shapes = _walked(path, model, reading, None, origins)
    conditions: dict[str, bool] = {}
    while shapes.stopped and any(_needs_a_run(node, shapes) for node in shapes.steps):
        observed = observe(shapes, folder)
        is_last = not observed.conditions
        conditions = observed.conditions = conditions | observed.conditions
        steps = len(shapes.steps)
        shapes = _walked(path, model, reading, observed, origins)
        if observed.without_weights and shapes.on_data:
            return _walked(path, model, reading, Observed(failure=NO_WEIGHTS), origins)
        if is_last or len(shapes.steps) == steps:
            break
    return shapes


def _needs_a_run(node: NodeProto, shapes: Shapes) -> bool:
    """Says whether a node lacks a shape. A light one does without any that depends on the data."""
    unknown = {name for name in (*reads(node), *node.output[:1]) if shapes.shape(name) is None}
    if is_light(node):
        return not shapes.sized_by_data.issuperset(unknown) and not subgraphs(node)
    return bool(unknown or subgraphs(node))


def _require_batch_kept(path: Path, model: onnx.ModelProto, shapes: Shapes) -> None:
    """Refuses a model of a fixed batch size in which the new one does not reach every layer."""
    old, new = shapes.sizes.batches
    given = {**shapes.sizes.shapes}
    for name, at in shapes.sizes.batched.items():
        given[name] = (*given[name][:at], old, *given[name][at + 1 :])
    before = _walked(path, model, Reading().model_copy(update={"input_shape": given}))
    for node in shapes.steps:
        operands = [name for name in node.input if name in shapes.batched and shapes.shape(name)]
        if operands and not is_light(node) and all(shapes.shape(n) == before.shape(n) for n in operands):
            raise BadInput(f"{place_of(path, node)}: the batch of {new} is lost before it; {FIXED_SIZES}")
