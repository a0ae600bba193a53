"""Conversions between floats and levels."""

import numpy as np

from cksweep.models.codegen import formulas
from cksweep.models.codegen.formulas import mapped, number, positions, reshaped, sliced, view
from cksweep.models.codegen.indices import moved
from cksweep.models.codegen.kernels import Formula
from cksweep.models.operators.elementwise import LARGER
from cksweep.models.operators.node import Op, operator
from cksweep.models.operators.reductions import reduced

ROUNDING = ("QuantizeLinear", "DynamicQuantizeLinear")
MIDDLE = 128  # the unsigned level of a signed 0
# The floats around this one are consecutive integers, and so are their bits. A sum with it therefore rounds,
# and converts between the two types, for far less than a GPU's conversions or a CPU's calls of rint.
SHIFTER, SHIFTER_BITS = "0x1.8p23f", "0x4B400000"


def _parameter(op: Op, at: int) -> Formula:
    """Returns a scale or a zero point so that it broadcasts against the first operand."""
    if not op.has(at):
        return number(0)
    values, shape = op.tensor(at), op.shape(0)
    if values.size == 1:
        return reshaped(values, ())
    axis, block = op.axis(1), op.number("block_size", 0)
    if block:
        return view(values, shape, lambda _, place: moved(place, axis, place[axis] // block))
    return reshaped(values, (values.size, *[1] * (len(shape) - axis - 1)))


def _levels(x: Formula, scale: Formula, zero: Formula, dtype: str) -> Formula:
    """Rounds to the nearest level, and to an even one at a tie. It saturates."""
    if scale.load and scale.size == 1:
        with np.errstate(all="ignore"):
            steps = mapped("{0} * {1}", x, number(1 / np.float64(scale.load().item())), dtype="float32")
    else:
        steps = mapped("EXACT_QUOTIENT({0}, {1})", x, scale, dtype="float32")
    bits = mapped(f"as_int({{0}} + {SHIFTER})", steps, dtype="int32")
    offset = mapped(f"{SHIFTER_BITS} - {{0}}", converted(zero, "int32"))
    low, high = (mapped(f"{{0}} + {bound}", offset) for bound in (np.iinfo(dtype).min, np.iinfo(dtype).max))
    inside = mapped("{0} < {1} ? {0} : {1}", mapped("{0} > {1} ? {0} : {1}", bits, low), high)
    return mapped("{0} - {1}", inside, offset, dtype=dtype)


def converted(x: Formula, dtype: str) -> Formula:
    """Gives a tensor another type. A constant is converted on the host."""
    if load := x.load:
        return formulas.lazy(x.shape, dtype, lambda: load().astype(dtype))
    return mapped("{0}", x, dtype=dtype)


@operator("QuantizeLinear", "axis block_size output_dtype precision saturate")
def _quantise(op: Op) -> Formula:
    return _levels(op.x, _parameter(op, 1), _parameter(op, 2), op.output_dtype)


@operator("DequantizeLinear", "axis block_size output_dtype", kind="view")
def _dequantise(op: Op) -> Formula:
    """It counts as no work, since bytes that are converted wherever they are read cost less than floats."""
    levels, zero = op.x, converted(_parameter(op, 2), "float32")
    is_narrow = np.dtype(levels.dtype).itemsize < 4
    steps = f"as_float({SHIFTER_BITS} + {{0}}) - ({SHIFTER} + {{1}})" if is_narrow else "{0} - {1}"
    y = mapped(f"({steps}) * {{2}}", levels, zero, _parameter(op, 1), dtype="float32")
    y.work = op.x.work
    return y


@operator("DynamicQuantizeLinear")
def _quantise_by_range(op: Op) -> list[Formula]:
    builder = op.builder
    x = builder.materialise(op.x, op.layout, builder.dtype(op.x.dtype))
    both_signs = mapped("{1} ? -{0} : {0}", reshaped(x, (1, x.size)), positions((2, 1), 0))
    extremes = builder.materialise(mapped(LARGER, reduced(builder, both_signs, [1], LARGER), number(0)))
    above, below = (reshaped(sliced(extremes, 0, range(at, at + 1)), ()) for at in (0, 1))
    scale = mapped("{0} + {1} > 0 ? EXACT_QUOTIENT({0} + {1}, 255) : 1", above, below)
    zero = _levels(below, scale, number(0), "uint8")
    return [_levels(x, scale, zero, "uint8"), scale, zero]
