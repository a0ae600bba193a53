"""A node's operands by their positions, and its attributes."""

from typing import Any

from cksweep.api import Array
from cksweep.errors import BadInput
from cksweep.formats.entries import Shape, axis_of
from cksweep.models.graph.graph import Graph, GraphTensor, Node

SLICE_SETTINGS = ("starts", "ends", "axes", "steps")  # in the order of its operands


class Operands:
    """A view of one node. What needs a shape that is unknown raises UnknownShape."""

    def __init__(self, node: Node) -> None:
        assert isinstance(node.graph, Graph)
        self.node, self.operator, self.opset = node, node.operator, node.opset or node.graph.opset
        self.attributes: dict[str, Any] = {**node.settings}
        self._operands = node.operands

    def has(self, at: int) -> bool:
        """Says whether an optional input is given."""
        return at < len(self._operands) and self._operands[at] is not None

    def operand(self, at: int) -> GraphTensor:
        found = self._operands[at] if at < len(self._operands) else None
        if found is None:
            raise BadInput(f"{self.operator} needs {at + 1} inputs")
        return found

    def shape(self, at: int) -> Shape:
        return self.operand(at).known_sizes

    def output_shape(self, at: int = 0) -> Shape:
        return self.node.results[at].known_sizes

    def dtype(self, at: int) -> str:
        return self.operand(at).element

    def stored_dtype(self, at: int) -> str:
        """Returns the type of the integers that an input was dequantised from, or else its own."""
        return self._stored(at).element

    def is_constant(self, at: int) -> bool:
        """Says whether an input is the same in every run."""
        return bool(self.operand(at).load or self._stored(at).load)

    def constant(self, at: int) -> Array | None:
        """Returns an input's value, or None if it is absent or depends on the model's inputs."""
        load = self.operand(at).load if self.has(at) else None
        return load() if load else None

    def scalar(self, at: int) -> float | None:
        """Returns the value of an input with one element, or None if it is absent or not constant."""
        return self.operand(at).scalar if self.has(at) else None

    def needs_outputs(self, start: int) -> bool:
        """Says whether anything needs the output at this position, or a later one."""
        return any(result.is_needed for result in self.node.results[start:])

    def count_weights(self, at: int) -> int:
        """Counts an input's elements, if it is constant and no earlier layer reads it."""
        source = self._stored(at).source
        if not self.is_constant(at) or source.counted_by not in (None, self.node):
            return 0
        source.counted_by = self.node
        return self.operand(at).count

    def number(self, attribute: str, default: int | None = None) -> int:
        """Returns an attribute that is a whole number. Without a default, it is required."""
        value = self.attributes.get(attribute, default)
        if value is None:
            raise BadInput(f"{self.operator} needs the attribute {attribute}")
        return int(value)

    def slices(self) -> list[tuple[int, range]]:
        """Returns the indices that a Slice with constant settings takes, on each axis that it names."""
        given = {
            name: self.attributes.get(name) if (value := self.constant(at)) is None else value.tolist()
            for at, name in enumerate(SLICE_SETTINGS, 1)
        }
        starts, found = given["starts"] or [], []
        axes, steps = given["axes"] or range(len(starts)), given["steps"] or [1] * len(starts)
        for start, named, step in zip(starts, axes, steps, strict=True):
            axis = axis_of(self.shape(0), named)
            size, count = self.shape(0)[axis], self.output_shape()[axis]
            first = min(max(start + size if start < 0 else start, 0), size - 1)
            own_step = step if count > 1 else 1
            found.append((axis, range(first, first + count * own_step, own_step)))
        return found

    def _stored(self, at: int) -> GraphTensor:
        tensor = self.operand(at)
        return tensor.quantisation.levels if tensor.quantisation else tensor
