"""Finds a quantised model's layers that can multiply bytes, and keeps the tensors between them in bytes."""

from cksweep.models.graph.graph import Graph
from cksweep.models.passes.int8.layers import multiply_bytes, scale_in_turn
from cksweep.models.passes.int8.levels import SELECTING, cancel, make_unsigned, select_levels
from cksweep.models.passes.marking import mark_quantised
from cksweep.models.passes.matching import rewrite_each
from cksweep.models.passes.pruning import remove_dead_nodes


def run_in_int8(graph: Graph) -> None:
    rewrite_each(graph, ["QuantizeLinear"], make_unsigned)
    rewrite_each(graph, SELECTING, select_levels)
    rewrite_each(graph, ["QuantizeLinear"], cancel)
    rewrite_each(graph, ["Conv", "Gemm", "MatMul"], multiply_bytes)
    rewrite_each(graph, ["Mul"], scale_in_turn)
    remove_dead_nodes(graph)
    mark_quantised(graph)
