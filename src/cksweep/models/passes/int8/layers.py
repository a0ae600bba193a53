"""Finds the layers that can multiply bytes."""

from typing import NamedTuple

import numpy as np

from cksweep.api import Array
from cksweep.models.decompositions.rewriting import Rewrite
from cksweep.models.graph.graph import Graph, GraphTensor, Node
from cksweep.models.graph.protos import LARGEST_BIAS
from cksweep.models.layers.products import BYTES, is_fully_connected
from cksweep.models.operators.int8.conversions import MIDDLE
from cksweep.models.operators.int8.layers import INT8_CONV, INT8_PRODUCT
from cksweep.models.passes.int8.levels import zero_point_of
from cksweep.models.passes.matching import needed, require

MOST_TERMS = LARGEST_BIAS // (255 * MIDDLE)  # so that 32 bits hold any sum with any bias
FEWEST_FILTERS = 4  # in each of several groups. Fewer would leave most of a matrix core idle


class _Filters(NamedTuple):
    """A layer's weights as the programs take them: an int8 filter and a scale for each output channel."""

    levels: GraphTensor
    scales: Array


def _filters(w: GraphTensor, axis: int) -> _Filters:
    """Takes weights whose output channels lie along `axis`. Their zero point must be the middle level."""
    quantisation, load = w.quantisation, w.load
    require(quantisation and load and quantisation.levels.element in BYTES)
    assert quantisation and load
    levels, scale, zero, own_axis = quantisation
    require(scale.load and (zero is None or zero.load) and (scale.count == 1 or own_axis == axis))
    zeros = zero.load() if zero is not None and zero.load else 0
    require(np.all(zeros == (MIDDLE if levels.element == "uint8" else 0)))
    assert scale.load
    sizes = w.known_sizes
    scales = np.broadcast_to(scale.load().astype(np.float32).ravel(), sizes[axis])

    def load_levels() -> Array:
        steps = np.where(scales == 0, 1, scales).reshape(-1, *[1] * (len(sizes) - 1))
        return np.rint(np.moveaxis(load(), axis, 0) / steps).astype(np.int8)

    filters = GraphTensor("", (sizes[axis], *sizes[:axis], *sizes[axis + 1 :]), "int8", load_levels)
    filters.source = w.source
    return _Filters(filters, scales)


def _integer_bias(bias: GraphTensor, scales: Array) -> GraphTensor | None:
    """Returns a bias in the units of the layer's sums, if the file has it so and it cannot overflow."""
    if not bias.quantisation or bias.sizes != scales.shape:
        return None
    levels, scale, zero, _ = bias.quantisation
    if not (levels.load and scale.load and levels.element == "int32" and levels.sizes == bias.sizes):
        return None
    if np.abs(levels.load().astype(np.int64)).max() > LARGEST_BIAS:
        return None
    has_no_zero_point = zero is None or (zero.load and not zero.load().any())
    return levels if has_no_zero_point and np.allclose(scale.load(), scales, 1e-6, 0) else None


def multiply_bytes(graph: Graph, layer: Node) -> None:
    """Replaces a layer whose operands are both dequantised bytes. Any other runs in floats."""
    op, is_conv = Rewrite(graph, layer), layer.operator == "Conv"
    source = needed(op.operand(0).written_by("DequantizeLinear"))
    levels, scale, *zero = source.reads
    require(levels.element in BYTES and scale.count == 1 and op.dtype(0) == "float32" and levels.count)
    if is_conv:
        groups = op.number("group", 1)
        require(len(op.shape(0)) < 5 and (groups == 1 or op.shape(1)[0] >= FEWEST_FILTERS * groups))
    else:
        require(is_fully_connected(op) and not op.number("transA", 0))
        require(op.attributes.get("alpha", 1) == op.attributes.get("beta", 1) == 1)
    filters = _filters(op.operand(1), 0 if is_conv or op.number("transB", 0) else 1)
    require(filters.levels.count <= MOST_TERMS * filters.scales.size)
    is_static = scale.scalar is not None and zero_point_of(source) is not None
    bias = op.optional(2)
    whole = _integer_bias(bias, filters.scales * (scale.scalar or 0)) if bias and is_static else None

    operands = [levels, scale, next(iter(zero), None), filters.levels, GraphTensor.of(filters.scales), whole]
    y = GraphTensor("", op.output_shape(), "float32")
    settings = layer.settings if is_conv else {}
    graph.add(layer, INT8_CONV if is_conv else INT8_PRODUCT, operands, y, **settings).origin = layer.origin
    if bias is not None and whole is None:
        y = op.add("Add", y, op.reshaped(bias, (bias.count, *[1] * (len(op.output_shape()) - 2) * is_conv)))
    graph.replace([layer], needed(y.writer), y)


def scale_in_turn(graph: Graph, node: Node) -> None:
    """Scales a layer's sums by the weights' scales and then by x's, so that no kernel multiplies those two.

    Dynamic quantisation has such a product for every layer.
    """
    sums, scales = node.reads
    while cast := sums.written_by("Cast"):
        require(cast.reads[0].element == sums.element)
        sums = cast.reads[0]
    needed(sums.written_by(INT8_CONV, INT8_PRODUCT))
    op, (first, second) = Rewrite(graph, node), needed(scales.written_by("Mul")).reads
    y = op.add("Mul", op.add("Mul", sums, second), first)
    graph.replace([node], needed(y.writer), y)
