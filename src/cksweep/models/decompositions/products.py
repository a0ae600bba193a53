"""Einsum as matrix products, and a 3D convolution as a 2D one."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from cksweep.errors import BadInput
from cksweep.formats.entries import MAX_AXES, shape_text
from cksweep.models.decompositions.rewriting import Rewrite, decomposition
from cksweep.models.graph.graph import GraphTensor, Node
from cksweep.models.layers.products import sliding_axes
from cksweep.models.operators.windows import WINDOW
from cksweep.models.steps import require_short_table

DOTTED = [f".{at}" for at in range(MAX_AXES)]  # labels for the axes that `...` stands for


class _Term(NamedTuple):
    """An operand of Einsum, and a label for each of its axes."""

    tensor: GraphTensor
    labels: list[str]

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.labels, self.tensor.known_sizes, strict=True))


def _labels(text: str, dotted: int) -> list[str]:
    before, dots, after = text.partition("...")
    return [*before, *(DOTTED[len(DOTTED) - dotted :] if dots else ()), *after]


def _term(op: Rewrite, x: GraphTensor, text: str) -> _Term:
    """Labels an operand. It loses its axes of one element, and a label that occurs twice takes a diagonal."""
    shape = x.known_sizes
    labels = _labels(text, len(shape) - len(text.replace("...", "")))
    if len(labels) != len(shape):
        raise BadInput(f"{text!r:.40} does not fit an operand of {shape_text(shape)}")
    sizes = {label: size for label, size in zip(labels, shape, strict=True) if size != 1}
    x = op.transposed(x, sorted(range(len(labels)), key=lambda axis: labels.index(labels[axis])))
    x = op.reshaped(x, [size ** labels.count(label) for label, size in sizes.items()])
    for axis, (label, size) in enumerate(sizes.items()):
        if (count := labels.count(label)) > 1:
            x = op.add("Slice", x, [0], [size**count], [axis], [sum(size**each for each in range(count))])
    return _Term(x, [*sizes])


def _summed(op: Rewrite, term: _Term, kept: Collection[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    x = op.add("ReduceSum", term.tensor, axes, keepdims=0) if axes else term.tensor
    return _Term(x, [label for label in term.labels if label in kept])


def _grouped(op: Rewrite, term: _Term, groups: Sequence[Sequence[str]]) -> GraphTensor:
    """Gives a term one axis for each group of labels."""
    x = op.transposed(term.tensor, [term.labels.index(label) for group in groups for label in group])
    return op.reshaped(x, [math.prod(term.sizes[label] for label in group) for group in groups])


def _contracted(op: Rewrite, a: _Term, b: _Term, needed: set[str]) -> _Term:
    """Multiplies two terms, and keeps only the labels that are needed later."""
    a, b = _summed(op, a, {*needed, *b.labels}), _summed(op, b, {*needed, *a.labels})
    shared = [label for label in a.labels if label in b.labels]
    batch = [label for label in shared if label in needed]
    summed = [label for label in shared if label not in needed]
    rows, columns = ([label for label in each.labels if label not in shared] for each in (a, b))
    outer = [batch] if batch else []
    y = op.add("MatMul", _grouped(op, a, [*outer, rows, summed]), _grouped(op, b, [*outer, summed, columns]))
    labels, sizes = batch + rows + columns, a.sizes | b.sizes
    return _Term(op.reshaped(y, [sizes[label] for label in labels]), labels)


@decomposition("Einsum", "equation")
def _einsum(op: Rewrite) -> GraphTensor:
    """Multiplies from left to right."""
    left, arrow, right = op.attributes["equation"].decode(errors="replace").replace(" ", "").partition("->")
    if not arrow:
        right = "..." + "".join(sorted(label for label in set(left) - {".", ","} if left.count(label) == 1))
    result = _labels(right, len(DOTTED))
    product, *others = (_term(op, op.operand(at), text) for at, text in enumerate(left.split(",")))
    for at, term in enumerate(others):
        later = (label for each in others[at + 1 :] for label in each.labels)
        product = _contracted(op, product, term, {*result, *later})
    product = _summed(op, product, result)
    y = _grouped(op, product, [[label] for label in result if label in product.labels])
    return op.reshaped(y, op.output_shape())


def _is_of_volumes(node: Node) -> bool:
    return len(node.result.sizes or ()) == 5


@decomposition("Conv", f"{WINDOW} group", applies=_is_of_volumes)
def _volume_convolution(op: Rewrite) -> GraphTensor:
    """The planes that a filter spans become channels, and the planes of the result become a batch."""
    (batch, channels, _, height, width), (filters, own, *_) = op.shape(0), op.shape(1)
    deep, down, across = sliding_axes(op, op.shape(0), op.shape(1))
    require_short_table(deep.outputs * deep.kernel)
    taps = np.add.outer(np.arange(deep.outputs) * deep.stride, np.arange(deep.kernel) * deep.dilation)
    x = op.add("Pad", op.operand(0), [deep.pad, max(deep.trailing_pad, 0)], None, [2])
    x = op.transposed(op.add("Gather", x, taps, axis=2), (0, 2, 1, 3, 4, 5))
    y = op.add(
        "Conv",
        op.reshaped(x, (batch * deep.outputs, channels * deep.kernel, height, width)),
        op.reshaped(op.operand(1), (filters, own * deep.kernel, down.kernel, across.kernel)),
        op.optional(2),
        strides=[down.stride, across.stride],
        dilations=[down.dilation, across.dilation],
        pads=[down.pad, across.pad, max(down.trailing_pad, 0), max(across.trailing_pad, 0)],
        **op.only("group"),
    )
    return op.transposed(op.reshaped(y, (batch, deep.outputs, *y.known_sizes[1:])), (0, 2, 1, 3, 4))
