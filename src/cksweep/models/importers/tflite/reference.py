"""A TFLite file for LiteRT, with other outputs, and with inputs in place of some of its tensors."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from cksweep.api import Array
from cksweep.models.graph.model import GIVEN
from cksweep.models.importers.tflite.parsing import LiteGraph, LiteTensor, unpacked
from cksweep.models.importers.tflite.translation import TO_FIRST, TO_LAST, TWIN

# With quantised weights and floats for x, LiteRT rounds x to bytes in these operators. Their x comes first.
WEIGHTED = ("BATCH_MATMUL", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")


class LiteReference:
    folder, library = Path(), "ai-edge-litert"

    def __init__(self, data: bytes, graph: LiteGraph) -> None:
        self._data, self._graph = data, graph
        self._tensors = {tensor.name: tensor for tensor in graph.tensors}
        self._twins = {TWIN.format(tensor.name): tensor for tensor in graph.tensors}

    def has(self, name: str) -> bool:
        return name in self._tensors or name in self._twins

    def serialised(self, outputs: Sequence[str], *, is_exact: bool, given: Sequence[str] = ()) -> bytes:
        model = unpacked(self._data)
        edit = _Edit(model, self._graph)
        if is_exact:
            edit.dequantise_weights()
        replaced = {}
        for name in given:
            tensor = self._twins.get(name) or self._tensors[name]
            replaced[tensor] = edit.replace(tensor, GIVEN.format(name), is_twin=name in self._twins)
        indices = []
        for name in outputs:
            tensor = self._twins.get(name) or self._tensors[name]
            index = tensor.index if name in given else replaced.get(tensor, tensor.index)
            indices.append(edit.give_out(index, name, is_twin=name in self._twins))
        edit.keep_only(indices)
        builder = flatbuffers.Builder(len(self._data))
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


class _Edit:
    """Changes the schema's object for a file. Its tensors take the names that they have in the graph."""

    def __init__(self, model: Any, graph: LiteGraph) -> None:
        self._model, self._main, self._graph = model, model.subgraphs[0], graph
        model.signatureDefs = None
        for stored, tensor in zip(self._main.tensors, graph.tensors, strict=True):
            stored.name = tensor.name

    def dequantise_weights(self) -> None:
        for stored, operator in zip(self._main.operators, self._graph.operators, strict=True):
            x, w, *_ = [*operator.inputs, None, None]
            if operator.kind in WEIGHTED and x and w and x.dtype == "float32" and w.quantisation:
                stored.inputs = [x.index, self._constant(w.floats), *stored.inputs[2:]]

    def replace(self, tensor: LiteTensor, name: str, *, is_twin: bool) -> int:
        """Adds an input for the readers of a tensor to read in its place. Returns what they then read."""
        given = self._like(tensor.index, name, TO_FIRST if is_twin else None)
        self._main.inputs = [*self._main.inputs, given]
        read = self._like(tensor.index, f"{name} as stored", None) if is_twin else given
        for stored in self._main.operators:
            stored.inputs = [read if each == tensor.index else each for each in stored.inputs]
        if is_twin:
            self._main.operators.insert(0, self._transposition(given, read, TO_LAST))
        return read

    def give_out(self, index: int, name: str, *, is_twin: bool) -> int:
        """Returns a tensor of this name with the elements of another."""
        if self._main.tensors[index].name == name:
            return index
        order = TO_FIRST if is_twin else range(len(self._main.tensors[index].shape))
        result = self._like(index, name, order)
        self._main.operators.append(self._transposition(index, result, order))
        return result

    def keep_only(self, outputs: list[int]) -> None:
        """Sets the outputs, and leaves out the operators that they do not need."""
        needed, operators = set(outputs), []
        for stored in reversed(self._main.operators):
            if not needed.isdisjoint(stored.outputs):
                needed.update(stored.inputs)
                operators.append(stored)
        self._main.operators, self._main.outputs = operators[::-1], outputs

    def _like(self, index: int, name: str, order: Sequence[int] | None) -> int:
        stored = copy.copy(self._main.tensors[index])
        stored.name, stored.shapeSignature, stored.buffer = name, None, 0
        stored.shape = stored.shape if order is None else [stored.shape[axis] for axis in order]
        self._main.tensors.append(stored)
        return len(self._main.tensors) - 1

    def _constant(self, value: Array) -> int:
        stored, buffer = schema.TensorT(), schema.BufferT()
        stored.shape, stored.type = value.shape, getattr(schema.TensorType, value.dtype.name.upper())
        stored.buffer, buffer.data = len(self._model.buffers), value.ravel().view(np.uint8)
        self._model.buffers.append(buffer)
        self._main.tensors.append(stored)
        return len(self._main.tensors) - 1

    def _transposition(self, source: int, result: int, order: Sequence[int]) -> Any:
        stored, code = schema.OperatorT(), schema.OperatorCodeT()
        code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.TRANSPOSE
        stored.opcodeIndex = len(self._model.operatorCodes)
        stored.inputs, stored.outputs = [source, self._constant(np.array(order, np.int32))], [result]
        self._model.operatorCodes.append(code)
        return stored
