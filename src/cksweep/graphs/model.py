"""A model's file at fixed sizes: its nodes, its constants and its inputs."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from cksweep.api import Array, Arrays
from cksweep.errors import BadInput, located
from cksweep.files import content_digest, digest
from cksweep.formats.onnx.model import fixed_shapes
from cksweep.formats.onnx.nodes import is_standard, reads, subgraphs, title
from cksweep.formats.onnx.operands import Origins
from cksweep.formats.onnx.running import IR_VERSION
from cksweep.formats.onnx.shapes import evaluated
from cksweep.formats.onnx.spelled_out import Neighbours
from cksweep.problems.network import Reading

MOST_FOLDED = 1 << 24  # elements that folding may add to a node's constant inputs
# The first three differ in every run. The onnx package evaluates the last only for some shapes.
NEVER_FOLDED = ("Random", "Bernoulli", "Multinomial", "GatherElements")
# The positions of the inputs whose values decide sizes, or which kernel runs.
SETTINGS = {
    **dict.fromkeys("CumSum Expand Reshape Split Squeeze Tile Trilu Unsqueeze Upsample".split(), (1,)),
    **dict.fromkeys(("Resize", "Pad"), (1, 2, 3)),
    "ConstantOfShape": (0,),
    "Dropout": (2,),
    "Range": (0, 1, 2),
    "Slice": (1, 2, 3, 4),
}


def _settings(graph: onnx.GraphProto) -> set[str]:
    """Names the tensors whose values must be known before anything runs."""
    found: set[str] = set()
    for node in graph.node:
        positions = (1,) if node.op_type.startswith("Reduce") else SETTINGS.get(node.op_type, ())
        found.update(name for at, name in enumerate(node.input) if at in positions)
    return found


class Model:
    """An ONNX model whose every size is known. What does not depend on its inputs is folded on demand."""

    def __init__(self, path: Path, proto: onnx.ModelProto, reading: Reading) -> None:
        self.path, self.fuse = path, reading.fuse
        self.shapes = shapes = fixed_shapes(path, proto, reading, _settings(proto.graph))
        self.origins = Origins(shapes)
        self.outputs = [str(output.name) for output in proto.graph.output]
        self.neighbours = Neighbours(self.origins, self.outputs)
        self._stored = {tensor.name: tensor for tensor in shapes.stored}
        self.inputs = {name: shape for name, shape in shapes.sizes.shapes.items() if name not in self._stored}
        self._values: Arrays = {}
        self.constants = set(self._stored)
        for node in shapes.steps:
            if self._folds(node):
                self.constants.update(node.output)
        with located(path):
            own = [path, *self._external_files()]
        self._digests = [*map(content_digest, own)]
        self.files = {str(file): content_digest(Path(file)) for file in (*own, reading.sample) if file}

    @cached_property
    def digest(self) -> str:
        """Digests the files, the sizes, and the inputs that were fixed because they decide sizes."""
        sizes = self.shapes.sizes
        fixed = {name: array.tolist() for name, array in sizes.sample.items() if name not in self.inputs}
        return digest([self._digests, sizes.shapes, fixed, self.outputs, len(self.nodes)])

    @cached_property
    def nodes(self) -> list[NodeProto]:
        """Lists the nodes that have to run: those that lead from the inputs to the outputs."""
        needed, found = set(self.outputs) - self.constants, []
        for node in reversed(self.shapes.steps):
            if not needed.isdisjoint(node.output):
                found.append(node)
                needed.update(name for name in reads(node) if name not in self.constants)
        return found[::-1]

    def dtype(self, name: str) -> str:
        return self.origins.dtype(name)

    def constant(self, name: str) -> Array | None:
        """Returns a tensor's value, or None if that depends on the model's inputs."""
        pending = [name] if name in self.constants else []
        while pending:
            wanted = pending[-1]
            node = self.neighbours.writers.get(wanted)
            if wanted in self._values:
                pending.pop()
            elif (value := self._at_hand(wanted)) is not None:
                self._values[wanted] = value
            elif node and (lacking := [each for each in reads(node) if each not in self._values]):
                pending += lacking
            elif node:
                self._values |= self._fold(node)
        return self._values.get(name)

    def given(self) -> Arrays:
        """Returns the inputs that the user gave, in the model's types."""
        sample = self.shapes.sizes.sample
        return {
            name: _converted(name, sample[name], self._element(name))
            for name in self.inputs
            if name in sample
        }

    def data(self, seed: int) -> Arrays:
        """Returns the inputs: those that the user gave, and seeded ones for the rest."""
        rng, arrays = np.random.default_rng(seed), self.given()
        for name, shape in self.inputs.items():
            dtype = self._element(name)
            if name in arrays:
                continue
            if dtype.kind == "f" and "mask" not in name.lower():
                arrays[name] = (2 * rng.random(shape, np.float32) - 1).astype(dtype)
            elif rows := self._rows_named_by(name):
                arrays[name] = rng.integers(rows, size=shape).astype(dtype)
            else:
                arrays[name] = np.ones(shape, dtype)
        return {name: np.asarray(array) for name, array in arrays.items()}

    def as_onnx(self, outputs: Sequence[str], *, is_exact: bool) -> onnx.ModelProto:
        """Returns the file's own nodes at these sizes, with these tensors as outputs.

        If it `is_exact`, no MatMulNBits may quantise its activations.
        """
        shapes = self.shapes
        graph = helper.make_graph(
            shapes.steps,
            "model",
            [
                helper.make_tensor_value_info(name, shapes.element(name), shape)
                for name, shape in self.inputs.items()
            ],
            [helper.make_tensor_value_info(name, shapes.element(name), None) for name in outputs],
            shapes.stored,
        )
        names: Counter[str] = Counter()
        for node in graph.node:  # onnxruntime refuses two of one name
            names[node.name] += 1
            node.name += f" ({names[node.name]})" if names[node.name] > 1 else ""
        for attribute in (each for node in graph.node for each in node.attribute):
            if is_exact and attribute.name == "accuracy_level":
                attribute.i = 0
        opsets = [helper.make_opsetid(domain, version) for domain, version in shapes.opsets.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)

    def _element(self, name: str) -> np.dtype:
        return helper.tensor_dtype_to_np_dtype(self.shapes.element(name))

    def _folds(self, node: NodeProto) -> bool:
        if not is_standard(node) or subgraphs(node) or node.op_type.startswith(NEVER_FOLDED):
            return False
        if node.op_type in ("Shape", "Size"):
            return self.shapes.shape(node.input[0]) is not None
        given, made = (
            sum(math.prod(self.shapes.shape(name) or ()) for name in names)
            for names in (node.input, node.output)
        )
        return self.constants.issuperset(reads(node)) and made <= given + MOST_FOLDED

    def _at_hand(self, name: str) -> Array | None:
        """Returns a value that needs no node to be evaluated."""
        if name not in self._stored:
            return self.shapes.value(name)
        tensor = self._stored[name]
        if tensor.data_location == TensorProto.EXTERNAL:  # loading would write the data into it
            tensor = TensorProto.FromString(tensor.SerializeToString())
        try:
            return numpy_helper.to_array(tensor, str(self.path.parent))
        except Exception as error:  # the library raises many kinds
            raise BadInput(f"{self.path}: the weights {name!r:.80} are damaged: {error!s:.200}") from None

    def _fold(self, node: NodeProto) -> Arrays:
        try:
            return evaluated(node, {name: self._values[name] for name in reads(node)}, self.shapes.opsets)
        except Exception as error:  # the library raises many kinds
            raise BadInput(f"{self.path}: the node {title(node)!r:.80} is damaged: {error!s:.200}") from None

    def _external_files(self) -> list[Path]:
        """Lists the files of the external weights, which must lie in the model's folder."""
        folder = self.path.parent.resolve()
        external = (tensor for tensor in self.shapes.stored if tensor.data_location == TensorProto.EXTERNAL)
        names = sorted(
            {each.value for tensor in external for each in tensor.external_data if each.key == "location"}
        )
        for name in names:
            if not (folder / name).resolve().is_relative_to(folder):
                raise BadInput(f"its external weights {name!r:.200} lie outside the model's folder")
            if not (folder / name).is_file():
                raise BadInput(f"its external weights {name!r:.200} are missing")
        return [folder / name for name in names]

    def _rows_named_by(self, name: str) -> int:
        """Returns the rows of the smallest table that an input looks rows up in, as token ids do. Else 0."""
        sizes = []
        for node in self.neighbours.reading(name):
            if node.op_type == "Gather" and node.input[1] == name and node.input[0] in self.constants:
                sizes.append(
                    (self.shapes.shape(node.input[0]) or (0,))[self.neighbours.op(node).number("axis", 0)]
                )
            elif node.op_type in ("Cast", "Reshape"):
                sizes.append(self._rows_named_by(node.output[0]))
        return min(filter(None, sizes), default=0)


def _converted(name: str, array: Array, dtype: np.dtype) -> Array:
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    if (converted != array).any() if dtype.kind != "f" else (np.isinf(converted) != np.isinf(array)).any():
        raise BadInput(f"the input {name!r:.80} is {dtype}, which cannot hold the values that are given")
    return converted
