"""The check of a quantised model, in which a rounding may fall the other way.

One such level changes many roundings after it, so two right runs of a deep model drift as far apart as a
wrong zero point would take them. The reference is therefore given our levels to go on from, and each stretch
between two stored tensors of levels is judged by itself, on the same inputs.
"""

from collections.abc import Collection, Sequence

import numpy as np

from cksweep.api import Array, Arrays
from cksweep.inference.loaded import LoadedModel
from cksweep.models.codegen.layouts import array_out_of, stored_shape
from cksweep.models.graph.graph import Graph, GraphTensor
from cksweep.models.operators.int8.conversions import MIDDLE, ROUNDING
from cksweep.models.steps import GraphStep

LEVEL_TYPES = ("int8", "uint8", "int16", "uint16")
MOST_FLIPPED = 0.3  # of the levels that have not saturated. Where half are exact ties, a quarter may differ
FEW_FLIPS = 3  # are allowed in a tensor of any size
# A rounding that is not stored may move a level by several steps, as it does in a sum with a coarser tensor.
MOST_STEPS, MOST_FAR = 8, 0.01
HIDDEN_LIMIT = 2e-2  # on the error of floats that follow such a rounding


def checkpoints(graph: Graph) -> dict[str, GraphTensor]:
    """Returns by their names the tensors of levels, and the floats whose range decides a scale."""
    nodes = [node for node in graph.nodes if node.operator in ROUNDING]
    tensors = [node.result for node in nodes]
    tensors += [node.reads[0] for node in nodes if node.operator == "DynamicQuantizeLinear"]
    return {tensor.label: tensor for tensor in tensors if tensor.label and tensor.writer}


def follows_hidden_rounding(tensor: GraphTensor, given: Collection[str]) -> bool:
    """Says whether any levels lie between a tensor and those that the reference is given."""
    pending, seen = [tensor], {tensor}
    while pending:
        node = pending.pop().writer
        for each in node.reads if node else ():
            if each.label in given or each in seen:
                continue
            if each.writer and each.writer.operator in ROUNDING and each is each.writer.result:
                return True
            seen.add(each)
            pending.append(each)
    return False


def content_of(loaded: LoadedModel, step: GraphStep, dtype: str) -> Array:
    """Reads the tensor that a step has just written. Signed levels may have been stored unsigned."""
    assert step.content
    _, shape, layout = step.content
    found = array_out_of(layout, loaded.read(step.result, stored_shape(shape, layout)), shape)
    if (found.dtype.name, dtype) == ("uint8", "int8"):
        return (found ^ MIDDLE).view(np.int8)
    return found.astype(dtype)


def stored_checkpoints(
    loaded: LoadedModel, steps: Sequence[GraphStep], wanted: dict[str, GraphTensor]
) -> Arrays:
    """Runs the model step by step, and returns those of the wanted tensors that it stores."""
    found = {}
    for at, _ in loaded.step_by_step():
        for step in steps[at].members or [steps[at]]:
            if step.content and step.content.name in wanted:
                found[step.content.name] = content_of(loaded, step, wanted[step.content.name].element)
    return found


def levels_error(found: Array, expected: Array, *, after_hidden: bool) -> float:
    """Returns 0 for levels that differ as roundings may, and otherwise by how many steps they are off."""
    bounds = np.iinfo(expected.dtype)
    differs = found != expected
    off = np.abs(found[differs].astype(np.int32) - expected[differs])
    has_saturated = ~differs & ((expected == bounds.min) | (expected == bounds.max))
    free = expected.size - np.count_nonzero(has_saturated)
    most_far = MOST_FAR * free + FEW_FLIPS if after_hidden else 0
    if np.count_nonzero(off > 1) > most_far or off.max(initial=0) > MOST_STEPS:
        return float(off.max())
    return float(off.sum() / free) if off.size > MOST_FLIPPED * free + FEW_FLIPS else 0.0
