"""Lets attention read and write its rows where they lie, so that no kernel reorders the tokens around it.

A product by constant weights treats all its rows alike. So where rows are reordered before the products that
feed attention, or after the one that follows it, the products run on the rows as they are, and attention
takes the order. That removes transpositions of the batch and the tokens, and the partition of an image into
windows, shifted or not.
"""

import math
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
CACHE_OPERANDS = range(4, 7)  # of ONNX's Attention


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
    found = traced(rows_of(tensor, width))
    require(found.has_strides(1))
    return found, _permutation(found, width)


def _projection_into(tensor: GraphTensor) -> Projection:
    total = tensor.written_by("Add")
    products = (each.written_by(*PRODUCTS) for each in (total.reads if total else [tensor]))
    projection = projection_at(needed(next(filter(None, products), None)))
    require(projection.result is tensor)
    return projection


def _operand(attention: Node, at: int, batch: int) -> _Operand:
    """Traces q, k or v, which must have all of each token's heads side by side in a projection's row."""
    tensor, is_transposed = attention.reads[at], _is_transposed(attention, at)
    rows, columns = tensor.known_sizes[-2:]
    length, size = (columns, rows) if is_transposed else (rows, columns)
    token_stride, element_stride = (1, length) if is_transposed else (size, 1)
    heads, rest = divmod(tensor.count, batch * length * size)
    require(not rest and size == attention.result.known_sizes[-1] and batch * length <= MOST_BOXES)
    starts = np.add.outer(np.arange(batch) * heads * length * size, np.arange(length) * token_stride)
    found = traced(boxes_of(tensor, starts, (heads, size), (length * size, element_stride)))
    require(found.has_strides(size, 1))

    projection = _projection_into(found.tensor)
    first = int(found.starts[0]) % projection.width
    require(first + heads * size <= projection.width)
    in_product = _permutation(found._replace(starts=found.starts - first), projection.width)
    behind, order = _rows_behind(projection.product.reads[0], projection.channels)
    taken = range(first, first + heads * size)
    return _Operand(projection, taken, found.nodes, behind.tensor, order[in_product], not _is_in_order(order))


def _tokens_in(mixed: GraphTensor, attention: Node, heads: int) -> Array:
    """Returns the token that each row of a view of attention's result is, with all its heads side by side."""
    length, size = _rows_of_result(attention)
    found = traced(boxes_of(mixed, rows_of(mixed, heads * size).starts, (heads, size), (size, 1)))
    require(found.tensor is attention.result and found.has_strides(length * size, 1))
    items, within = np.divmod(found.starts, heads * length * size)
    require(not (within % size).any() and within.max() < length * size)
    tokens: Array = items * length + within // size
    return tokens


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
    has_cache = any(map(op.has, CACHE_OPERANDS)) or op.needs_outputs(1)
    after = projection_at(needed(mixed.read_only_by(*PRODUCTS)))
    length, size = _rows_of_result(attention)
    heads, batch = after.channels // size, mixed.count // (length * after.channels)
    require(
        not has_cache and heads * size == after.channels and batch * length * after.channels == mixed.count
    )
    require(op.output_shape()[-3] in (heads, batch * heads))

    last, order = _reordered(after)
    operands = [_operand(attention, at, batch) for at in range(3)]
    require(any(each.is_reordered for each in operands) or not _is_in_order(order))
    projections = [after, *(each.projection for each in operands)]
    require(all(math.prod(each.bias_rows) == 1 for each in projections))  # so all rows are treated alike
    before = [node for each in operands for node in (*each.projection.nodes, *each.views)]
    unchanged = [*attention.reads[3:], *(each.source for each in operands)]
    require(is_closed([*before, attention]) and not any(each.writer in before for each in unchanged))
    rows = np.argsort(_tokens_in(mixed, attention, heads)[order])  # each token's, in `last`
    tables = [rows, *(each.rows for each in operands)]
    if not all(map(_is_in_order, tables)):
        require(all(np.array_equal(rows, each) for each in tables))  # the program has one table
        attention.settings = {**attention.settings, "order": rows.reshape(batch, length).astype(np.int32)}

    for at, operand in enumerate(operands):
        _feed(graph, attention, at, operand, batch)
    by_heads = add_reshape(graph, after.product, attention.result, (batch, heads, length, size))
    by_tokens = add_transpose(graph, after.product, by_heads, (0, 2, 1, 3))
    after.product.replace_input_with(0, add_reshape(graph, after.product, by_tokens, mixed.known_sizes))
    changed = [*before, attention]
    if last is not after.result:
        graph.substitute(
            last, add_view(graph, needed(last.writer), "Reshape", after.result, last.known_sizes)
        )
        changed += after.nodes
    for node in changed:
        node.result.label = ""  # its rows are no longer in the reference's order


def _feed(graph: Graph, attention: Node, at: int, operand: _Operand, batch: int) -> None:
    """Runs an operand's projection on its source, and gives attention its rows as they then lie."""
    product, width = operand.projection.product, len(operand.columns)
    size = attention.result.known_sizes[-1]
    product.replace_input_with(0, add_reshape(graph, product, operand.source, product.reads[0].known_sizes))
    x = add_columns(graph, attention, operand.projection.result, operand.columns.start, width)
    x = add_reshape(graph, attention, x, (batch, operand.rows.size // batch, width // size, size))
    x = add_transpose(graph, attention, x, (0, 2, 3, 1) if _is_transposed(attention, at) else (0, 2, 1, 3))
    attention.replace_input_with(at, add_reshape(graph, attention, x, attention.reads[at].known_sizes))
