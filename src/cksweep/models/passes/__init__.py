"""The passes over a model's graph, which serve its listing and its lowering alike.

None needs the weights. A pass may look at a small constant, which is all ones if the weights are missing.
"""

from cksweep.catalog.loading import Catalog
from cksweep.models.decompositions import decompose
from cksweep.models.graph.graph import Graph
from cksweep.models.graph.model import Model
from cksweep.models.passes.attention import recognise_attention
from cksweep.models.passes.epilogues import fuse_epilogues
from cksweep.models.passes.folding import fold_constants
from cksweep.models.passes.int8 import run_in_int8
from cksweep.models.passes.joining import join_products, move_shifts_past_products
from cksweep.models.passes.marking import mark_obstacles, mark_quantised, mark_state
from cksweep.models.passes.norms import recognise_norms
from cksweep.models.passes.ordering import absorb_row_orders, choose_result_orders
from cksweep.models.passes.placing import choose_layouts, choose_storage
from cksweep.models.passes.pruning import remove_dead_nodes, remove_identities
from cksweep.models.passes.upsampling import upsample_by_pointwise
from cksweep.models.steps import Target


def simplified(model: Model) -> Graph:
    """Returns the graph of the nodes that have to run, with each compound one written as simpler ones."""
    graph = model.make_graph()
    decompose(graph)
    mark_quantised(graph)
    fold_constants(graph)
    remove_dead_nodes(graph)
    mark_state(graph)
    mark_obstacles(graph)
    return graph


def optimised(model: Model, target: Target, catalog: Catalog) -> Graph:
    """Returns the graph as it runs on the target. Every rewrite is an equivalence, on any input."""
    graph = simplified(model)
    if model.reading.fuse:
        remove_identities(graph)
    run_in_int8(graph)
    if model.reading.fuse:
        upsample_by_pointwise(graph)
        recognise_norms(graph)
        recognise_attention(graph)
        absorb_row_orders(graph)
        remove_dead_nodes(graph)
        choose_result_orders(graph)
        move_shifts_past_products(graph)
        join_products(graph, halves=target.halves)
        fuse_epilogues(graph, catalog, halves=target.halves)
        remove_dead_nodes(graph)
    choose_layouts(graph, target.layout)
    choose_storage(graph)
    return graph
