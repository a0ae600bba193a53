"""Outputs that a decision on floats gives, such as an ArgMax. Near a tie, either answer is right."""

from typing import NamedTuple

import numpy as np

from cksweep.api import Array, Arrays
from cksweep.models.graph.graph import GraphTensor, Node
from cksweep.models.graph.operands import Operands
from cksweep.models.graph.protos import evaluated
from cksweep.models.steps import MASKING, largest_finite

EXTREMES = ("ArgMax", "ArgMin")
# Each of these rises, or falls, with its first operand.
STEPWISE = "Ceil Floor Greater GreaterOrEqual Less LessOrEqual Round Sign".split()
KEEPING_ORDER = "Cast Flatten Identity Reshape Squeeze Unsqueeze".split()


class Decision(NamedTuple):
    """A node that decides on floats, and whose result reaches an output in the same order."""

    node: Node

    @property
    def operands(self) -> list[str]:
        """Names what it decides on, of which the reference must give the values."""
        return [tensor.label for tensor in self.node.reads if not tensor.load]

    def is_near_tie(self, found: Array, reference: Arrays, limit: float) -> Array:
        """Marks the found elements that would be right, were the operands off by no more than the limit."""
        node, op = self.node, Operands(self.node)
        values = {each.label: each.load() if each.load else reference[each.label] for each in node.reads}
        values = {name: value.astype(np.float64) for name, value in values.items()}
        first = node.reads[0].label
        x = values[first]
        slack = limit * max(
            largest_finite(reference[name][reference[name] > -MASKING]) for name in self.operands
        )
        if node.operator in EXTREMES:
            axis = op.number("axis", 0)
            extreme = (np.max if node.operator == "ArgMax" else np.min)(x, axis, keepdims=True)
            places = found.reshape(extreme.shape).astype(np.int64)
            is_inside = (places >= 0) & (places < x.shape[axis])
            chosen = np.take_along_axis(x, np.where(is_inside, places, 0), axis)
            return np.reshape(is_inside & (np.abs(chosen - extreme) <= slack), found.shape)
        if node.operator == "TopK":
            axis, places = op.number("axis", -1), found.reshape(op.output_shape()).astype(np.int64)
            ordered = np.sort(x, axis) if not op.number("largest", 1) else -np.sort(-x, axis)
            chosen = np.take_along_axis(x, np.clip(places, 0, x.shape[axis] - 1), axis)
            is_near = np.abs(chosen - ordered.take(range(places.shape[axis]), axis)) <= slack
            return np.reshape(is_near & (places >= 0) & (places < x.shape[axis]), found.shape)
        assert node.proto
        bounds = []
        for moved in (x - slack, x + slack):
            (result,) = evaluated(node.proto, values | {first: moved}, op.opset).values()
            bounds.append(result.reshape(found.shape).astype(np.float64))
        return np.asarray((np.minimum(*bounds) <= found) & (found <= np.maximum(*bounds)))


def decision_of(output: GraphTensor) -> Decision | None:
    """Returns the decision that gives an output, if it is taken on floats that the model has computed."""
    found, tensor = None, output
    while (node := tensor.writer) and node.reads:
        ranks = node.operator == "TopK" and tensor is node.results[1]
        tensor = node.reads[0]
        rounds_to_integers = node.operator == "Cast" and "int" in node.result.element
        decides = node.operator in EXTREMES or node.operator in STEPWISE or rounds_to_integers or ranks
        if decides and tensor.element.startswith("float") and any(each.writer for each in node.reads):
            found = Decision(node)
        if node.operator not in KEEPING_ORDER:
            break
    return found
