"""Chooses each tensor's layout and type, and whether it is stored or computed wherever it is read."""

from collections import defaultdict

from cksweep.models.graph.graph import Graph, GraphTensor, Node, Storage
from cksweep.models.layers.readers import HEAVY
from cksweep.models.operators import OPERATORS
from cksweep.models.operators.int8.conversions import ROUNDING
from cksweep.models.operators.int8.layers import INT8_CONV, INT8_LAYOUT
from cksweep.models.steps import LARGEST_HALF, SMALLEST_HALF, largest_finite


def fits_float16(node: Node) -> bool:
    """Says whether float16 can hold a layer's weights and bias. Otherwise the layer stays in float32."""
    if node.operator in HEAVY and node.reads and node.reads[0].quantisation:  # its sums may be in levels
        return False
    has_weights = node.operator in HEAVY.keys() & OPERATORS.keys() and OPERATORS[node.operator].scores is None
    for tensor in node.reads if has_weights else ():
        if tensor.load and tensor.element == "float32":
            largest = largest_finite(tensor.load())
            if largest > LARGEST_HALF or (len(tensor.known_sizes) > 1 and 0 < largest < SMALLEST_HALF):
                return False
    return True


def layout_of(graph: Graph, preferred: str) -> str:
    """Returns the layout of a model's convolutions. One in int8 imposes its own on all."""
    return INT8_LAYOUT if any(node.operator == INT8_CONV for node in graph.nodes) else preferred


def choose_layouts(graph: Graph, layout: str) -> None:
    """Gives the convolutions' layout to their tensors, and to those after them until one is rearranged."""
    nodes, layout = graph.nodes, layout_of(graph, layout)
    images = {
        each
        for node in nodes
        if node.operator in ("Conv", INT8_CONV)
        for each in (*node.reads[:1], node.result)
    }
    for node in nodes:
        if node.operator not in ("Reshape", "Transpose") and not images.isdisjoint(node.reads):
            images.update(node.results)
    for tensor in images:
        if len(tensor.sizes or ()) == 4:
            tensor.layout = layout


def choose_storage(graph: Graph) -> None:
    """Works backwards to find the kernels in which each tensor would be computed, were it not stored."""
    kernels: dict[GraphTensor, set[object]] = defaultdict(set)
    kernels |= {tensor: {tensor} for tensor in graph.output_tensors.values()}
    for node in reversed(graph.nodes):
        operator = OPERATORS.get(node.operator)
        kind = operator.kind if operator else "program"
        own = set().union(*(kernels[result] for result in node.results))
        if (len(own) > 1 and kind != "view") or node.operator in ROUNDING:  # the check reads all levels
            for result in node.results:
                result.storage = result.storage._replace(is_shared=True)
            own = {node}
        is_view_for_program = kind == "view" and any(result.storage.is_for_program for result in node.results)
        for at, tensor in enumerate(node.inputs):
            if not isinstance(tensor, GraphTensor):
                continue
            kernels[tensor] |= {(node, tensor)} if kind == "program" else own
            holds_scores = operator and at == operator.scores
            is_spread = tensor.count < node.result.count and node.operator not in ("Concat", "Pad")
            tensor.storage = Storage(
                tensor.storage.is_shared or (is_spread and kind != "program"),
                tensor.storage.is_for_program
                or is_view_for_program
                or (kind == "program" and not holds_scores),
            )
