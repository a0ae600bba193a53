"""Each direction as a batch of matrix products: the host side of layout.h and the headers it includes."""

import math
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from cksweep.api import Argument, Config, Inputs, ceil_div, round_up

from ..common.layers.post_operations import activation_defines, int8_defines
from ..common.products.matrix import Product, Runs
from .definition import Axis, axes


class Reading(Enum):
    """How a variant reads x."""

    IN_PLACE = auto()
    WINDOWS = auto()  # in place, and with the general indexing even for a pointwise layer
    PADDED_COPY = auto()  # from the copy that backward_weights.h makes
    TAPS_FASTEST = auto()  # in place, and for backward_weights in the order of dw
    # The rest need 16 aligned bytes of channels, or else read the copy that channels_last.h makes.
    RUNS_OF_CHANNELS = auto()
    RUNS_OF_16_BYTES = auto()  # as many bytes of pixels will do too
    RUNS_OF_8_BYTES = auto()  # 8 bytes of pixels will do too


class Phases(NamedTuple):
    """One axis of backward_data.h."""

    period: int
    phases: int
    taps: int
    first: int
    grid: int


def phases(axis: Axis) -> Phases:
    period = axis.stride // math.gcd(axis.stride, axis.dilation)
    count = min(period, axis.kernel)
    first, last = ceil_div(axis.pad - (count - 1) * axis.dilation, axis.stride), axis.size - 1 + axis.pad
    grid = max(1, last // axis.stride - first + 1)
    return Phases(period, count, ceil_div(axis.kernel, period), first, grid)


def reaches_every_pixel(p: Inputs) -> bool:
    """Says whether backward_data's product writes all of dx."""
    return all(phases(axis).phases >= axis.stride for axis in axes(p))


def is_pointwise(p: Inputs) -> bool:
    return all((a.kernel, a.stride, a.pad, a.outputs) == (1, 1, 0, a.size) for a in axes(p))


def with_post_operations(p: Inputs) -> Inputs:
    """The inputs as post_operations.py takes them."""
    return Inputs(**vars(p), sum=float(p.residual), relu_first=False)


def _geometry(p: Inputs, reading: Reading) -> Config:
    """The defines of layout.h."""
    layout: Config = {"IMAGES": p.batch, "CG": p.channels // p.groups, "FG": p.out_channels // p.groups}
    layout[p.direction.upper()] = 1
    layout["POINTWISE"] = is_pointwise(p) and reading != Reading.WINDOWS
    for letter, axis in zip("HW", axes(p), strict=True):
        layout |= {prefix + letter: n for prefix, n in zip(("", "O", "K", "S", "P", "D"), axis, strict=True)}
    return layout


def as_product(p: Inputs, reading: Reading = Reading.IN_PLACE) -> Product:
    if p.direction == "forward":
        return _forward(p, reading)
    (down, across), depth, filters = axes(p), p.channels // p.groups, p.out_channels // p.groups
    layout, itemsize = _geometry(p, reading), np.dtype(p.dtype).itemsize
    if p.direction == "backward_weights":
        in_an_image, window = down.outputs * across.outputs, depth * down.kernel * across.kernel
        layout["CHANNELS_LAST"] = reading == Reading.PADDED_COPY
        layout["TAPS_FASTEST"] = reading == Reading.TAPS_FASTEST
        x = "x_copy" if layout["CHANNELS_LAST"] else "x"
        return Product(
            *(p.groups, filters, window, p.batch * in_an_image, "dy", x, "dw", layout, itemsize),
            k_run=1,
            a_runs=Runs(True, in_an_image),
            b_runs=Runs(True, in_an_image if layout["POINTWISE"] else 1),
            c_run=window if layout["TAPS_FASTEST"] else 1,
        )
    h, w = phases(down), phases(across)
    for letter, along in zip("HW", (h, w), strict=True):
        layout |= {f"{name.upper()}_{letter}": value for name, value in along._asdict().items()}
    in_an_image = h.grid * w.grid
    m, n, k = h.phases * w.phases * depth, p.batch * in_an_image, h.taps * w.taps * filters
    return Product(
        *(p.groups, m, n, k, "w", "dy", "dx", layout, itemsize),
        k_run=filters,
        constant_a=True,
        b_runs=Runs(False, in_an_image if is_pointwise(p) else 1),
        c_run=in_an_image if down.stride == across.stride == 1 else 1,
    )


def _reads_in_place(p: Inputs, reading: Reading) -> bool:
    itemsize = np.dtype(p.dtype).itemsize
    if reading in (Reading.IN_PLACE, Reading.WINDOWS):
        return True
    if p.layout == "nhwc":
        return bool(p.channels // p.groups * itemsize % 16 == 0)
    run_bytes = {Reading.RUNS_OF_8_BYTES: 8, Reading.RUNS_OF_16_BYTES: 16}.get(reading)
    return bool(run_bytes and is_pointwise(p) and p.height * p.width * itemsize % run_bytes == 0)


def _on_copy(p: Inputs) -> tuple[Inputs, Config]:
    """The same convolution of the copy that channels_last.h makes, and that header's defines."""
    (down, across), depth, run = axes(p), p.channels // p.groups, 16 // np.dtype(p.dtype).itemsize
    defines = {"FROM_H": p.height, "FROM_W": p.width, "FROM_NHWC": p.layout == "nhwc", "W_CG": depth}
    defines |= {"FROM_SH": 1, "FROM_SW": 1, "FROM_PW": 0, "FROM_DW": 1, "UNFOLDED": 1}
    # The pads are written out, since `same` would work out others for the copy.
    changes: dict[str, int | str] = {"layout": "nhwc", "padding": "explicit"}
    changes |= {"pad_h": down.pad, "pad_bottom": down.span(down.outputs) - down.pad - down.size}
    changes |= {"pad_w": across.pad, "pad_right": across.span(across.outputs) - across.pad - across.size}
    samples = all(a.kernel == 1 and a.pad == 0 and a.span(a.outputs) <= a.size for a in (down, across))
    if samples:
        changes |= {"height": down.outputs, "stride_h": 1, "pad_bottom": 0}
        defines["FROM_SH"] = down.stride
    if samples or (across.kernel > 1 and 2 * depth <= run):
        changes |= {"width": across.outputs, "kernel_w": 1, "stride_w": 1, "pad_w": 0, "pad_right": 0}
        defines |= {"FROM_SW": across.stride, "FROM_PW": across.pad, "FROM_DW": across.dilation}
        defines["UNFOLDED"] = across.kernel
    changes["channels"] = p.groups * round_up(depth * defines["UNFOLDED"], run)
    return Inputs(**vars(p) | changes), defines


def _forward(p: Inputs, reading: Reading) -> Product:
    in_place, y_nhwc = _reads_in_place(p, reading), p.layout == "nhwc"
    defines: Config = {"Y_NHWC": y_nhwc} | activation_defines(p)
    if not in_place:
        p, copying = _on_copy(p)
        defines |= copying
    (down, across), depth, filters = axes(p), p.channels // p.groups, p.out_channels // p.groups
    defines |= _geometry(p, reading) | {"X_NHWC": p.layout == "nhwc"}
    x, pixels, window = (
        "x" if in_place else "x_copy",
        down.outputs * across.outputs,
        depth * p.kernel_h * p.kernel_w,
    )
    if p.layout == "nhwc":
        x_runs = Runs(True, depth, plain=is_pointwise(p) and p.groups == 1)
    else:
        x_runs = Runs(False, pixels if is_pointwise(p) else 1)
    more: tuple[Argument, ...] = ()
    if p.dtype == "int8":
        defines |= int8_defines(with_post_operations(p)) | {"A_IS_WEIGHTS": True}
        more = ("scales" if p.scale_mode == "per_oc" else x,)
    return Product(
        *(p.groups, filters, p.batch * pixels, window, "w", x, "y", defines, np.dtype(p.dtype).itemsize),
        k_run=depth,
        b_image=(ceil_div(depth, 4) * p.width, p.batch * p.groups * p.height),
        bias="bias" if p.bias else None,
        alpha=p.scale,
        beta=float(p.residual),
        relu=p.relu,
        constant_a=True,
        more=more,
        b_runs=x_runs,
        c_along_m=y_nhwc,
        c_run=filters if y_nhwc else pixels,
        c_plain=p.groups == 1 if y_nhwc else p.batch == 1,
    )
