"""Lets a convolution or a fully connected layer take in the scales, sums and activation that follow it."""

from functools import partial

import numpy as np

from cksweep.api import Array
from cksweep.catalog.loading import Catalog
from cksweep.models.graph.graph import Epilogue, Graph, GraphTensor, Node
from cksweep.models.graph.operands import Operands
from cksweep.models.layers import products
from cksweep.models.layers.readers import HEAVY
from cksweep.models.passes.activations import Activations, activation_after, activations_of
from cksweep.models.passes.matching import require, rewrite_each
from cksweep.models.steps import LONGEST_TABLE, MASKING

CONVOLUTIONS = {name for name, (_, reader) in HEAVY.items() if reader is products.convolution} - {
    "DeformConv"
}
PRODUCTS = {name for name, (_, reader) in HEAVY.items() if reader in (products.gemm, products.matmul)}
AFFINE = ("Add", "Sub", "Mul", "Div", "BatchNormalization")
RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")

Affine = tuple[Array | float | None, Array | float | None]  # a scale and then a shift, either of them absent


def fuse_epilogues(graph: Graph, catalog: Catalog, *, halves: bool) -> None:
    fuse = partial(_fuse, activations=activations_of(catalog.program("ip")), halves=halves)
    rewrite_each(graph, CONVOLUTIONS | PRODUCTS, fuse)


def _fuse(graph: Graph, layer: Node, *, activations: Activations, halves: bool) -> None:
    op = Operands(layer)
    has_own_epilogue = (
        "activation" in op.attributes or op.operator == "GemmFastGelu" or products.adds_input(op)
    )
    require(not has_own_epilogue and (op.operator in CONVOLUTIONS or products.is_fully_connected(op)))
    chain = _Chain(op)
    chain.follow_in_floats(activations, in_halves=halves or op.dtype(0) == "float16")
    nodes, last = chain.nodes, chain.nodes[-1]
    require(nodes[1:])

    inside = {node.result for node in nodes}
    outside = [
        tensor for node in nodes[1:] for tensor in node.reads if tensor not in inside and not tensor.load
    ]
    result = GraphTensor("", last.result.sizes, last.result.element)
    fused = Node(
        layer.operator,
        layer.operands,
        [result],
        layer.settings,
        layer.origin,
        also_reads=outside,
        proto=layer.proto,
    )
    fused.epilogue = chain.epilogue
    graph.insert_before(last, fused)  # a residual may be computed only after the layer's own place
    graph.replace(nodes, fused, result)


class _Chain:
    """A layer, and the nodes after it that its epilogue can do the work of."""

    def __init__(self, op: Operands) -> None:
        self.nodes, self.epilogue = [op.node], Epilogue()
        self._op, self._shape = op, op.output_shape()
        self._is_conv = op.operator in CONVOLUTIONS
        self._axis = 1 if self._is_conv else len(self._shape) - 1

    def follow_in_floats(self, activations: Activations, *, in_halves: bool) -> None:
        """Takes scales and shifts that can be folded into the weights, a residual, and an activation."""
        op = self._op
        self._follow_reshape()
        can_fold = all(op.is_constant(at) for at in range(1, len(op.node.operands)) if op.has(at))
        while can_fold and (node := self._next(*AFFINE)) and (affine := self._affine(node)):
            if in_halves and any(part is not None and np.abs(part).max() >= MASKING for part in affine):
                break
            self.epilogue.then(*affine)
            self.nodes.append(node)
            self._follow_reshape()
        is_depthwise = self._is_conv and op.shape(1)[1] == 1  # whose own kernels have no residual
        node = self._next("Add", "Sum")
        if node and len(node.reads) == 2 and not is_depthwise:
            other = node.other_than(self.nodes[-1].result)
            is_residual = other is not self.nodes[-1].result and not other.load and other.sizes == self._shape
            may_be_mask = in_halves and node.result.read_only_by("Softmax")  # which float16 cannot hold
            if is_residual and not may_be_mask:
                self.epilogue.has_residual = True
                self.nodes.append(node)
        self.epilogue.activation, nodes = activation_after(self.nodes[-1], activations)
        self.nodes += nodes

    def _follow_reshape(self) -> None:
        """Takes the nodes that only give a product's rows other axes."""
        while not self._is_conv and (node := self.nodes[-1].result.read_only_by(*RESHAPES)):
            sizes = node.result.sizes
            if not sizes or sizes[-1:] != self._shape[-1:] or not all(each.load for each in node.reads[1:]):
                return
            self.nodes.append(node)
            self._shape, self._axis = sizes, len(sizes) - 1

    def _next(self, *operators: str) -> Node | None:
        node = self.nodes[-1].result.read_only_by(*operators)
        return node if node and node.result.sizes == self._shape else None

    def _varies_by_channel(self, node: Node) -> bool:
        """Says whether a binary operator's other operand varies along no axis but the channels'."""
        other = node.other_than(self.nodes[-1].result)
        sizes = (1,) * (len(self._shape) - len(other.known_sizes)) + other.known_sizes
        return other is not self.nodes[-1].result and other.count == sizes[self._axis]

    def _affine(self, node: Node) -> Affine | None:
        """Returns the scale and the shift that a node applies, if they are constants for each channel."""
        x = self.nodes[-1].result
        is_first, is_norm = node.reads[0] is x, node.operator == "BatchNormalization"
        loads = [tensor.load for tensor in node.reads if tensor.load]
        is_constant = len(loads) == len(node.reads) - 1 and self._shape[self._axis] <= LONGEST_TABLE
        if not is_constant or not (is_norm or self._varies_by_channel(node)):
            return None
        values = [load().astype(np.float64).ravel() for load in loads]
        affine: Affine
        with np.errstate(all="ignore"):
            if is_norm:
                is_training = len(node.results) > 1 or node.settings.get("training_mode")
                if is_training or self._axis != 1 or not is_first:
                    return None
                weight, bias, mean, variance = values
                scale = weight / np.sqrt(variance + node.settings.get("epsilon", 1e-5))
                affine = scale, bias - mean * scale
            elif node.operator in ("Add", "Mul"):
                affine = (None, values[0]) if node.operator == "Add" else (values[0], None)
            elif node.operator == "Sub":
                affine = (None, -values[0]) if is_first else (-1.0, values[0])
            elif is_first:
                affine = 1 / values[0], None
            else:
                return None
        return affine if all(part is None or np.isfinite(part).all() for part in affine) else None
