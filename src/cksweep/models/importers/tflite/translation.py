"""Collects the ONNX nodes that a TFLite file's operators come to.

TFLite has an image's channels last, and ONNX's operators have them first. So an image may also have a twin
with its channels first, and is transposed only where an operator needs the one that its writer did not give.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from cksweep.api import Array
from cksweep.errors import BadInput
from cksweep.models.graph.graph import Provenance
from cksweep.models.importers.tflite.parsing import LiteOperator, LiteTensor

TWIN = "{} (NCHW)"
TO_FIRST, TO_LAST = (0, 3, 1, 2), (0, 2, 3, 1)

# A name, or a constant. A float is a float32, and whole numbers are int64.
Given = str | Array | Sequence[int] | float


class Untranslatable(Exception):
    """An operator is used in a way that has no translation. The message follows the operator's name."""


class Translation:
    """The nodes so far. `operator` is the one that is being translated."""

    def __init__(self, inputs: Sequence[LiteTensor]) -> None:
        self.nodes: list[NodeProto] = []
        self.weights: list[TensorProto] = []
        self.origins: dict[str, Provenance] = {}  # by each node's first output
        self.defined = {tensor.name for tensor in inputs}
        self._born_first: set[LiteTensor] = set()  # the images whose writers gave their channels first

    def begin(self, operator: LiteOperator, origin: Provenance) -> None:
        self.operator, self.options, self._origin = operator, operator.options, origin

    def has(self, at: int) -> bool:
        return at < len(self.operator.inputs) and self.operator.inputs[at] is not None

    def tensor(self, at: int) -> LiteTensor:
        found = self.operator.inputs[at] if self.has(at) else None
        if found is None:
            raise BadInput(f"{self.operator.kind} needs {at + 1} inputs")
        return found

    def rank(self, at: int = 0) -> int:
        return len(self.tensor(at).shape)

    def value(self, at: int) -> Array:
        """Returns an input that must be constant."""
        if (value := self.tensor(at).value) is None:
            raise Untranslatable(f"whose input {at} is not constant")
        return value

    def prefers_first(self, *positions: int) -> bool:
        """Says whether an operator that takes either layout should take these inputs channels first."""
        variable = [self.tensor(at) for at in positions if self.tensor(at).value is None]
        return all(len(each.shape) == 4 for each in variable) and not self._born_first.isdisjoint(variable)

    def levels(self, at: int, *, first: bool = False) -> str:
        """Returns an input as it is stored."""
        tensor = self.tensor(at)
        if tensor.value is not None:
            return self.constant(_as_image(tensor.value).transpose(TO_FIRST) if first else tensor.value)
        if tensor.name not in self.defined:
            raise Untranslatable("with a state")
        if first and TWIN.format(tensor.name) not in self.defined:
            self.emit("Transpose", [tensor.name], [TWIN.format(tensor.name)], perm=TO_FIRST)
        return TWIN.format(tensor.name) if first else tensor.name

    def read(self, at: int, *, first: bool = False) -> str:
        """Returns an input, dequantised."""
        tensor = self.tensor(at)
        if not tensor.quantisation:
            return self.levels(at, first=first)
        if tensor.value is not None:
            return self.arranged(at, TO_FIRST if first else range(len(tensor.shape)))
        return self.node("DequantizeLinear", self.levels(at, first=first), *_one_scale(tensor))

    def arranged(self, at: int, order: Sequence[int]) -> str:
        """Returns an input, dequantised and transposed. A constant gains any leading axes that it lacks."""
        tensor = self.tensor(at)
        if tensor.value is None:
            return self.node("Transpose", self.read(at), perm=[*order])
        missing = len(order) - len(tensor.shape)
        is_in_levels = tensor.quantisation and tensor.dtype != "int64"  # ONNX has no such levels
        value = tensor.floats if tensor.quantisation and not is_in_levels else tensor.value
        value = value.reshape((1,) * missing + tensor.shape).transpose(order)
        if not (tensor.quantisation and is_in_levels):
            return self.constant(value)
        scales, zero_points, axis = tensor.quantisation
        if scales.size == 1:
            return self.node("DequantizeLinear", value, *_one_scale(tensor))
        axis = [*order].index(axis + missing)
        return self.node("DequantizeLinear", value, scales, zero_points.astype(tensor.dtype), axis=axis)

    def whole(self, at: int) -> str:
        """Returns an input of sizes or axes as int64."""
        value = self.tensor(at).value
        return (
            self.node("Cast", self.levels(at), to=TensorProto.INT64)
            if value is None
            else self.constant(value.astype(np.int64))
        )

    def write(self, result: str, at: int = 0, *, first: bool = False) -> None:
        """Makes a result one of the operator's outputs, and quantises it if that is quantised."""
        tensor = self.operator.outputs[at]
        name = TWIN.format(tensor.name) if first else tensor.name
        if tensor.quantisation:
            self.emit("QuantizeLinear", [result, *_one_scale(tensor)], [name])
        elif self.nodes and self.nodes[-1].output == [result] and self.origins[result] is self._origin:
            self.nodes[-1].output[0] = name
            self.origins[name] = self._origin
            self.defined.add(name)
        else:
            self.emit("Identity", [result], [name])
        if first:
            self._born_first.add(tensor)
            self.emit("Transpose", [name], [tensor.name], perm=TO_LAST)

    def constant(self, value: Given) -> str:
        if isinstance(value, str):
            return value
        dtype = (
            None if isinstance(value, np.ndarray) else np.float32 if isinstance(value, float) else np.int64
        )
        name = f"cksweep constant {len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def node(self, operator: str, *operands: Given, **attributes: Any) -> str:
        """Adds a node, and returns the name of its result."""
        return self.several(1, operator, *operands, **attributes)[0]

    def several(self, count: int, operator: str, *operands: Given, **attributes: Any) -> list[str]:
        results = [f"{self._origin.title} (step {len(self.nodes)}.{at})" for at in range(count)]
        self.emit(operator, operands, results, **attributes)
        return results

    def emit(
        self, operator: str, operands: Sequence[Given], results: Sequence[str], **attributes: Any
    ) -> None:
        self.nodes.append(helper.make_node(operator, [*map(self.constant, operands)], results, **attributes))
        self.origins[results[0]] = self._origin
        self.defined.update(results)


def _as_image(value: Array) -> Array:
    return value.reshape((1,) * (4 - value.ndim) + value.shape)


def _one_scale(tensor: LiteTensor) -> tuple[Array, Array]:
    assert tensor.quantisation
    scales, zero_points, _ = tensor.quantisation
    if scales.size > 1:
        raise Untranslatable("on activations with several scales")
    return scales.reshape(()), zero_points.reshape(()).astype(tensor.dtype)
