"""Makes one product of those that share their input, such as the three before attention."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from cksweep.api import Array
from cksweep.formats.entries import Shape
from cksweep.models.graph.graph import Graph, GraphTensor, Node
from cksweep.models.graph.operands import Operands
from cksweep.models.layers.products import is_fully_connected
from cksweep.models.layers.transformers import NORMS
from cksweep.models.operators import OPERATORS
from cksweep.models.passes.matching import require, rewrite_each
from cksweep.models.passes.placing import fits_float16
from cksweep.models.passes.views import RESHAPES, add_columns

PACKED = "MatMulNBits"  # whose weights, scales and zero points each have a row for each column
PRODUCTS = ("Gemm", "MatMul", PACKED)
READ_IN_PLACE = ("Attention", "GroupQueryAttention", "RotaryEmbedding", "cksweep.Attention")
MOST_ELEMENTS = 1 << 26  # of the joined weights, and of their result
MOST_SHIFT_WORK = 1 << 30  # multiply-adds that the host does for a constant


class Projection(NamedTuple):
    """A product by a constant matrix, with any sum with a constant after it."""

    product: Node
    sum: Node | None

    @property
    def nodes(self) -> list[Node]:
        return [self.product, self.sum] if self.sum else [self.product]

    @property
    def result(self) -> GraphTensor:
        return self.nodes[-1].result

    @property
    def width(self) -> int:
        return self.result.known_sizes[-1]

    @property
    def channels(self) -> int:
        return self.product.reads[0].known_sizes[-1]

    @property
    def weights(self) -> list[GraphTensor]:
        operands = self.product.operands[1 : 4 if self.product.operator == PACKED else 2]
        return [each for each in operands if each is not None]

    @property
    def biases(self) -> list[GraphTensor]:
        return self.product.reads[1 + len(self.weights) :] + (
            [self.sum.other_than(self.product.result)] if self.sum else []
        )

    @property
    def bias_rows(self) -> Shape:
        """Returns the axes of the biases' sum, all but the last."""
        return np.broadcast_shapes((1,), *(each.known_sizes for each in self.biases))[:-1]


def projection_at(product: Node) -> Projection:
    """Returns the projection that starts at one of PRODUCTS, or raises `Mismatch`."""
    op = Operands(product)
    if product.operator == PACKED:
        require(op.has(2) and not op.has(4) and all(each.load for each in product.reads[1:]))
    else:
        require(is_fully_connected(op) and not op.number("transA", 0))
    require(product.result.count)
    total = product.result.read_only_by("Add")
    adds_bias = total and total.result.sizes == product.result.sizes and total.other_than(product.result).load
    return Projection(product, total if adds_bias else None)


def move_shifts_past_products(graph: Graph) -> None:
    rewrite_each(graph, ["Add"], _move_shift)


def _move_shift(graph: Graph, shifting: Node) -> None:
    """Makes x w + c w of (x + c) w for a constant c, such as an embedding of the positions.

    The sum then needs no kernel, and the products can join those of x itself. x must be a norm's result:
    that has been rounded already, so no exact cancellation with c is lost.
    """
    shift, x = sorted(shifting.reads, key=lambda tensor: not tensor.load)
    require(shift.load and x.written_by(*NORMS) and x.sizes == shifting.result.sizes)
    require(shift.known_sizes[-1:] == x.known_sizes[-1:] and not shifting.result.is_graph_output())
    require(all(each.operator == "MatMul" and not each.obstacle for each in shifting.result.readers))
    projections = [*map(projection_at, shifting.result.readers)]
    require(all(_is_plain(each) and shift.count * each.width <= MOST_SHIFT_WORK for each in projections))
    for each in projections:
        product, rows = each.product, np.broadcast_shapes(shift.known_sizes[:-1], each.bias_rows)
        load = partial(_shifted_bias, shift, product.reads[1], each.biases)
        bias = GraphTensor("", (*rows, each.width), x.element, load)
        product.replace_input_with(0, x)
        result = GraphTensor("", each.result.sizes, x.element)
        graph.substitute(each.result, result)
        graph.insert_after(product, Node("Add", [product.result, bias], [result], {}, product.origin))
        graph.remove(each.nodes[1:], safe=True)
        product.result.label = ""  # it no longer has the reference's values
    graph.remove(shifting, safe=True)


def _shifted_bias(shift: GraphTensor, weights: GraphTensor, biases: Sequence[GraphTensor]) -> Array:
    product = _value(shift).astype(np.float64) @ _value(weights).astype(np.float64)
    total: Array = sum(map(_value, biases), product)
    return total.astype(shift.element)


def _is_plain(projection: Projection) -> bool:
    """Says whether a projection has no factors, and nothing in it is quantised."""
    product = projection.product
    is_scaled = any(product.settings.get(factor, 1) != 1 for factor in ("alpha", "beta"))
    return not is_scaled and not any(tensor.quantisation for tensor in product.reads)


def join_products(graph: Graph, *, halves: bool) -> None:
    alike: dict[object, list[Projection]] = defaultdict(list)

    def note(_: Graph, product: Node) -> None:
        own = projection_at(product)
        require(_is_plain(own) and _is_read_in_parts(own) and (not halves or fits_float16(product)))
        x = product.reads[0]
        while node := x.written_by(*RESHAPES):
            x = node.reads[0]
        require(all(each.known_sizes[-1:] in ((), (1,), (own.width,)) for each in own.biases))
        columns = [(each.count / own.width, each.element) for each in own.weights]
        settings = sorted((name, str(value)) for name, value in product.settings.items() if name != "N")
        alike[x, product.reads[0].sizes, product.operator, *columns, *settings].append(own)

    rewrite_each(graph, PRODUCTS, note)
    for projections in alike.values():
        for group in _within_limit(projections):
            if group[1:]:
                _join(graph, group)


def _is_read_in_parts(projection: Projection) -> bool:
    """Says whether all that reads the result can take it as columns of a wider one, and lose nothing.

    That leaves out the element-wise operators that the product's own kernel could have applied.
    """
    pending = [(projection.result, False)]
    for tensor, was_cut in pending:
        is_cut = was_cut or tensor.known_sizes[-1:] != (projection.width,)
        if tensor.is_graph_output() and not is_cut:
            return False
        for node in tensor.readers:
            kind = OPERATORS[node.operator].kind if node.operator in OPERATORS else "program"
            if kind == "view":
                pending += [(result, is_cut or node.operator == "Transpose") for result in node.results]
            elif node.operator not in READ_IN_PLACE and not (is_cut and kind == "formula"):
                return False
    return True


def _within_limit(projections: Sequence[Projection]) -> list[list[Projection]]:
    groups: list[list[Projection]] = [[]]
    for each in projections:
        longest = max(each.channels, each.result.count // each.width)
        if longest * sum(other.width for other in (*groups[-1], each)) > MOST_ELEMENTS:
            groups.append([])
        groups[-1].append(each)
    return groups


def _value(constant: GraphTensor) -> Array:
    assert constant.load
    return constant.load()


def _side_by_side(product: Node, parts: Sequence[GraphTensor]) -> GraphTensor:
    """Returns the constant that has these weights for each column of the joined products in turn."""
    is_packed = product.operator == PACKED
    axis = 0 if is_packed or product.settings.get("transB") else 1
    shape = [1] if is_packed else [*parts[0].known_sizes]
    shape[axis] = sum(each.count if is_packed else each.known_sizes[axis] for each in parts)

    def load() -> Array:
        return np.concatenate([*map(_value, parts)], axis=None if is_packed else axis)

    return GraphTensor("", tuple(shape), parts[0].element, load)


def _join(graph: Graph, group: Sequence[Projection]) -> None:
    first, element, width = group[0].product, group[0].result.element, sum(each.width for each in group)
    rows = np.broadcast_shapes(*(each.bias_rows for each in group))
    biases = [(each.biases, (*rows, each.width)) for each in group]

    def load_bias() -> Array:
        return np.concatenate([sum(map(_value, own), np.zeros(shape, element)) for own, shape in biases], -1)

    weights = [_side_by_side(first, parts) for parts in zip(*(each.weights for each in group), strict=True)]
    shape = (*first.result.known_sizes[:-1], width)
    joined = GraphTensor("", shape, element)
    settings = {name: width if name == "N" else value for name, value in first.settings.items()}
    product = graph.add(first, first.operator, [first.reads[0], *weights], joined, **settings)
    product.origin = first.origin
    product.fused = [node.origin.title or node.origin.kind for each in group for node in each.nodes][1:]
    if any(each.biases for each in group):
        bias = GraphTensor("", (*rows, width), element, load_bias)
        total = graph.add(first, "Add", [joined, bias], GraphTensor("", shape, element))
        total.origin, joined = first.origin, total.result
    start = 0
    for each in group:
        graph.substitute(each.result, add_columns(graph, first, joined, start, each.width))
        start += each.width
    graph.remove([node for each in group for node in each.nodes], safe=True)
