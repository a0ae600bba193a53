"""The operators whose every element comes from a small window of the input: pooling and resizing."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from cksweep.api import Array
from cksweep.models.codegen import formulas
from cksweep.models.codegen.formulas import (
    folded,
    gathered,
    mapped,
    number,
    padded,
    reshaped,
    transposed,
    view,
)
from cksweep.models.codegen.indices import Index, Place
from cksweep.models.codegen.kernels import Body, Formula, literal
from cksweep.models.operators.elementwise import LARGER, SMALLER, is_float
from cksweep.models.operators.folds import SUM, neutral
from cksweep.models.operators.node import Op, operator
from cksweep.models.operators.reductions import mean, reduced
from cksweep.models.steps import Unsupported, require_short_table

WINDOW = "auto_pad dilations kernel_shape pads strides"  # the attributes of one that slides
TIE = 1e-6


class Window(NamedTuple):
    """How a window slides along one axis."""

    outputs: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def taps(self) -> Array:
        """Returns the place on the axis of each output's each tap."""
        require_short_table(self.outputs * self.kernel)
        starts = np.arange(self.outputs) * self.stride - self.before
        return np.add.outer(starts, np.arange(self.kernel) * self.dilation)


def _extended(x: Formula, before: Sequence[int], shape: Sequence[int]) -> Formula:
    """Pads x with the elements at its edges."""

    def source(body: Body, at: Place) -> list[Index]:
        return [
            body.clamped(index + -pad, size) for index, pad, size in zip(at, before, x.shape, strict=True)
        ]

    return view(x, shape, source)


def _unfolded(x: Formula, windows: Sequence[Window], fill: float | None) -> Formula:
    """Gives x a further axis for each axis's taps. Those outside x hold `fill`, or the nearest element."""
    rank = len(windows)
    extents = [(each.outputs - 1) * each.stride + (each.kernel - 1) * each.dilation + 1 for each in windows]
    before = [each.before for each in windows]
    x = _extended(x, before, extents) if fill is None else padded(x, before, extents, number(fill, x.dtype))

    def source(_: Body, at: Place) -> Place:
        return tuple(at[i] * each.stride + at[rank + i] * each.dilation for i, each in enumerate(windows))

    return view(x, [*(each.outputs for each in windows), *(each.kernel for each in windows)], source)


def _summed(x: Formula, windows: Sequence[Window]) -> Formula:
    return folded(_unfolded(x, windows, 0), len(windows), SUM, "0")


def _largest(x: Formula, windows: Sequence[Window]) -> Formula:
    """Pools maxima. A tap outside x needs no test if the nearest element is in its window too."""
    holds_nearest = all(
        each.dilation == 1
        and each.before < each.kernel
        and (each.outputs - 1) * each.stride - each.before < size
        for each, size in zip(windows, x.shape, strict=True)
    )
    start = neutral(LARGER, x.dtype)
    taps = _unfolded(x, windows, None if holds_nearest else start)
    step = "LARGER_FLOAT({0}, {1})" if is_float(x) else LARGER
    return folded(taps, len(windows), step, literal(start, x.dtype))


def _windows(op: Op) -> list[Window]:
    sizes, outputs = op.shape(0), op.output_shape()
    count = len(sizes) - 2
    strides, dilations = (op.attributes.get(name) or [1] * count for name in ("strides", "dilations"))
    mode = op.word("auto_pad", "NOTSET")
    pads = op.attributes.get("pads", [0] * 2 * count) if mode == "NOTSET" else [0] * 2 * count
    windows = [Window(size) for size in sizes[:2]]
    for at, kernel in enumerate(op.attributes["kernel_shape"]):
        before, after = pads[at], pads[count + at]
        if mode.startswith("SAME"):
            total = max(
                0, (outputs[2 + at] - 1) * strides[at] + (kernel - 1) * dilations[at] + 1 - sizes[2 + at]
            )
            before = (total + 1) // 2 if mode == "SAME_LOWER" else total // 2
            after = total - before
        windows.append(Window(outputs[2 + at], kernel, strides[at], dilations[at], before, after))
    return windows


def _is_global(x: Formula, windows: Sequence[Window]) -> bool:
    """Says whether one window holds all of each plane, and nothing else. Work-items can then share it."""
    return all(
        (each.outputs, each.kernel, each.dilation, each.before) == (1, size, 1, 0)
        for each, size in zip(windows[2:], x.shape[2:], strict=True)
    )


@operator("MaxPool", f"{WINDOW} ceil_mode storage_order")
def _max_pool(op: Op) -> list[Formula]:
    windows = _windows(op)
    if _is_global(op.x, windows) and not op.needs_outputs(1):
        return [reduced(op.builder, op.x, range(2, len(windows)), LARGER)]
    x = op.builder.materialise(op.x, op.layout)
    largest = _largest(x, windows)
    if not op.needs_outputs(1):
        return [largest]
    rank = len(x.shape)
    order = [0, 1, *range(rank - 1, 1, -1)] if op.number("storage_order", 0) else [*range(rank)]
    numbers = transposed(reshaped(formulas.positions([x.size], 0), [x.shape[axis] for axis in order]), order)
    largest = op.builder.materialise(largest)
    places = mapped(
        f"{{1}} == {{2}} ? {{0}} : {x.size}",
        _unfolded(numbers, windows, x.size),
        _unfolded(x, windows, 0),
        reshaped(largest, (*largest.shape, *[1] * rank)),
    )
    return [largest, folded(places, rank, SMALLER, str(x.size))]


@operator("AveragePool", f"{WINDOW} ceil_mode count_include_pad")
def _average_pool(op: Op) -> Formula:
    windows = _windows(op)
    if _is_global(op.x, windows):
        return mean(op, op.x, range(2, len(windows)))
    x, counts = op.builder.materialise(op.x, op.layout), []
    for each, size in zip(windows[2:], x.shape[2:], strict=True):
        low, high = (-each.before, size + each.after) if op.number("count_include_pad", 0) else (0, size)
        if op.number("count_include_pad", 0) and each.dilation > 1 and each.taps.max() >= high:
            raise Unsupported(
                "ONNX and onnxruntime disagree on a dilated window that reaches past the padding"
            )
        counts.append(((each.taps >= low) & (each.taps < high)).sum(axis=1))
    require_short_table(math.prod(map(len, counts)))
    count = reduce(np.multiply.outer, counts).astype(np.float32)
    divisor = number(count.flat[0]) if (count == count.flat[0]).all() else formulas.constant(count)
    return mapped("{0} / {1}", _summed(x, windows), divisor)


@operator("LRN", "alpha beta bias size")
def _local_response(op: Op) -> Formula:
    x, size = op.builder.materialise(op.x, op.layout), op.number("size")
    windows = [Window(each) for each in x.shape]
    windows[1] = Window(x.shape[1], size, before=(size - 1) // 2)
    bias, alpha, beta = (op.attributes[name] for name in ("bias", "alpha", "beta"))
    squares = _summed(mapped("{0} * {0}", x), windows)
    return mapped("{0} / pow({2} + {3} * {1}, {4})", x, squares, *map(number, (bias, alpha / size, beta)))


def _origins(mode: str, size: int, outputs: int, scale: float, start: float, end: float) -> Array:
    """Returns where on the input's axis each output of a Resize lies. Runtimes work this out in float32."""
    require_short_table(outputs)
    at, factor = np.arange(outputs, dtype=np.float32), np.float32(scale)
    offset = size / 2 * (1 - outputs / (factor * size))
    half_pixel = (at + 0.5) / factor - 0.5
    spread = at * (size - 1) / (outputs - 1) if outputs > 1 else 0 * at
    origins = {
        "asymmetric": at / factor,
        "half_pixel": half_pixel,
        "half_pixel_symmetric": (offset + (at.astype(np.float64) + 0.5) / factor - 0.5).astype(np.float32),
        "pytorch_half_pixel": half_pixel if outputs > 1 else 0 * at,
        "tf_half_pixel_for_nn": (at + 0.5) / factor,
        "align_corners": spread,
        "tf_crop_and_resize": spread * (end - start)
        + (size - 1) * (start if outputs > 1 else (start + end) / 2),
    }
    if mode not in origins:
        raise Unsupported(f"ONNX has no coordinate_transformation_mode {mode:.40}")
    return origins[mode]


def _nearest(origins: Array, mode: str) -> Array:
    """Rounds each place to a pixel. As in onnxruntime, one that float32 moved off a tie is still on it."""
    below = np.floor(origins)
    past_middle = origins - below - 0.5
    pixels: dict[str, Array] = {
        "floor": below,
        "ceil": np.ceil(origins),
        "round_prefer_floor": below + (past_middle > TIE),
        "round_prefer_ceil": below + (past_middle >= -TIE),
    }
    if mode not in pixels:
        raise Unsupported(f"ONNX has no nearest_mode {mode:.40}")
    return pixels[mode]


def _taken(x: Formula, axis: int, taps: Array) -> Formula:
    """Takes each output's neighbouring taps along an axis, or the nearest elements of x.

    Where the axis grows by a whole factor they need no table, so a kernel can load them in vectors.
    """
    size, first = x.shape[axis], taps[:, 0]
    factor = max(1, len(taps) // size)
    shift = -np.count_nonzero(first == first[0]) % factor
    if abs(first[0]) > size or (first != first[0] + (np.arange(len(taps)) + shift) // factor).any():
        return gathered(x, axis, formulas.constant(np.clip(taps, 0, size - 1).astype(np.int32)))

    def source(body: Body, at: Place) -> Place:
        tap = (at[axis] + int(shift)) // factor + at[axis + 1] + int(first[0])
        return (*at[:axis], body.clamped(tap, size), *at[axis + 2 :])

    return view(x, (*x.shape[:axis], *taps.shape, *x.shape[axis + 1 :]), source)


def _repeated(table: Array, period: int) -> Formula:
    """Returns a constant, of which only the first rows are stored if they repeat."""
    if not 0 < period < len(table) or (table[period:] != table[:-period]).any():
        return formulas.constant(table)
    return view(formulas.constant(table[:period]), table.shape, lambda _, at: (at[0] % period, *at[1:]))


def _interpolated(op: Op, x: Formula, axis: int, origins: Array, scale: float) -> Formula:
    """Resizes one axis, by each output's taps and their weights."""
    size, mode = x.shape[axis], op.word("mode")
    if mode == "nearest":
        nearest = _nearest(origins, op.word("nearest_mode", "ceil" if scale < 1 else "floor"))
        return reshaped(
            _taken(x, axis, nearest[:, None]), (*x.shape[:axis], len(origins), *x.shape[axis + 1 :])
        )
    width = min(scale, 1) if op.number("antialias", 0) else 1
    reach = math.ceil((2 if mode == "cubic" else 1) / width)
    require_short_table(2 * reach * len(origins))
    taps = np.add.outer(np.floor(origins), np.arange(1 - reach, reach + 1))
    t = np.abs(taps - origins[:, None]) * width
    weights = np.maximum(0, 1 - t)
    if mode == "cubic":
        a = op.attributes["cubic_coeff_a"]
        weights = np.where(
            t <= 1, ((a + 2) * t - a - 3) * t * t + 1, (((t - 5) * t + 8) * t - 4) * a * (t < 2)
        )
    if op.number("exclude_outside", 0):
        weights *= (taps >= 0) & (taps < size)
    weights = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
    rank = len(x.shape)
    factors = _repeated(weights.reshape(*weights.shape, *[1] * (rank - axis - 1)), len(origins) // size)
    terms = mapped("{0} * {1}", _taken(x, axis, taps), factors, dtype="float32")
    return folded(transposed(terms, [*range(axis + 1), *range(axis + 2, rank + 1), axis + 1]), 1, SUM, "0")


@operator(
    "Resize Upsample",
    "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
    "extrapolation_value keep_aspect_ratio_policy mode nearest_mode scales",
)
def _resize(op: Op) -> Formula:
    """Serves Upsample too, and the Resize of opset 10, which is the same."""
    x, shape = op.builder.materialise(op.x, op.layout), op.output_shape()
    if shape == x.shape:  # onnxruntime then copies it, whatever the scales
        return x
    is_old = op.operator == "Upsample" or op.opset < 11
    axes = [axis % len(shape) for axis in op.attributes.get("axes", range(len(shape)))]
    scales = op.setting("scales", 1 if is_old else 2)
    if not scales:
        scales = [size / x.shape[axis] for size, axis in zip(op.setting("sizes", 3), axes, strict=True)]
        if common := {"not_larger": min, "not_smaller": max}.get(op.word("keep_aspect_ratio_policy")):
            scales = [common(scales)] * len(axes)
    mode = op.word("coordinate_transformation_mode", "asymmetric")
    crops = mode == "tf_crop_and_resize"
    region = op.setting("roi", 1) if crops else [0] * len(axes) + [1] * len(axes)
    outside = np.zeros([1] * len(shape), bool)
    for at, (axis, scale) in enumerate(zip(axes, scales, strict=True)):
        size, start, end = x.shape[axis], region[at], region[len(axes) + at]
        if (size, scale, start, end) != (shape[axis], 1, 0, 1):
            origins = _origins(mode, size, shape[axis], scale, start, end)
            x = _interpolated(op, x, axis, origins, scale)
            outside = outside | ((origins < 0) | (origins > size - 1)).reshape(
                -1, *[1] * (len(shape) - axis - 1)
            )
    if crops:
        x = mapped(
            "{1} ? {2} : {0}", x, formulas.constant(outside), number(op.attributes["extrapolation_value"])
        )
    return mapped("{0}", x, dtype=op.x.dtype)
