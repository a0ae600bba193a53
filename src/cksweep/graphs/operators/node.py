"""What an operator's function is given."""

from collections.abc import Callable, Sequence
from typing import Any

import onnx
from onnx import NodeProto, helper

from cksweep.api import Array
from cksweep.formats.entries import axis_of
from cksweep.formats.onnx.nodes import is_standard
from cksweep.formats.onnx.operands import Operands
from cksweep.graphs import layouts
from cksweep.graphs.kernels import Formula
from cksweep.graphs.model import Model
from cksweep.graphs.steps import Builder, Unsupported


class Op(Operands):
    """One node with its operands' formulas. Its `attributes` include the defaults of ONNX's schema."""

    def __init__(
        self, node: NodeProto, model: Model, builder: Builder, formula: Callable[[str], Formula]
    ) -> None:
        super().__init__(node, model.origins)
        self.model, self.builder, self.formula = model, builder, formula
        self.layout = layouts.PLAIN  # in which to store the first operand, if it has to be
        if is_standard(node) and onnx.defs.has(node.op_type, self.opset):
            for name, about in onnx.defs.get_schema(node.op_type, self.opset).attributes.items():
                if about.default_value.type:
                    self.attributes.setdefault(name, helper.get_attribute_value(about.default_value))

    @property
    def x(self) -> Formula:
        """Returns the first operand."""
        return self.tensor(0)

    @property
    def tensors(self) -> list[Formula]:
        return [self.tensor(at) for at in range(len(self.node.input))]

    @property
    def output_dtype(self) -> str:
        return self.model.dtype(self.node.output[0])

    def tensor(self, at: int) -> Formula:
        return self.formula(self._name(at))

    def constant(self, at: int) -> Array | None:
        """Returns an operand's value, or None if it is absent or depends on the model's inputs."""
        return self.model.constant(self._name(at)) if self.has(at) else None

    def setting(self, name: str, at: int, default: Any = None) -> Any:
        """Returns what is an attribute in older opsets and a constant operand in newer ones."""
        if not self.has(at):
            return self.attributes.get(name, default)
        if (value := self.constant(at)) is None:
            raise Unsupported(f"its {name} must be constant, or an input that --input gives")
        return value.tolist() if value.size else default

    def word(self, name: str, default: str = "") -> str:
        return str(self.attributes[name].decode(errors="replace")) if name in self.attributes else default

    def axis(self, default: int | None = None) -> int:
        """Returns the attribute `axis` as an index into the first operand's shape."""
        return axis_of(self.shape(0), self.number("axis", default))

    def axes(self, at: int) -> list[int]:
        """Returns the setting `axes` likewise. Without it, all are meant."""
        shape = self.shape(0)
        return [axis_of(shape, axis) for axis in self.setting("axes", at) or range(len(shape))]


Operator = Callable[[Op], Formula | Sequence[Formula]]
