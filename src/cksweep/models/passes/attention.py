"""Finds the attention that an exporter has decomposed into simple operators, and makes it one node."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cksweep.formats.entries import Shape
from cksweep.models.graph.graph import Graph, GraphTensor, Node, is_closed
from cksweep.models.graph.operands import Operands
from cksweep.models.layers.transformers import DECOMPOSED_ATTENTION
from cksweep.models.passes.matching import PASSING, needed, passes_floats, require, rewrite_each
from cksweep.models.passes.views import RESHAPES, add_reshape, add_transpose, add_view

BEFORE_KEYS = (*PASSING, "Div", "Expand", "Mul", "Reshape", "Transpose", "Unsqueeze")
ABSORBS_ANY = -1e30  # a sum with this rounds away any score
BELOW_ANY_SCORE = -1e9
SMALLEST_CAP = 1e-30
MILD = 256  # a factor up to which queries stay within the range of float16


class _Masking(NamedTuple):
    """An Add or a Where that masks the scores, and the position of the scores among its operands."""

    node: Node
    scores_at: int

    @property
    def masks(self) -> list[GraphTensor]:
        return [tensor for at, tensor in enumerate(self.node.reads) if at != self.scores_at]


def recognise_attention(graph: Graph) -> None:
    rewrite_each(graph, ["MatMul", "FusedMatMul"], _recognise)


def _recognise(graph: Graph, product: Node) -> None:
    """Matches softmax(cap(scale q k') + mask) v at its first product."""
    scores = _Scores(product)
    softmax = needed(scores.tensor.read_only_by("Softmax"))
    guard = _guard(softmax)
    nodes = [*scores.nodes, softmax, *guard]
    while node := nodes[-1].result.read_only_by(*PASSING, "Reshape"):
        nodes.append(node)
    mixing = needed(nodes[-1].result.read_only_by("MatMul"))
    require(mixing.reads[0] is nodes[-1].result and mixing.reads[0].sizes == product.result.sizes)
    require(all(_has_the_same_rows(node, product.result) for node in nodes))
    nodes.append(mixing)
    require(all(passes_floats(node) for node in nodes if node.operator in PASSING) and is_closed(nodes))
    _require_shapes(product, softmax, mixing)
    fills = [_fill(each, is_only_mask=len(scores.masking) == 1) for each in scores.masking]
    factors = [*_factors_before(product.reads[0]), *_factors_before(product.reads[1])]
    scale = math.prod((factor for _, _, factor in factors), start=scores.scale)
    require(scale and math.isfinite(scale))

    mask = _mask(graph, mixing, scores.masking, fills)
    fused = [_bypass(graph, node, operand, product) for node, operand, _ in factors]
    q, k = product.reads
    for factors_by_row in scores.row_factors:
        q = graph.add(mixing, "Mul", [q, factors_by_row], GraphTensor("", q.sizes, q.element)).result
    has_past = _extends_state(k)
    if product.settings.get("transB"):
        rank = len(k.known_sizes)
        k = add_transpose(graph, mixing, k, [*range(rank - 2), rank - 1, rank - 2])
    result = GraphTensor("", mixing.result.sizes, mixing.result.element)
    settings = {"scale": scale, "softcap": scores.cap, "blind_is_nan": not guard, "has_past": has_past}
    attention = graph.add(mixing, DECOMPOSED_ATTENTION, [q, k, mixing.reads[1], mask], result, **settings)
    attention.origin = product.origin
    graph.replace(nodes, attention, result)
    attention.fused[:0] = fused


class _Scores:
    """Follows the first product through its scales, any soft cap, and then its masks."""

    def __init__(self, product: Node) -> None:
        self.nodes, self.masking = [product], list[_Masking]()
        self.row_factors: list[GraphTensor] = []  # which can scale the queries instead
        self.scale, self.cap = float(product.settings.get("alpha", 1)), 0.0
        after_tanh: float | None = None  # the product of the factors since then
        while node := self.tensor.read_only_by("Mul", "Div", "Tanh", "Add", "Where", "Reshape", *PASSING):
            (at,) = (at for at, tensor in enumerate(node.reads) if tensor is self.tensor)
            if node.operator in ("Mul", "Div", "Tanh"):
                require(not self.masking)
            if node.operator == "Tanh":
                require(after_tanh is None)
                after_tanh = 1.0
            elif after_tanh is None and _scales_whole_rows(node, product):
                self.row_factors.append(node.other_than(self.tensor))
            elif node.operator in ("Mul", "Div"):
                factor = _factor(node, self.tensor)
                require(factor)
                if after_tanh is None:
                    self.scale *= factor
                else:
                    after_tanh *= factor
            elif node.operator == "Where" or (
                node.operator == "Add" and not _is_zeros(node.other_than(self.tensor))
            ):
                self.masking.append(_Masking(node, at))
            self.nodes.append(node)
        if after_tanh is not None:  # c tanh(s) is |c| tanh(c s / |c|)
            require(SMALLEST_CAP < abs(after_tanh) < 1 / SMALLEST_CAP)
            self.scale, self.cap = self.scale * after_tanh, abs(after_tanh)

    @property
    def tensor(self) -> GraphTensor:
        return self.nodes[-1].result


def _scales_whole_rows(node: Node, product: Node) -> bool:
    """Says whether a node multiplies the scores by several mild constants, each of them for all the keys."""
    is_on_rows = node.operator == "Mul" and node.result.sizes == product.result.sizes
    for tensor in node.reads if is_on_rows else ():
        if tensor.load and tensor.count > 1 and tensor.known_sizes[-1] == 1:
            return tensor.element == product.result.element and bool(np.abs(tensor.load()).max() <= MILD)
    return False


def _factor(node: Node, operand: GraphTensor) -> float:
    """Returns the number by which a Mul or a Div multiplies this operand, or 0 if there is none."""
    number = node.other_than(operand).scalar or 0.0
    if node.operator == "Mul":
        return number
    return 1 / number if number and node.reads[0] is operand else 0.0


def _has_the_same_rows(node: Node, scores: GraphTensor) -> bool:
    """Says whether a node's result is the scores, with at most other axes for their batch and heads."""
    has_constant_shape = node.operator != "Reshape" or all(each.load for each in node.reads[1:])
    is_alike = node.result.count == scores.count and node.result.known_sizes[-2:] == scores.known_sizes[-2:]
    return has_constant_shape and is_alike


def _is_zeros(tensor: GraphTensor) -> bool:
    return bool(tensor.load and not tensor.load().any())


def _guard(softmax: Node) -> list[Node]:
    """Returns the nodes with which PyTorch gives zeros, in place of NaN, to a query that sees no key."""
    for test in softmax.result.readers:
        if test.operator == "IsNaN":
            choice = needed(test.result.read_only_by("Where"))
            require(choice.reads[1].scalar == 0 and choice.reads[2] is softmax.result)
            return [test, choice]
    return []


def _require_shapes(product: Node, softmax: Node, mixing: Node) -> None:
    first, op = Operands(product), Operands(softmax)
    q, k, v, shares = first.shape(0), first.shape(1), mixing.reads[1].known_sizes, first.output_shape()
    require(len(q) >= 3 and shares[:-1] == q[:-1] and v == (*k[:-2], shares[-1], q[-1]))
    require(op.number("axis", -1 if op.opset >= 13 else 1) in (-1, len(op.shape(0)) - 1))
    require(not any(first.number(flag, 0) for flag in ("transA", "transBatchA", "transBatchB")))
    require(len(k) == len(q) and k[:-3] == q[:-3] and not first.is_constant(1) and math.prod(shares))
    require(first.dtype(0).startswith("float"))


def _fill(masking: _Masking, *, is_only_mask: bool) -> float:
    """Returns what to add to a score for the effect of a Where that puts a number in its place."""
    if masking.node.operator == "Add":
        return 0.0
    tensor = masking.masks[1]
    fill = tensor.scalar
    if fill is not None and fill <= ABSORBS_ANY:
        return fill
    # With no other mask, every number that lies far below all scores gives the same shares.
    lowest = float(np.finfo(tensor.element).min)
    require(is_only_mask and fill is not None and fill <= max(BELOW_ANY_SCORE, lowest))
    return float(np.finfo(np.float32).min)


def _factors_before(tensor: GraphTensor) -> Iterator[tuple[Node, GraphTensor, float]]:
    """Yields each node that scales a tensor for its one reader alone, with its operand and its factor."""
    while len(tensor.uses()) == 1 and not tensor.is_graph_output():
        node = tensor.written_by("Mul", "Div", "Transpose", *RESHAPES)
        if not node:
            return
        operand = node.reads[0]
        if node.operator in ("Mul", "Div"):
            operand = node.reads[1] if operand.load else operand
            factor = _factor(node, operand)
            if not factor or operand.sizes != tensor.sizes:
                return
            yield node, operand, factor
        tensor = operand


def _bypass(graph: Graph, scaling: Node, operand: GraphTensor, product: Node) -> str:
    """Removes a node that scales what the product reads, and returns its title."""
    tensor = scaling.result
    while (reader := tensor.readers[0]) is not product:
        tensor = reader.result
        tensor.label = ""  # it no longer has the reference's values
    scaling.result.replace_all_uses_with(operand)
    graph.remove(scaling, safe=True)
    return scaling.origin.title or scaling.origin.kind


def _extends_state(keys: GraphTensor) -> bool:
    while not keys.is_state and (node := keys.written_by(*BEFORE_KEYS)):
        keys = node.reads[0]
    return keys.is_state


def _mask(
    graph: Graph, before: Node, masking: Sequence[_Masking], fills: Sequence[float]
) -> GraphTensor | None:
    """Adds the nodes that do to scores of zero what the masking does, which gives all that is to be added."""
    mask, shape = None, before.reads[0].known_sizes

    def for_scores(x: GraphTensor, wanted: Shape) -> GraphTensor:
        """Gives the mask so far the axes that the scores have come to."""
        if wanted == shape:
            return x
        return add_reshape(graph, before, add_view(graph, before, "Expand", x, shape), wanted)

    for each, fill in zip(masking, fills, strict=True):
        mask = None if mask is None else for_scores(mask, each.node.result.known_sizes)
        shape = each.node.result.known_sizes
        if mask is None and each.node.operator == "Add":
            (mask,) = each.masks
            continue
        operands = each.node.reads
        if each.node.operator == "Where":
            operands[1:] = [GraphTensor.of(fill)] * 2
        operands[each.scores_at] = GraphTensor.of(0.0) if mask is None else mask
        sizes = np.broadcast_shapes(*(operand.known_sizes for operand in operands))
        mask = graph.add(before, each.node.operator, operands, GraphTensor("", sizes, "float32")).result
    return None if mask is None else for_scores(mask, before.reads[0].known_sizes)
