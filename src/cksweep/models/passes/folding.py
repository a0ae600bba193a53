"""Makes a constant of whatever does not depend on the model's inputs. It is computed when it is loaded."""

from collections import ChainMap
from functools import partial
from typing import NamedTuple

from onnx import NodeProto

from cksweep.api import Array
from cksweep.errors import BadInput
from cksweep.models.graph.graph import Graph, GraphTensor, Node
from cksweep.models.graph.protos import RANDOM, REARRANGING, evaluated, subgraphs

MOST_FOLDED = 1 << 24  # elements that a folded tensor may have beyond those of all the file's constants
MOST_REMEMBERED = 1 << 16  # elements of a folded tensor that is computed only once
NEVER_FOLDED = (*RANDOM, "GatherElements")  # the onnx package evaluates the last only for some shapes
SAME_WEIGHTS = (*REARRANGING, "Cast", "DequantizeLinear", "QuantizeLinear")


class _Folded(NamedTuple):
    """A node that has left the graph."""

    proto: NodeProto
    place: str
    opset: int
    reads: list[GraphTensor]
    results: list[GraphTensor]


def fold_constants(graph: Graph) -> None:
    nodes = graph.nodes
    stored = {tensor for node in nodes for tensor in node.reads if tensor.load}
    most = MOST_FOLDED + sum(tensor.count for tensor in stored)
    evaluator = _Evaluator()
    for node in nodes:
        if node.proto and _folds(node, node.proto, most):
            folded = _Folded(node.proto, node.origin.place, node.opset or graph.opset, node.reads, [])
            for result in node.results:
                constant = GraphTensor(result.label, result.sizes, result.element)
                constant.load, constant.quantisation = partial(evaluator.value, constant), result.quantisation
                if node.operator in SAME_WEIGHTS:
                    constant.source = node.reads[0].source
                result.load = constant.load  # a quantisation may still name it
                result.replace_all_uses_with(constant, replace_graph_outputs=True)
                folded.results.append(constant)
                evaluator.writers[constant] = folded
            graph.remove(node, safe=True)


def _folds(node: Node, proto: NodeProto, most: int) -> bool:
    if not all(tensor.load for tensor in node.reads):
        return False
    if node.domain_name or subgraphs(proto) or node.operator.startswith(NEVER_FOLDED):
        return False
    given = (result for name, result in zip(proto.output, node.results, strict=True) if name)
    return all(result.sizes is not None and result.count <= most for result in given)


class _Evaluator:
    """Computes folded tensors with the onnx package."""

    def __init__(self) -> None:
        self.writers: dict[GraphTensor, _Folded] = {}
        self._remembered: dict[GraphTensor, Array] = {}

    def value(self, wanted: GraphTensor) -> Array:
        values = ChainMap[GraphTensor, Array]({}, self._remembered)
        pending = [wanted]
        while pending:
            tensor = pending.pop()
            if tensor in values:
                continue
            if tensor not in self.writers:
                assert tensor.load
                values[tensor] = tensor.load()
                continue
            node = self.writers[tensor]
            if lacking := [each for each in node.reads if each not in values]:
                pending += [tensor, *lacking]
                continue
            operands = dict(
                zip(filter(None, node.proto.input), map(values.__getitem__, node.reads), strict=True)
            )
            try:
                found = evaluated(node.proto, operands, node.opset)
            except Exception as error:  # the library raises many kinds
                raise BadInput(f"{node.place}: damaged: {error!s:.200}") from None
            for name, result in zip(node.proto.output, node.results, strict=True):
                if name:
                    (self._remembered if result.count <= MOST_REMEMBERED else values)[result] = found[name]
        return values[wanted]
