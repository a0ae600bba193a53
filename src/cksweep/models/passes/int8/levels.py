"""Keeps the tensors between a quantised model's layers in bytes."""

import numpy as np

from cksweep.models.graph.graph import Graph, GraphTensor, Node
from cksweep.models.graph.operands import Operands
from cksweep.models.graph.protos import REARRANGING
from cksweep.models.layers.products import BYTES
from cksweep.models.operators.int8.conversions import MIDDLE
from cksweep.models.passes.matching import needed, require

# Each element of their result is one of their first operand's, so they do to levels what they do to floats.
SELECTING = (*REARRANGING, "DepthToSpace", "Gather", "MaxPool", "Slice", "SpaceToDepth")


def zero_point_of(node: Node) -> float | None:
    """Returns the zero point of a conversion, if it has one constant for all elements."""
    op = Operands(node)
    return op.scalar(2) if op.has(2) else 0


def _substitute(graph: Graph, node: Node, operands: list[GraphTensor | None], result: GraphTensor) -> Node:
    """Adds a node like another before it, with other tensors."""
    new = Node(node.operator, operands, [result], node.settings, node.origin, proto=node.proto)
    new.opset = node.opset
    graph.insert_before(node, new)
    return new


def make_unsigned(graph: Graph, node: Node) -> None:
    """Stores signed levels 128 higher, as the programs take them, if only DequantizeLinear reads them."""
    signed, readers = node.result, node.result.readers
    require(signed.element == "int8" and not signed.is_graph_output())
    require(all(each.operator == "DequantizeLinear" and not each.obstacle for each in readers))
    zeros = {each: zero_point_of(each) for each in (node, *readers)}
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


def select_levels(graph: Graph, node: Node) -> None:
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


def cancel(graph: Graph, node: Node) -> None:
    """Removes a QuantizeLinear that gives back the levels which were just dequantised."""
    source = needed(node.reads[0].written_by("DequantizeLinear"))
    levels, scale, zero = source.reads[0], node.reads[1].scalar, zero_point_of(node)
    require(levels.element == node.result.element and node.reads[0].element == "float32")
    require(scale and zero is not None and (scale, zero) == (source.reads[1].scalar, zero_point_of(source)))
    result = GraphTensor("", levels.sizes, levels.element)
    copy = graph.add(node, "Identity", [levels], result)
    copy.origin = node.origin
    graph.replace([node], copy, result)
