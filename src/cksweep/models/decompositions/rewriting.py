"""Replaces a node by several of ONNX's own, whose shapes the onnx package infers."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper, shape_inference

from cksweep.api import Array
from cksweep.errors import BadInput
from cksweep.formats.entries import shape_text
from cksweep.models.graph.graph import Graph, GraphTensor, Node, UnknownShape
from cksweep.models.graph.operands import Operands
from cksweep.models.graph.protos import DAMAGE, attributes_of, settings_of, unimplemented
from cksweep.models.steps import Unsupported

OPSET = 23  # of the nodes that a rewrite makes

# A float is a constant of the first operand's type, and whole numbers are int64.
Operand = GraphTensor | Array | Sequence[int] | float | None


class Rewrite(Operands):
    """A node that is being replaced, and the nodes that have been made for it so far."""

    def __init__(self, graph: Graph, node: Node) -> None:
        super().__init__(node)
        self._graph, self._made = graph, list[Node]()

    def optional(self, at: int) -> GraphTensor | None:
        return self.operand(at) if self.has(at) else None

    def only(self, names: str) -> dict[str, Any]:
        """Returns those of the node's attributes that are named."""
        return {name: self.attributes[name] for name in names.split() if name in self.attributes}

    def add(self, operator: str, *operands: Operand, **attributes: Any) -> GraphTensor:
        """Adds a node, and returns its result."""
        return self.add_several(1, operator, *operands, **attributes)[0]

    def add_several(
        self, count: int, operator: str, *operands: Operand, **attributes: Any
    ) -> list[GraphTensor]:
        """Adds a node with `count` results."""
        tensors = [_as_tensor(each, operands[0]) for each in operands]
        inputs = ["" if each is None else f"x{at}" for at, each in enumerate(tensors)]
        proto = helper.make_node(operator, inputs, [f"y{at}" for at in range(count)], **attributes)
        given = {name: each for name, each in zip(inputs, tensors, strict=True) if each is not None}
        results = _results_of(proto, given)
        node = Node(operator, tensors, results, attributes_of(proto), self.node.origin, proto=proto)
        node.opset = OPSET
        self._graph.insert_before(self.node, node)
        self._made.append(node)
        return results

    def transposed(self, x: GraphTensor, order: Sequence[int]) -> GraphTensor:
        return x if [*order] == sorted(order) else self.add("Transpose", x, perm=[*order])

    def reshaped(self, x: GraphTensor, shape: Sequence[int]) -> GraphTensor:
        return x if x.sizes == tuple(shape) else self.add("Reshape", x, shape, allowzero=1)

    def cast(self, x: GraphTensor, element: str) -> GraphTensor:
        return x if x.element == element else self.add("Cast", x, to=number_of(element))

    def plus(self, x: GraphTensor, other: GraphTensor | None) -> GraphTensor:
        return x if other is None else self.add("Add", x, other)

    def finish(self, results: Sequence[GraphTensor | None]) -> None:
        """Puts these tensors in the place of the node's results, and removes it."""
        pairs = [
            (old, results[at] if at < len(results) else None)
            for at, old in enumerate(self.node.results)
            if old.is_needed
        ]
        for old, new in pairs:
            if new is None:
                raise Unsupported(f"cksweep does not implement its output {old.label!r:.80}")
            if new.sizes != old.known_sizes:
                sizes = f"{shape_text(new.known_sizes)}, and not {shape_text(old.known_sizes)}"
                raise Unsupported(f"its result would be {sizes}")
        for old, new in pairs:
            assert new is not None
            own = new if new.writer in self._made and not new.label else self.add("Identity", new)
            own.label = old.label if own.element == old.element else ""
            old.replace_all_uses_with(own, replace_graph_outputs=True)
        self._graph.remove(self.node, safe=True)

    def abandon(self) -> None:
        self._graph.remove(self._made, safe=True)


Results = GraphTensor | Sequence[GraphTensor | None]
Function = TypeVar("Function", bound=Callable[[Rewrite], Results])


class Decomposition(NamedTuple):
    """How an operator is rewritten. A node with an attribute that it does not name is refused."""

    rewrite: Callable[[Rewrite], Results]
    attributes: frozenset[str]
    neutral: Mapping[str, object]  # further attributes, with the one value at which they ask for nothing
    applies: Callable[[Node], bool]  # any other node of the operator runs as it is


DECOMPOSITIONS: dict[str, Decomposition] = {}


def decomposition(
    names: str,
    attributes: str = "",
    *,
    neutral: Mapping[str, object] = MappingProxyType({}),
    applies: Callable[[Node], bool] = lambda _: True,
) -> Callable[[Function], Function]:
    """Registers a function for these operators. Spaces separate the names, and the attributes."""

    def register(rewrite: Function) -> Function:
        about = Decomposition(rewrite, frozenset(attributes.split()), neutral, applies)
        DECOMPOSITIONS.update(dict.fromkeys(names.split(), about))
        return rewrite

    return register


def decompose(graph: Graph) -> None:
    """Rewrites each compound node. One that cannot be rewritten stays, with the reason as its obstacle."""
    for node in graph.nodes:
        about = DECOMPOSITIONS.get(node.operator)
        is_blocked = node.domain_name == "com.microsoft.nchwc"
        if not about or is_blocked or not about.applies(node):
            continue
        rewrite = Rewrite(graph, node)
        try:
            if reason := unimplemented(node.settings, about.attributes, about.neutral):
                raise Unsupported(reason)
            results = about.rewrite(rewrite)
            rewrite.finish([results] if isinstance(results, GraphTensor) else results)
        except (Unsupported, UnknownShape, *DAMAGE) as reason:
            rewrite.abandon()
            node.obstacle = f"{reason!s:.400}"


def number_of(element: str) -> int:
    """Returns ONNX's number for a type."""
    name = {"float32": "float", "float64": "double"}.get(element, element)
    return int(TensorProto.DataType.Value(name.upper()))


def _as_tensor(operand: Operand, first: Operand) -> GraphTensor | None:
    if operand is None or isinstance(operand, GraphTensor):
        return operand
    if isinstance(operand, float):
        return GraphTensor.of(np.array(operand, first.element if isinstance(first, GraphTensor) else "f"))
    return GraphTensor.of(operand if isinstance(operand, np.ndarray) else np.array(operand, np.int64))


def _results_of(proto: onnx.NodeProto, operands: Mapping[str, GraphTensor]) -> list[GraphTensor]:
    types = {
        name: helper.make_tensor_type_proto(number_of(each.element), each.known_sizes)
        for name, each in operands.items()
    }
    values = {
        name: numpy_helper.from_array(load()) for name in settings_of(proto) if (load := operands[name].load)
    }
    try:
        schema = onnx.defs.get_schema(proto.op_type, OPSET)
        inferred = shape_inference.infer_node_outputs(schema, proto, types, values)
    except Exception as error:  # the library raises many kinds
        raise BadInput(f"its operands do not fit: {' '.join(str(error).split()):.200}") from None
    results = []
    for name in proto.output:
        kind = inferred[name].tensor_type
        element = helper.tensor_dtype_to_np_dtype(kind.elem_type).name
        results.append(GraphTensor("", tuple(dim.dim_value for dim in kind.shape.dim), element))
    return results
