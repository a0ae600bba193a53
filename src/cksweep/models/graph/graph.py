"""Tensors, nodes and their graph. onnx-ir keeps track of who writes and reads each tensor."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
import onnx_ir as ir
from onnx import NodeProto

from cksweep.api import Array
from cksweep.formats.entries import Entry, Shape

PLAIN = "nchw"  # the row-major layout, for any number of axes


class UnknownShape(Exception):
    """A shape is needed that is unknown. The message says why it is."""


class Quantisation(NamedTuple):
    """How a tensor of floats was made of integers: (levels - zero_point) * scale."""

    levels: "GraphTensor"
    scale: "GraphTensor"
    zero_point: "GraphTensor | None"
    axis: (
        int | None
    )  # of the floats, along which several scales lie. It is None if they lie along no one axis


class Storage(NamedTuple):
    """What decides whether a tensor gets a buffer, and of which type."""

    is_shared: bool = False  # without a buffer, it would be computed more than once
    is_for_program: bool = False  # a tuned program reads it, so a buffer for it has that program's type


class GraphTensor(ir.Value):
    """A value in the graph. An importer gives its sizes and its type, and the passes find the rest."""

    def __init__(
        self, name: str, sizes: Shape | None, element: str, load: Callable[[], Array] | None = None
    ) -> None:
        super().__init__(name=name)
        self.label = name  # as the reference knows it. It is empty for a tensor that a pass has made up
        self.sizes = sizes
        self.why_unknown = ""  # if its sizes are
        self.element = element  # NumPy's name for its type
        self.load = load  # gives a constant's value. No weights are read until it is called
        self.source = self  # the stored weights of which a constant is a form
        self.counted_by: Node | None = None  # the layer whose entry counts these weights
        self.layout = PLAIN
        self.storage = Storage()
        self.quantisation: Quantisation | None = None
        self.is_state = False  # it is carried from one run to the next, as a decoder's cache is

    @classmethod
    def of(cls, value: Array | float) -> "GraphTensor":
        """Returns a constant. A plain number is a float32."""
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        return cls("", array.shape, array.dtype.name, lambda: array)

    def derived(self, sizes: Shape, change: Callable[[Array], Array]) -> "GraphTensor":
        """Returns another form of a constant, which is computed when it is loaded."""
        load = self.load
        assert load
        tensor = GraphTensor("", sizes, self.element, lambda: change(load()).reshape(sizes))
        tensor.source = self.source
        return tensor

    @property
    def known_sizes(self) -> Shape:
        """Returns the sizes, or raises UnknownShape."""
        if self.sizes is None:
            raise UnknownShape(self.why_unknown)
        return self.sizes

    @property
    def count(self) -> int:
        """Counts the elements. It is 1 if the sizes are unknown."""
        return math.prod(self.sizes or ())

    @property
    def scalar(self) -> float | None:
        """Returns the value of a constant with one element."""
        return float(self.load().item()) if self.load and self.count == 1 else None

    @property
    def writer(self) -> "Node | None":
        return cast("Node | None", self.producer())

    @property
    def readers(self) -> Sequence["Node"]:
        return cast("Sequence[Node]", self.consumers())

    @property
    def is_needed(self) -> bool:
        """Says whether a node reads it, or the model gives it out."""
        return bool(self.uses()) or self.is_graph_output()

    def written_by(self, *operators: str) -> "Node | None":
        """Returns the node that writes it, if that is one of these and may be rewritten."""
        node = self.writer
        return node if node and node.operator in operators and not node.obstacle else None

    def read_only_by(self, *operators: str) -> "Node | None":
        """Returns the only node that needs it, if that is one of these and may be rewritten."""
        readers = self.readers
        if len(readers) != 1 or self.is_graph_output():
            return None
        return readers[0] if readers[0].operator in operators and not readers[0].obstacle else None


@dataclass
class Epilogue:
    """What a layer takes in after itself: activation(scale * result + shift + residual), as `out_type`."""

    scale: Array | float = 1.0  # one for all output channels, or one for each
    shift: Array | float = 0.0
    has_scale: bool = False  # these two follow from the nodes, whatever their values
    has_shift: bool = False
    has_residual: bool = False  # which is the last tensor that the layer's node reads
    activation: str = ""  # relu, or a value of the programs' input of this name

    def then(self, scale: Array | float | None, shift: Array | float | None) -> None:
        """Adds a further scale, and then a further shift."""
        if scale is not None:
            self.scale, self.shift, self.has_scale = self.scale * scale, self.shift * scale, True
        if shift is not None:
            self.shift, self.has_shift = self.shift + shift, True


class Provenance(NamedTuple):
    """What a model's file says of a node."""

    title: str
    place: str  # the file, and its line or node
    kind: str  # the file's own word for the layer
    note: str = ""
    entries: Sequence[Entry] | None = None  # of a layer that has no operator, and is only listed


class Node(ir.Node):
    """One operator. It may read more tensors than its operands, such as a residual."""

    def __init__(
        self,
        operator: str,
        operands: Sequence[GraphTensor | None],
        results: Sequence[GraphTensor],
        settings: Mapping[str, Any],
        origin: Provenance,
        *,
        also_reads: Iterable[GraphTensor] = (),
        proto: NodeProto | None = None,
    ) -> None:
        super().__init__("", operator, [*operands, *also_reads], outputs=results, name=origin.title)
        self.operator = operator  # that of a third party's has its domain in front
        self.settings = settings  # its attributes' values
        self.origin = origin
        self.proto = proto  # as it was imported. A node that a pass has made has none
        self.opset = 0  # the version that defines its operator, if that is not the graph's
        self.fused: list[str] = []  # the titles of the other nodes that it has taken in
        self.epilogue = Epilogue()
        self.obstacle = ""  # why a whole model cannot run it
        self._arity = len(operands)

    @property
    def domain_name(self) -> str:
        """Returns the domain of its operator, which is empty for ONNX's own."""
        return "" if not self.proto or self.proto.domain == "ai.onnx" else str(self.proto.domain)

    @property
    def operands(self) -> Sequence[GraphTensor | None]:
        """Lists the operands. One that is optional and absent is None."""
        return cast("Sequence[GraphTensor | None]", self.inputs[: self._arity])

    @property
    def reads(self) -> list[GraphTensor]:
        return [cast(GraphTensor, each) for each in self.inputs if each is not None]

    @property
    def results(self) -> Sequence[GraphTensor]:
        return cast("Sequence[GraphTensor]", self.outputs)

    @property
    def result(self) -> GraphTensor:
        return self.results[0]

    def other_than(self, tensor: GraphTensor) -> GraphTensor:
        """Returns a binary operator's other operand."""
        return self.reads[1] if self.reads[0] is tensor else self.reads[0]


class Obstacle(NamedTuple):
    """Why a whole model cannot run."""

    operator: str
    title: str  # of the node
    reason: str


class EntryTensors(NamedTuple):
    """The inputs and outputs of an entry point.

    It runs from where the one before it ends, until its first output is next written.
    """

    inputs: Sequence[str]
    outputs: Sequence[str]


class Graph(ir.Graph):
    """A model's nodes, each after those that it reads from."""

    def __init__(
        self, inputs: Sequence[GraphTensor], outputs: Sequence[GraphTensor], nodes: Iterable[Node], opset: int
    ) -> None:
        super().__init__(inputs, outputs, nodes=nodes)
        self.opset = opset  # the version of ONNX's operators
        self.obstacles: list[Obstacle] = []  # those that belong to none of its nodes
        self.entry_points: dict[str, EntryTensors] = {}  # none if it runs only as a whole
        self.dead: list[Entry] = []  # of the file's layers that lead to no output, and have been removed

    @property
    def nodes(self) -> list[Node]:
        return cast("list[Node]", [*self])

    @property
    def input_tensors(self) -> dict[str, GraphTensor]:
        return {each.label: each for each in cast("Sequence[GraphTensor]", self.inputs)}

    @property
    def output_tensors(self) -> dict[str, GraphTensor]:
        return {each.label: each for each in cast("Sequence[GraphTensor]", self.outputs)}

    def add(
        self,
        before: Node,
        operator: str,
        operands: Sequence[GraphTensor | None],
        result: GraphTensor,
        **settings: Any,
    ) -> Node:
        """Adds a node before another, whose origin it shares."""
        node = Node(operator, operands, [result], settings, before.origin._replace(kind=operator, note=""))
        self.insert_before(before, node)
        return node

    def replace(self, nodes: Sequence[Node], chief: Node, result: GraphTensor) -> None:
        """Removes nodes, whose last one's result is now `result`. `chief` is said to have taken them in."""
        layers = {id(node.origin): node.origin for node in nodes}  # a file's layer may be several nodes
        chief.fused = [title for node in nodes for title in node.fused] + [
            origin.title or origin.kind for origin in layers.values() if origin is not chief.origin
        ]
        self.substitute(nodes[-1].result, result)
        self.remove(nodes, safe=True)

    def substitute(self, old: GraphTensor, new: GraphTensor) -> None:
        """Puts a tensor that a pass has made in the place of one with the same values."""
        new.label, new.is_state = old.label, old.is_state
        old.replace_all_uses_with(new, replace_graph_outputs=True)


def is_closed(nodes: Sequence[Node]) -> bool:
    """Says whether nothing else needs what any but the last of these nodes writes."""
    inside = set(nodes)
    return all(
        not result.is_graph_output() and inside.issuperset(result.readers)
        for node in nodes[:-1]
        for result in node.results
    )
