"""Runs a U-Net's upsampling as a plain convolution, which takes any layout and stores whole vectors."""

import numpy as np

from cksweep.models.graph.graph import Graph, GraphTensor, Node
from cksweep.models.graph.operands import Operands
from cksweep.models.passes.matching import require, rewrite_each
from cksweep.models.passes.views import add_view


def upsample_by_pointwise(graph: Graph) -> None:
    rewrite_each(graph, ["ConvTranspose"], _as_pointwise)


def _as_pointwise(graph: Graph, node: Node) -> None:
    """Where no windows overlap, each tap is a channel of a 1x1 convolution, which a view then places."""
    op = Operands(node)
    (batch, channels, height, width), (_, outputs, side, _) = op.shape(0), op.shape(1)
    require(op.shape(1) == (channels, outputs, side, side) and [*op.attributes["strides"]] == [side, side])
    require(op.output_shape() == (batch, outputs, side * height, side * width) and node.result.count)
    require(not any(op.attributes.get("pads", ())) and set(op.attributes.get("dilations", ())) <= {1})
    require(all(each.load for each in node.reads[1:]) and not any(each.quantisation for each in node.reads))
    require(not op.has(2) or op.shape(2) == (outputs,))

    x, weights, *bias = node.reads
    taps = side * side * outputs
    operands = [
        x,
        weights.derived((taps, channels, 1, 1), lambda value: value.transpose(2, 3, 1, 0)),
        *(each.derived((taps,), lambda value: np.tile(value, side * side)) for each in bias),
    ]
    pointwise = graph.add(node, "Conv", operands, GraphTensor("", (batch, taps, height, width), x.element))
    pointwise.origin = node.origin
    spread = add_view(graph, node, "DepthToSpace", pointwise.result, op.output_shape(), blocksize=side)
    graph.replace([node], pointwise, spread)
