"""Softmax and the norms, which run as the tuned programs of those names."""

import numpy as np

from cksweep.formats.entries import Entry
from cksweep.models.codegen import formulas
from cksweep.models.codegen.formulas import mapped
from cksweep.models.codegen.kernels import Formula
from cksweep.models.layers import products as layers
from cksweep.models.layers import transformers
from cksweep.models.operators.elementwise import LARGER
from cksweep.models.operators.node import Op, operator
from cksweep.models.operators.reductions import reduced, standardised
from cksweep.models.steps import Builder


@operator("Softmax", "axis", kind="program", scores=0)
def _softmax(op: Op) -> Formula:
    (entry,) = layers.softmax(op)
    x, builder = op.x, op.builder
    if builder.dtype(x.dtype) == "float16" and not builder.find_buffer(x):
        # With a mask added, float16 could hold the scores only as their distances from the largest.
        axis = op.axis()
        axes = [axis] if op.opset >= 13 else range(axis, len(x.shape))
        x = mapped("{0} - {1}", x, builder.materialise(reduced(builder, x, axes, LARGER), dtype="float32"))
    return builder.run(entry, {"x": builder.buffer(x)}, x.shape, x.dtype)


def _normalised(
    builder: Builder, entry: Entry, x: Formula, weight: Formula | None, bias: Formula | None
) -> Formula:
    """Runs a `norm` entry. A weight or a bias that is not one for each place in a row is applied after it."""
    width = int(entry.inputs["width"])
    operands = {"x": builder.buffer(x)}
    later: list[tuple[str, Formula]] = []
    for name, given, neutral, pattern in (("weight", weight, 1, "{0} * {1}"), ("bias", bias, 0, "{0} + {1}")):
        is_taken = name == "weight" or entry.inputs["kind"] == "layer"
        fits = given and given.size == width and x.shape[-len(given.shape) :] == given.shape and not later
        if given and not (fits and is_taken):
            later.append((pattern, given))
        if is_taken:
            absent = formulas.constant(np.broadcast_to(np.array(neutral, x.dtype), width))
            operands[name] = builder.buffer(given if given and fits else absent, dtype=builder.dtype(x.dtype))
    y = builder.run(entry, operands, x.shape, x.dtype)
    for pattern, given in later:
        y = mapped(pattern, y, given)
    return y


@operator(" ".join(transformers.NORMS), "axis epsilon stash_type", kind="program")
def _norm(op: Op) -> list[Formula]:
    """Serves all of `transformers.NORMS`. The other outputs are computed only if something reads them."""
    (entry,) = transformers.norm(op)
    given = [op.tensor(at) if op.has(at) else None for at in range(5)]
    x, weight, bias = op.x, given[1], given[2]
    is_centred = entry.inputs["kind"] == "layer"
    if op.operator.startswith("Skip"):
        weight, bias, added = given[2], given[3] if is_centred else None, given[4 if is_centred else 3]
        x = mapped("{0} + {1}", x, op.tensor(1))
        x = op.builder.materialise(
            mapped("{0} + {1}", x, added) if added else x, dtype=op.builder.dtype(x.dtype)
        )
    y = _normalised(op.builder, entry, x, weight, bias)
    if not op.needs_outputs(1):
        return [y]
    _, centre, factor = standardised(op, x, range(op.axis(-1), len(x.shape)), centred=is_centred)
    return [y, centre, factor, x] if is_centred or op.operator.startswith("Skip") else [y, factor]
