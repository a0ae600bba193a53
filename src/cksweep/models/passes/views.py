"""Index arithmetic on the nodes that only move elements, however an exporter has spelled the move."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from cksweep.api import Array
from cksweep.formats.entries import Shape, axis_of
from cksweep.models.graph.graph import Graph, GraphTensor, Node
from cksweep.models.graph.operands import Operands
from cksweep.models.passes.matching import Mismatch, needed, require

RESHAPES = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
MOVES = (*RESHAPES, "Concat", "Gather", "Pad", "Slice", "Split", "Transpose")
MOST_BOXES = 1 << 22


class Boxes(NamedTuple):
    """Like boxes of a tensor's elements, by their indices in row-major order."""

    tensor: GraphTensor
    starts: Array  # the first element of each box
    lengths: Shape  # of a box's axes
    strides: Shape  # 0 on an axis of length 1
    nodes: tuple[Node, ...] = ()  # through which they have been traced

    def has_strides(self, *wanted: int) -> bool:
        axes = zip(self.lengths, self.strides, wanted, strict=True)
        return all(length == 1 or stride == other for length, stride, other in axes)


def boxes_of(tensor: GraphTensor, starts: Array, lengths: Shape, strides: Shape) -> Boxes:
    own = tuple(stride if length > 1 else 0 for length, stride in zip(lengths, strides, strict=True))
    return Boxes(tensor, starts.ravel(), lengths, own)


def rows_of(tensor: GraphTensor, width: int) -> Boxes:
    require(0 < tensor.count // width <= MOST_BOXES)
    return boxes_of(tensor, np.arange(0, tensor.count, width), (width,), (1,))


def traced(boxes: Boxes) -> Boxes:
    """Follows boxes back through the nodes that move them whole, to the tensor in which they first lie."""
    with suppress(Mismatch):
        while True:
            boxes = _before(needed(boxes.tensor.written_by(*MOVES)), boxes)
    return boxes


def _before(node: Node, boxes: Boxes) -> Boxes:
    """Returns where boxes of a node's result lie before it."""
    x, shape = node.reads[0], boxes.tensor.known_sizes
    boxes = boxes._replace(nodes=(*boxes.nodes, node))
    if node.operator in RESHAPES or (node.operator == "Pad" and _pads_nothing(node)):
        return boxes._replace(tensor=x)
    # A row for each axis of the tensor, and a column for each box or for each of a box's axes.
    places, steps = (np.array(np.unravel_index(each, shape)) for each in (boxes.starts, boxes.strides))
    stays_inside = places.max(axis=1) + steps @ (np.array(boxes.lengths) - 1) < shape
    require(stays_inside.all())
    op = Operands(node)
    if node.operator == "Transpose":
        inverse = np.argsort(op.attributes.get("perm") or range(len(shape))[::-1])
        return _in(x, places[inverse], steps[inverse], boxes)
    if node.operator == "Slice":
        require(all(setting.load for setting in node.reads[1:]))
        for axis, taken in op.slices():
            require(taken.step > 0 or not steps[axis].any())
            places[axis], steps[axis] = taken.start + taken.step * places[axis], taken.step * steps[axis]
        return _in(x, places, steps, boxes)
    require(node.operator != "Pad")
    axis = axis_of(x.known_sizes, op.number("axis", 0))
    if node.operator == "Split":
        earlier = node.results[: boxes.tensor.index()]
        places[axis] += sum(each.known_sizes[axis] for each in earlier)
        return _in(x, places, steps, boxes)
    if node.operator == "Concat":
        return _in_parts(node.reads, axis, places, steps, boxes)
    indices, size = _constant(op, 1), x.known_sizes[axis]
    own = slice(axis, axis + indices.ndim)
    require(not steps[own].any() and ((-size <= indices) & (indices < size)).all())
    places = np.insert(np.delete(places, own, 0), axis, indices[(*places[own],)] % size, 0)
    return _in(x, places, np.insert(np.delete(steps, own, 0), axis, 0, 0), boxes)


def _in(tensor: GraphTensor, places: Array, steps: Array, boxes: Boxes) -> Boxes:
    shape = tensor.known_sizes
    pitches = np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])
    return boxes._replace(tensor=tensor, starts=pitches @ places, strides=tuple((pitches @ steps).tolist()))


def _in_parts(parts: Sequence[GraphTensor], axis: int, places: Array, steps: Array, boxes: Boxes) -> Boxes:
    """Traces the parts of a Concat, which must all come from one tensor, as those of a roll do."""
    require(not steps[axis].any())
    starts, found = np.empty_like(boxes.starts), []
    for part in parts:
        size = part.known_sizes[axis]
        is_inside = (places[axis] >= 0) & (places[axis] < size)
        if is_inside.any():
            found.append(traced(_in(part, places[:, is_inside], steps, boxes._replace(nodes=()))))
            starts[is_inside] = found[-1].starts
        places[axis] -= size
    require(len({(each.tensor, each.strides) for each in found}) == 1)
    return found[0]._replace(starts=starts, nodes=sum((each.nodes for each in found), boxes.nodes))


def _constant(op: Operands, at: int) -> Array:
    value = op.constant(at)
    if value is None:
        raise Mismatch
    return value


def _pads_nothing(node: Node) -> bool:
    op = Operands(node)
    return not np.any(_constant(op, 1) if op.has(1) else op.attributes["pads"])


def moves_after(tensor: GraphTensor) -> list[GraphTensor]:
    """Lists the tensors that are made of this one's elements alone by moving them, the earliest first."""
    found = [tensor]
    for each in found:
        for node in each.readers:
            is_move = node.operator in MOVES and not node.obstacle and node.result not in found
            if is_move and all(other.load or other in found for other in node.reads):
                found += node.results
    return found[1:]


def add_view(
    graph: Graph, before: Node, operator: str, x: GraphTensor, shape: Shape, **settings: object
) -> GraphTensor:
    """Adds a node that counts as part of the one before which it stands, and returns its result."""
    node = graph.add(before, operator, [x], GraphTensor("", shape, x.element), **settings)
    node.origin = before.origin
    return node.result


def add_reshape(graph: Graph, before: Node, x: GraphTensor, shape: Shape) -> GraphTensor:
    return x if x.sizes == shape else add_view(graph, before, "Reshape", x, shape)


def add_transpose(graph: Graph, before: Node, x: GraphTensor, order: Sequence[int]) -> GraphTensor:
    return add_view(graph, before, "Transpose", x, tuple(x.known_sizes[axis] for axis in order), perm=order)


def add_columns(graph: Graph, before: Node, x: GraphTensor, first: int, count: int) -> GraphTensor:
    """Adds a slice of the last axis."""
    shape = (*x.known_sizes[:-1], count)
    return add_view(graph, before, "Slice", x, shape, axes=[-1], starts=[first], ends=[first + count])
