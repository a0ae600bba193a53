"""Lets attention read and write its rows where they lie, so that no kernel reorders the tokens around it.

A product by constant weights treats all its rows alike. So where rows are reordered before the products that
feed attention, or after the one that follows it, the products run on the rows as they are, and attention
takes the order. That removes transpositions of the batch and the tokens, and the partition of an image into
windows, shifted or not.
"""

from typing import NamedTuple

import numpy as np

from cksweep.api import Array
from cksweep.models.graph.graph import Graph, GraphTensor, Node, is_closed
from cksweep.models.graph.operands import Operands
from cksweep.models.layers.transformers import DECOMPOSED_ATTENTION
from cksweep.models.passes.joining import PRODUCTS, Projection, projection_at
from cksweep.models.passes.matching import needed, require, rewrite_each
from cksweep.models.passes.views import (
    MOST_BOXES,
    RESHAPES,
    Boxes,
    add_columns,
    add_reshape,
    add_transpose,
    add_view,
    boxes_of,
    moves_after,
    rows_of,
    traced,
)

ATTENTIONS = (DECOMPOSED_ATTENTION, "Attention")


class _Operand(NamedTuple):
    """Where q, k or v comes from."""

    projection: Projection
    columns: range  # of the projection's result
    views: tuple[Node, ...]  # between that and attention
    source: GraphTensor  # the projection's input before its rows were reordered
    rows: Array  # each token's, in the source
    is_reordered: bool


def absorb_row_orders(graph: Graph) -> None:
    rewrite_each(graph, ATTENTIONS, _absorb)


def choose_result_orders(graph: Graph) -> None:
    rewrite_each(graph, ATTENTIONS, _choose_result_order)


def _rows_of_result(attention: Node) -> tuple[int, int]:
    """Returns the count and the size of a head's rows, which must be the last axes of the result."""
    shape = attention.result.known_sizes
    require(attention.operator == DECOMPOSED_ATTENTION or len(shape) == 4)
    return shape[-2], shape[-1]


def _is_transposed(attention: Node, at: int) -> bool:
    return attention.operator == DECOMPOSED_ATTENTION and at == 1


def _last_view(attention: Node) -> GraphTensor:
    tensor = attention.result
    while node := tensor.read_only_by(*RESHAPES, "Transpose"):
        tensor = node.result
    return tensor


def _choose_result_order(_: Graph, attention: Node) -> None:
    """Notes the layout in which the result is read next. Two rows tell, since any choice is correct."""
    length, size = _rows_of_result(attention)
    count = attention.result.count
    require(count > length * size and length > 1)
    probes = boxes_of(_last_view(attention), np.array([size, count // length]), (1,), (1,))
    second, after_all_heads = traced(probes).starts
    layout = "bhsd" if second == size else "sbhd" if after_all_heads == size else "bshd"
    attention.settings = {**attention.settings, "y_layout": layout}


def _permutation(boxes: Boxes, width: int) -> Array:
    """Returns the row that each box is, which must name every row of their tensor once."""
    rows: Array = boxes.starts // width
    require(np.array_equal(np.sort(boxes.starts), np.arange(0, boxes.tensor.count, width)))
    return rows


def _is_in_order(rows: Array) -> bool:
    return np.array_equal(rows, np.arange(rows.size))


def _rows_behind(tensor: GraphTensor, width: int) -> tuple[Boxes, Array]:
    """Traces a tensor that holds the rows of another in some order, and returns that order."""
    own = rows_of(tensor, width)
    found = traced(own)
    require(found.strides == own.strides)
    return found, _permutation(found, width)


def _operand(attention: Node, at: int, batch: int) -> _Operand:
    tensor, is_transposed = attention.reads[at], _is_transposed(attention, at)
    length, size = tensor.known_sizes[-2:][:: -1 if is_transposed else 1]
    heads, item = tensor.count // (batch * length * size), tensor.count // batch
    require(heads * length * size == item and batch * length <= MOST_BOXES)
    require(size == attention.result.known_sizes[-1])
    starts = np.add.outer(np.arange(batch) * item, np.arange(length) * (1 if is_transposed else size))
    found = traced(boxes_of(tensor, starts, (heads, size), (length * size, length if is_transposed else 1)))
    require(found.strides == boxes_of(tensor, starts, (heads, size), (size, 1)).strides)

    writer = needed(found.tensor.written_by("Add", *PRODUCTS))
    candidates = (
        [each.written_by(*PRODUCTS) for each in writer.reads] if writer.operator == "Add" else [writer]
    )
    projection = projection_at(needed(next(filter(None, candidates), None)))
    first = int(found.starts[0]) % projection.width
    require(projection.result is found.tensor and first + heads * size <= projection.width)
    rows = _permutation(found._replace(starts=found.starts - first), projection.width)
    behind, order = _rows_behind(projection.product.reads[0], projection.channels)
    columns = range(first, first + heads * size)
    return _Operand(projection, columns, found.nodes, behind.tensor, order[rows], not _is_in_order(order))


def _reordered(projection: Projection) -> tuple[GraphTensor, Array]:
    """Returns the last tensor that holds the rows of a projection's result, and the row that each was."""
    for last in reversed(moves_after(projection.result)):
        if last.count == projection.result.count:
            behind, order = _rows_behind(last, projection.width)
            if behind.tensor is projection.result and is_closed([projection.nodes[-1], *behind.nodes[::-1]]):
                return last, order
    return projection.result, np.arange(projection.result.count // projection.width)


def _absorb(graph: Graph, attention: Node) -> None:
    op, mixed = Operands(attention), _last_view(attention)
    after = projection_at(needed(mixed.read_only_by(*PRODUCTS)))
    length, size = _rows_of_result(attention)
    require(not (any(map(op.has, range(4, 7))) or op.needs_outputs(1)))
    heads, batch = after.channels // size, attention.result.count // (length * after.channels)
    require(heads * size == after.channels and batch * heads * length * size == attention.result.count)
    require(attention.result.known_sizes[-3] in (heads, batch * heads))
    last, order = _reordered(after)
    operands = [_operand(attention, at, batch) for at in range(3)]
    require(any(each.is_reordered for each in operands) or not _is_in_order(order))
    before = [node for each in operands for node in (*each.projection.nodes, *each.views)]
    outside = [*attention.reads[3:], *(each.source for each in operands)]
    require(is_closed([*before, attention]) and not any(each.writer in before for each in outside))

    written = traced(boxes_of(mixed, rows_of(mixed, after.channels).starts, (heads, size), (size, 1)))
    require(written.strides == boxes_of(mixed, order, (heads, size), (length * size, 1)).strides)
    items, within = np.divmod(written.starts, heads * length * size)
    require(
        written.tensor is attention.result and (within % size == 0).all() and within.max() < length * size
    )
    rows = np.argsort((items * length + within // size)[order])  # each token's, in `last`
    tables = [rows, *(each.rows for each in operands)]
    needs_table = not all(map(_is_in_order, tables))
    require(not needs_table or all(np.array_equal(rows, each) for each in tables))

    if needs_table:
        attention.settings = {**attention.settings, "order": rows.reshape(batch, length).astype(np.int32)}
    for at, operand in enumerate(operands):
        _feed(graph, attention, at, operand, batch)
    by_heads = add_reshape(graph, after.product, attention.result, (batch, heads, length, size))
    by_tokens = add_transpose(graph, after.product, by_heads, (0, 2, 1, 3))
    after.product.replace_input_with(0, add_reshape(graph, after.product, by_tokens, mixed.known_sizes))
    if last is not after.result:
        ordered = add_view(graph, needed(last.writer), "Reshape", after.result, last.known_sizes)
        graph.substitute(last, ordered)
    for node in (*before, attention, *(after.nodes if last is not after.result else ())):
        node.result.label = ""  # its rows are no longer in the reference's order


def _feed(graph: Graph, attention: Node, at: int, operand: _Operand, batch: int) -> None:
    """Runs an operand's projection on its source, and gives attention its rows as they then lie."""
    projection, shape, size = (
        operand.projection,
        attention.reads[at].known_sizes,
        attention.result.known_sizes[-1],
    )
    product, width = projection.product, len(operand.columns)
    product.replace_input_with(0, add_reshape(graph, product, operand.source, product.reads[0].known_sizes))
    x = add_columns(graph, attention, projection.result, operand.columns.start, width)
    x = add_reshape(graph, attention, x, (batch, operand.rows.size // batch, width // size, size))
    x = add_transpose(graph, attention, x, (0, 2, 3, 1) if _is_transposed(attention, at) else (0, 2, 1, 3))
    attention.replace_input_with(at, add_reshape(graph, attention, x, shape))
