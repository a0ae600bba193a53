"""Conversions between floats and levels, and the layers that multiply bytes.

A tensor of levels stands for (levels - zero point) * scale.
"""

from collections.abc import Callable

import numpy as np

from cksweep.api import Array
from cksweep.formats import entries
from cksweep.formats.entries import Entry
from cksweep.models.codegen import formulas, layouts
from cksweep.models.codegen.formulas import mapped, number, padded, positions, reshaped, sliced, view
from cksweep.models.codegen.indices import moved
from cksweep.models.codegen.kernels import Formula, Shape
from cksweep.models.graph.graph import PLAIN
from cksweep.models.layers.products import sliding_axes
from cksweep.models.operators.elementwise import LARGER, along_channels
from cksweep.models.operators.node import Op, operator
from cksweep.models.operators.reductions import reduced
from cksweep.models.operators.windows import WINDOW

# Their operands are x's levels, scale and zero point, the int8 filters, their scales, and any int32 bias.
INT8_CONV, INT8_PRODUCT = "cksweep.Int8Conv", "cksweep.Int8Product"
INT8_LAYOUT = "nhwc"  # the only one in which the int8 cores read x in place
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
        steps = mapped("{0} / {1}", x, scale, dtype="float32")
    bits = mapped(f"as_int({{0}} + {SHIFTER})", steps, dtype="int32")
    offset = mapped(f"{SHIFTER_BITS} - {{0}}", _converted(zero, "int32"))
    low, high = (mapped(f"{{0}} + {bound}", offset) for bound in (np.iinfo(dtype).min, np.iinfo(dtype).max))
    inside = mapped("{0} < {1} ? {0} : {1}", mapped("{0} > {1} ? {0} : {1}", bits, low), high)
    return mapped("{0} - {1}", inside, offset, dtype=dtype)


def _converted(x: Formula, dtype: str) -> Formula:
    if load := x.load:
        return formulas.lazy(x.shape, dtype, lambda: load().astype(dtype))
    return mapped("{0}", x, dtype=dtype)


@operator("QuantizeLinear", "axis block_size output_dtype precision saturate")
def _quantise(op: Op) -> Formula:
    return _levels(op.x, _parameter(op, 1), _parameter(op, 2), op.output_dtype)


@operator("DequantizeLinear", "axis block_size output_dtype", kind="view")
def _dequantise(op: Op) -> Formula:
    """It counts as no work, since bytes that are converted wherever they are read cost less than floats."""
    levels, zero = op.x, _converted(_parameter(op, 2), "float32")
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
    scale = mapped("{0} + {1} > 0 ? ({0} + {1}) / 255 : 1", above, below)
    zero = _levels(below, scale, number(0), "uint8")
    return [_levels(x, scale, zero, "uint8"), scale, zero]


def _unsigned(levels: Formula) -> Formula:
    if levels.dtype == "uint8":
        return levels
    if load := levels.load:
        return formulas.lazy(levels.shape, "uint8", lambda: load().view(np.uint8) ^ MIDDLE)
    return mapped(f"{{0}} + {MIDDLE}", levels, dtype="uint8")


def _activations(op: Op) -> tuple[Formula, Formula]:
    """Returns x and its zero point, both unsigned as the programs take them."""
    zero = reshaped(op.tensor(2), ()) if op.has(2) else number(0, op.x.dtype)
    return _unsigned(op.x), _unsigned(zero)


def _in_int8(op: Op, entry: Entry, x: Formula, zero: Formula, shape: Shape, layout: str) -> Formula:
    """Runs a layer on x as it is to be stored, and returns its floats, with their channels along axis 1.

    x's zero point adds its product with the sum of each filter, which is taken off again. Where x's scale and
    zero point are constants, the program's bias and scales do that, and otherwise a formula does.
    """
    builder, w, channels = op.builder, op.tensor(3), op.shape(4)
    x_scale, w_scales = reshaped(op.tensor(1), ()), op.tensor(4)
    load_w, load_zero, load_scale, load_scales = w.load, zero.load, x_scale.load, w_scales.load
    assert load_w and load_scales
    entry.dtype, entry.weights = "int8", op.count_weights(3)
    entry.inputs |= {"out_type": "float32", "scale_mode": "per_oc", "bias": bool(load_zero)}

    def filter_sums() -> Array:
        return np.asarray(load_w().reshape(*channels, -1).sum(axis=1, dtype=np.int64))

    def scales() -> Array:
        return np.asarray(load_scales() * (load_scale() if load_scale else 1))

    def for_channels(dtype: str, load: Callable[[], Array]) -> Formula:
        return formulas.lazy(channels, dtype, lambda: load().astype(dtype))

    operands = {"x": builder.buffer(x), "w": builder.buffer(w)}
    if load_zero:
        bias = op.operand(5).load if op.has(5) else None
        shifts = for_channels("int32", lambda: (bias() if bias else 0) - load_zero() * filter_sums())
        operands["bias"] = builder.buffer(shifts)
    operands["scales"] = builder.buffer(for_channels("float32", scales), dtype="float32")
    y = builder.run(entry, operands, shape, "float32", layout)
    if not load_zero:
        own = for_channels("float32", lambda: filter_sums() * scales())
        y = mapped("{0} - {1} * {2}", y, _converted(zero, "float32"), along_channels(own, len(shape)))
    return y if load_scale else mapped("{0} * {1}", y, x_scale)


@operator(INT8_CONV, f"{WINDOW} group", kind="program")
def _convolution(op: Op) -> Formula:
    """The program pads with the level 0, so x is padded beforehand if its zero point is another."""
    (x, zero), w = _activations(op), op.shape(3)
    axes = sliding_axes(op, x.shape, w)
    if len(axes) == 1:
        x, axes = reshaped(x, (*x.shape[:2], 1, x.shape[2])), [entries.FLAT, *axes]
    batch, channels, height, width = x.shape
    rows = reshaped(layouts.into(INT8_LAYOUT, x), (batch, height, width * channels))
    if not zero.load or zero.load():
        height, width = (axis.pad + axis.size + max(axis.trailing_pad, 0) for axis in axes)
        rows = padded(rows, [0, axes[0].pad, axes[1].pad * channels], (batch, height, width * channels), zero)
        axes = [axis._replace(size=size, pad=0) for axis, size in zip(axes, (height, width), strict=True)]
    entry = entries.convolution(batch, channels, w[0], op.number("group", 1), axes, bias=True)
    entry.inputs["layout"] = INT8_LAYOUT
    shape = (batch, w[0], *(axis.outputs for axis in axes))
    return reshaped(_in_int8(op, entry, rows, zero, shape, INT8_LAYOUT), op.output_shape())


@operator(INT8_PRODUCT, kind="program")
def _fully_connected(op: Op) -> Formula:
    (x, zero), (out_channels, channels) = _activations(op), op.shape(3)
    rows = x.size // channels
    entry = entries.inner_product(rows, channels, out_channels, bias=True)
    return reshaped(_in_int8(op, entry, x, zero, (rows, out_channels), PLAIN), op.output_shape())
