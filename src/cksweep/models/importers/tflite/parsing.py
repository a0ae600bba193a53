"""A TFLite file's tensors and operators, read with LiteRT's schema."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from cksweep.api import Array
from cksweep.errors import BadInput
from cksweep.formats.entries import MAX_AXES, Shape, shape_text
from cksweep.problems.limits import MAX_ELEMENTS

OPERATOR_NAMES = {number: name for name, number in vars(schema.BuiltinOperator).items() if name.isupper()}
TYPE_NAMES = {number: name.lower() for name, number in vars(schema.TensorType).items() if name.isupper()}
TYPES = "bool float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64".split()
ABSENT = -1  # in place of an optional input
OPEN = -1  # in place of a size that the file leaves open


class Scales(NamedTuple):
    """How a tensor's levels stand for floats. Several scales and zero points lie along `axis`."""

    scales: Array
    zero_points: Array
    axis: int


@dataclass(eq=False)
class LiteTensor:
    """One of the file's tensors. No two have one name."""

    index: int
    name: str
    shape: Shape
    signature: Shape  # the shape with OPEN for each size that may be another
    dtype: str
    value: Array | None  # of a constant
    quantisation: Scales | None

    @property
    def floats(self) -> Array:
        """Returns a constant's value, dequantised."""
        assert self.value is not None
        if not self.quantisation:
            return self.value.astype(np.float32)
        scales, zero_points, axis = self.quantisation
        along = (-1, *[1] * (len(self.shape) - axis - 1)) if scales.size > 1 else ()
        return np.asarray((self.value - zero_points.reshape(along)) * scales.reshape(along), np.float32)


class LiteOperator(NamedTuple):
    """One of the file's operators."""

    kind: str  # the name of a built-in or a custom one
    inputs: list[LiteTensor | None]
    outputs: list[LiteTensor]
    options: Any  # the schema's object, or a custom operator's bytes


class LiteGraph(NamedTuple):
    """A file's main graph, whose operators are in the order in which they run."""

    tensors: list[LiteTensor]
    operators: list[LiteOperator]
    inputs: list[LiteTensor]
    outputs: list[LiteTensor]


def unpacked(data: bytes) -> Any:
    """Returns the schema's object for a file. Weights that follow the flatbuffer are put into it."""
    model = schema.ModelT.InitFromPackedBuf(data, 0)
    for buffer in model.buffers:
        if buffer.offset > 1:
            buffer.data = np.frombuffer(data, np.uint8, buffer.size, buffer.offset)
            buffer.offset = buffer.size = 0
    return model


def parse(data: bytes) -> LiteGraph:
    try:
        graph = _graph(unpacked(data))
    except BadInput:
        raise
    except Exception as error:  # an offset that is wrong can raise almost anything
        raise BadInput(f"not a TFLite model, or one that is damaged or cut short: {error!s:.100}") from None
    written = {each for each in graph.tensors if each.value is not None or each.dtype not in TYPES}
    written.update(graph.inputs)
    for operator in graph.operators:
        for tensor in written.intersection(each for each in operator.outputs if each.dtype in TYPES):
            raise BadInput(f"damaged: {operator.kind} writes {tensor.name!r:.80}, which exists already")
        written.update(operator.outputs)
    for tensor in set(graph.outputs) - written:
        raise BadInput(f"damaged: no operator writes its output {tensor.name!r:.80}")
    return graph


def _graph(model: Any) -> LiteGraph:
    main, names = model.subgraphs[0], set[str]()
    tensors = []
    for index, stored in enumerate(main.tensors):
        name = (stored.name or b"").decode(errors="replace")
        while not name or name in names:
            name += f"#{index}"
        names.add(name)
        tensors.append(_tensor(index, name, stored, model.buffers[stored.buffer].data))
    by_index = dict(enumerate(tensors))
    operators = []
    for stored in main.operators or ():
        code = model.operatorCodes[stored.opcodeIndex]
        number = max(code.builtinCode, code.deprecatedBuiltinCode)
        kind, options = OPERATOR_NAMES.get(number, f"operator {number}"), stored.builtinOptions
        if kind == "CUSTOM":
            kind, options = code.customCode.decode(errors="replace"), bytes(_listed(stored.customOptions))
        inputs = [None if index == ABSENT else by_index[index] for index in _listed(stored.inputs)]
        operators.append(LiteOperator(kind, inputs, [by_index[each] for each in stored.outputs], options))
    if not (operators and len(main.outputs)):
        raise BadInput("it has no operators or no outputs")
    taken, given = ([by_index[each] for each in _listed(side)] for side in (main.inputs, main.outputs))
    return LiteGraph(tensors, operators, taken, given)


def _listed(vector: Any) -> list[Any]:
    return [] if vector is None else [*np.asarray(vector).tolist()]


def _tensor(index: int, name: str, stored: Any, data: Array | None) -> LiteTensor:
    shape, dtype = tuple(_listed(stored.shape)), TYPE_NAMES[stored.type]
    signature = tuple(_listed(stored.shapeSignature)) or shape
    if len(shape) > MAX_AXES or min(shape, default=0) < 0 or len(signature) != len(shape):
        raise BadInput(f"damaged: the tensor {name!r:.80} is {shape_text(shape):.100}")
    value = None
    if dtype in TYPES and data is not None and len(data):
        elements = np.frombuffer(data, dtype)
        value = _dense(elements, shape, stored.sparsity) if stored.sparsity else elements.reshape(shape)
    elif dtype in TYPES and not math.prod(shape) and stored.buffer:
        value = np.zeros(shape, dtype)
    quantisation = None
    if stored.quantization and (scales := _listed(stored.quantization.scale)) and "int" in dtype:
        zero_points = np.broadcast_to(_listed(stored.quantization.zeroPoint) or 0, len(scales))
        axis = stored.quantization.quantizedDimension if len(shape) > 1 and len(scales) > 1 else 0
        if len(scales) not in (1, *shape[axis : axis + 1]):
            raise BadInput(f"damaged: the tensor {name!r:.80} has {len(scales)} scales")
        quantisation = Scales(np.array(scales, np.float32), zero_points, axis)
    return LiteTensor(index, name, shape, signature, dtype, value, quantisation)


def _dense(elements: Array, shape: Shape, sparsity: Any) -> Array:
    """Expands a sparse tensor. It is a tree with a level for each axis, and then for each axis of a block."""
    if math.prod(shape) > MAX_ELEMENTS:
        raise BadInput(f"a sparse tensor has more than the limit of {MAX_ELEMENTS:,} elements")
    places = np.zeros((1, 0), np.int64)  # a row for each node of the current level
    for level in sparsity.dimMetadata:
        if level.format == schema.DimensionType.DENSE:
            if len(places) * level.denseSize > math.prod(shape):
                raise ValueError("a sparse tensor has more elements than its shape")
            counts, indices = level.denseSize, np.tile(np.arange(level.denseSize), len(places))
        else:
            counts, indices = np.diff(level.arraySegments.values), level.arrayIndices.values
            if counts.sum() != len(indices):
                raise ValueError("a sparse tensor's segments do not fit its indices")
        places = np.column_stack([np.repeat(places, counts, axis=0), indices])
    order = _listed(sparsity.traversalOrder)
    coordinates = [places[:, order.index(axis)] for axis in range(len(shape))]
    for number, axis in enumerate(_listed(sparsity.blockMap)):
        at = order.index(len(shape) + number)
        coordinates[axis] = coordinates[axis] * sparsity.dimMetadata[at].denseSize + places[:, at]
    dense = np.zeros(shape, elements.dtype)
    dense[tuple(coordinates)] = elements
    return dense
