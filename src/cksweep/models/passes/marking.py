"""Notes what is true of tensors and nodes, and changes no computation."""

from cksweep.models.graph.graph import Graph, GraphTensor, Node, Quantisation
from cksweep.models.graph.protos import REARRANGING, settings_of, unimplemented
from cksweep.models.operators import OPERATORS

# The positions of the past keys and values among an operator's inputs. The present ones are outputs 1 and 2.
PAST = {"Attention": slice(4, 6), "GroupQueryAttention": slice(3, 5)}


def mark_quantised(graph: Graph) -> None:
    """Gives each tensor that is made of integers its `quantisation`."""
    for node in graph.nodes:
        if node.operator == "DequantizeLinear" and len(node.reads) > 1:
            levels, scale, *zero_point = node.reads
            rank = len(levels.sizes or ())
            axis = (
                node.settings.get("axis", 1) % rank if rank and not node.settings.get("block_size") else None
            )
            node.result.quantisation = Quantisation(levels, scale, next(iter(zero_point), None), axis)
        elif node.operator in REARRANGING and node.reads and (before := node.reads[0].quantisation):
            order: list[int | None] = node.settings.get("perm") or [
                *range(len(node.result.sizes or ()))[::-1]
            ]
            is_followed = node.operator == "Transpose" and before.axis in order
            node.result.quantisation = before._replace(axis=order.index(before.axis) if is_followed else None)


def mark_state(graph: Graph) -> None:
    """Marks each cache: an input that the model extends, and the output that the next run takes."""
    for node in graph.nodes:
        if node.operator in PAST:
            pairs = zip(node.operands[PAST[node.operator]], node.results[1:], strict=False)
        elif node.operator == "Concat" and node.settings.get("axis") in (2, -2):
            pairs = zip(node.operands[:1], node.results, strict=False)
        else:
            continue
        for past, present in pairs:
            if past is not None and _before_casts(past).is_graph_input() and _is_given_out(present):
                _before_casts(past).is_state = present.is_state = True


def _before_casts(tensor: GraphTensor) -> GraphTensor:
    while node := tensor.written_by("Cast", "Identity"):
        tensor = node.reads[0]
    return tensor


def _is_given_out(tensor: GraphTensor) -> bool:
    converted = (node.result for node in tensor.readers if node.operator in ("Cast", "Identity"))
    return any(each.is_graph_output() for each in (tensor, *converted))


def mark_obstacles(graph: Graph) -> None:
    """Refuses each node that would not run as its file means it, so that no later pass takes it in."""
    for node in graph.nodes:
        if node.operator in OPERATORS:
            node.obstacle = node.obstacle or _obstacle(node)
        elif node.operator in ("Shape", "Size"):  # any other is a constant by now
            node.obstacle = "the size that it gives depends on the data"


def _obstacle(node: Node) -> str:
    if node.domain_name == "com.microsoft.nchwc":
        return "it takes onnxruntime's blocked layout; give the model as it was before optimising"
    deciding = settings_of(node.proto) if node.proto and node.result.sizes is None else []
    for tensor in node.reads:
        if tensor.label in deciding and not tensor.load:
            return f"{tensor.label!r:.80} decides its sizes, so it must be constant, or given by --input"
    operator = OPERATORS[node.operator]
    return unimplemented(node.settings, operator.attributes, operator.neutral)
