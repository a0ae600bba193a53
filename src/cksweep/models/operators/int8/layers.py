"""The layers that multiply bytes, which run as the tuned programs conv and ip."""

from collections.abc import Callable

import numpy as np

from cksweep.api import Array
from cksweep.formats import entries
from cksweep.formats.entries import Entry
from cksweep.models.codegen import formulas, layouts
from cksweep.models.codegen.formulas import mapped, number, padded, reshaped
from cksweep.models.codegen.kernels import Formula, Shape
from cksweep.models.graph.graph import PLAIN
from cksweep.models.layers.products import sliding_axes
from cksweep.models.operators.elementwise import along_channels
from cksweep.models.operators.int8.conversions import MIDDLE, converted
from cksweep.models.operators.node import Op, operator
from cksweep.models.operators.windows import WINDOW

# Their operands are x's levels, scale and zero point, the int8 filters, their scales, and any int32 bias.
INT8_CONV, INT8_PRODUCT = "cksweep.Int8Conv", "cksweep.Int8Product"
INT8_LAYOUT = "nhwc"  # the only one in which the int8 cores read x in place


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
        y = mapped("{0} - {1} * {2}", y, converted(zero, "float32"), along_channels(own, len(shape)))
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
