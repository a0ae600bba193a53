"""Finds a quantised model's layers that can multiply bytes, and keeps the tensors between them in bytes."""

from typing import NamedTuple

import numpy as np

from cksweep.api import Array
from cksweep.models.decompositions.rewriting import Rewrite
from cksweep.models.graph.graph import Graph, GraphTensor, Node
from cksweep.models.graph.operands import Operands
from cksweep.models.graph.protos import LARGEST_BIAS, REARRANGING
from cksweep.models.layers.products import BYTES, is_fully_connected
from cksweep.models.operators.quantisation import INT8_CONV, INT8_PRODUCT, MIDDLE
from cksweep.models.passes.marking import mark_quantised
from cksweep.models.passes.matching import needed, require, rewrite_each
from cksweep.models.passes.pruning import remove_dead_nodes

# Each element of their result is one of their first operand's, so they do to levels what they do to floats.
SELECTING = (*REARRANGING, "DepthToSpace", "Gather", "MaxPool", "Slice", "SpaceToDepth")
MOST_TERMS = LARGEST_BIAS // (255 * MIDDLE)  # so that 32 bits hold any sum with any bias
FEWEST_FILTERS = 4  # in each of several groups. Fewer would leave most of a matrix core idle


def run_in_int8(graph: Graph) -> None:
    rewrite_each(graph, ["QuantizeLinear"], _make_unsigned)
    rewrite_each(graph, SELECTING, _select_levels)
    rewrite_each(graph, ["QuantizeLinear"], _cancel)
    rewrite_each(graph, ["Conv", "Gemm", "MatMul"], _multiply_bytes)
    rewrite_each(graph, ["Mul"], _scale_in_turn)
    remove_dead_nodes(graph)
    mark_quantised(graph)


def _zero_point(node: Node) -> float | None:
    """Returns the zero point of a conversion, if it has one constant for all elements."""
    op = Operands(node)
    return op.scalar(2) if op.has(2) else 0


def _substitute(graph: Graph, node: Node, operands: list[GraphTensor | None], result: GraphTensor) -> Node:
    """Adds a node like another before it, with other tensors."""
    new = Node(node.operator, operands, [result], node.settings, node.origin, proto=node.proto)
    new.opset = node.opset
    graph.insert_before(node, new)
    return new


def _make_unsigned(graph: Graph, node: Node) -> None:
    """Stores signed levels 128 higher, as the programs take them, if only DequantizeLinear reads them."""
    signed, readers = node.result, node.result.readers
    require(signed.element == "int8" and not signed.is_graph_output())
    require(all(each.operator == "DequantizeLinear" and not each.obstacle for each in readers))
    zeros = {each: _zero_point(each) for each in (node, *readers)}
    require(None not in zeros.values())
    levels = GraphTensor(signed.label, signed.sizes, "uint8")
    for old, zero in zeros.items():
        operands = [old.reads[0], old.reads[1], GraphTensor.of(np.array((zero or 0) + MIDDLE, np.uint8))]
        if old is node:
            _substitute(graph, old, [*operands], levels)
        else:
            result = GraphTensor("", old.result.sizes, old.result.element)
            graph.replace([old], _substitute(graph, old, [levels, *operands[1:]], result), result)
    graph.remove(node, safe=True)


def _select_levels(graph: Graph, node: Node) -> None:
    """Moves a DequantizeLinear from before a node that only selects elements to after it."""
    source = needed(node.reads[0].written_by("DequantizeLinear"))
    levels, scale, *zero = source.reads
    require(len(node.results) == 1 and scale.count == 1 and levels.element in BYTES)
    require(node.operator != "MaxPool" or (scale.scalar or 0) > 0)
    selected = GraphTensor("", node.result.known_sizes, levels.element)
    _substitute(graph, node, [levels, *node.operands[1:]], selected)
    result = GraphTensor("", node.result.sizes, node.result.element)
    graph.add(node, "DequantizeLinear", [selected, scale, *zero], result).origin = node.origin
    graph.replace([node], needed(result.writer), result)


def _cancel(graph: Graph, node: Node) -> None:
    """Removes a QuantizeLinear that gives back the levels which were just dequantised."""
    source = needed(node.reads[0].written_by("DequantizeLinear"))
    levels, scale, zero = source.reads[0], node.reads[1].scalar, _zero_point(node)
    require(levels.element == node.result.element and node.reads[0].element == "float32")
    require(scale and zero is not None and (scale, zero) == (source.reads[1].scalar, _zero_point(source)))
    result = GraphTensor("", levels.sizes, levels.element)
    copy = graph.add(node, "Identity", [levels], result)
    copy.origin = node.origin
    graph.replace([node], copy, result)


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


def _multiply_bytes(graph: Graph, layer: Node) -> None:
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
    is_static = scale.scalar is not None and _zero_point(source) is not None
    bias = op.optional(2)
    whole = _integer_bias(bias, filters.scales * (scale.scalar or 0)) if bias and is_static else None

    operands = [levels, scale, next(iter(zero), None), filters.levels, GraphTensor.of(filters.scales), whole]
    y = GraphTensor("", op.output_shape(), "float32")
    settings = layer.settings if is_conv else {}
    graph.add(layer, INT8_CONV if is_conv else INT8_PRODUCT, operands, y, **settings).origin = layer.origin
    if bias is not None and whole is None:
        y = op.add("Add", y, op.reshaped(bias, (bias.count, *[1] * (len(op.output_shape()) - 2) * is_conv)))
    graph.replace([layer], needed(y.writer), y)


def _scale_in_turn(graph: Graph, node: Node) -> None:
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
